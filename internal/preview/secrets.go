package preview

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/internal/preview/result"
)

const (
	hiddenText = "(hidden)"
	// A value that is shorter than minLength is a setting, such as 1 or on, which many objects have by chance.
	minLength = 4
	// A value that is shorter than minPartLength is hidden only where it is a whole string, since it is part of too
	// many words by chance.
	minPartLength = 8
)

// hideCopiedSecrets hides the values that an operator has copied from a Secret into another object, such as a password
// in a ConfigMap. It reads the Secrets again, so that they need not all be kept while the operator runs.
func hideCopiedSecrets(ctx context.Context, config *rest.Config, found *result.Result, outcomes ...*outcome) error {
	shown := sets.New[string]()
	editTexts(found, func(text string) string {
		shown.Insert(text)
		return text
	})
	if len(shown) == 0 {
		return nil
	}
	all, copied := strings.Join(shown.UnsortedList(), "\x00"), sets.New[string]()
	look := func(values []string) {
		for _, value := range values {
			if shown.Has(value) || len(value) >= minPartLength && strings.Contains(all, value) {
				copied.Insert(value)
			}
		}
	}
	reads := sets.New[overlay.Key]()
	for _, o := range outcomes {
		if o != nil {
			look(o.secretValues.UnsortedList())
			reads = reads.Union(o.secretReads)
		}
	}
	if err := readSecrets(ctx, config, reads, look); err != nil {
		return fmt.Errorf("reading Secrets, to keep their values out of the result: %w", err)
	}

	// The longest go first, in case one value begins with another.
	var pairs []string
	for _, value := range slices.SortedFunc(slices.Values(copied.UnsortedList()), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if len(value) >= minPartLength {
			pairs = append(pairs, value, hiddenText)
		}
	}
	replacer := strings.NewReplacer(pairs...)
	editTexts(found, func(text string) string {
		if copied.Has(text) {
			return hiddenText
		}
		return replacer.Replace(text)
	})
	return nil
}

func readSecrets(ctx context.Context, config *rest.Config, reads sets.Set[overlay.Key], look func(values []string)) error {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	for key := range reads {
		objects := client.Resource(secrets.WithVersion("v1")).Namespace(key.Namespace)
		pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, options)
		})
		pages.PageSize, pages.PageBufferSize = 250, 0
		if key.Name == "" {
			err = pages.EachListItem(ctx, metav1.ListOptions{}, func(secret runtime.Object) error {
				look(valuesOf(secret.(*unstructured.Unstructured)))
				return nil
			})
		} else {
			var secret *unstructured.Unstructured
			secret, err = objects.Get(ctx, key.Name, metav1.GetOptions{})
			look(valuesOf(secret))
		}
		// The operator has the same credentials, so it could not read these either.
		if err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// valuesOf returns a Secret's values, in each form that an operator commonly copies them in. The Secret may be nil.
func valuesOf(secret *unstructured.Unstructured) (values []string) {
	for _, encoded := range dataOf(secret) {
		decoded, _ := base64.StdEncoding.DecodeString(encoded) // What is not Base64 yields no value.
		if value := strings.TrimSpace(string(decoded)); len(value) >= minLength && value != "true" && value != "false" {
			inJSON, quoted := string(encode(value)), strconv.Quote(value)
			values = append(values, value, encoded, inJSON[1:len(inJSON)-1], quoted[1:len(quoted)-1],
				url.QueryEscape(value), url.PathEscape(value), strings.TrimPrefix(url.UserPassword("", value).String(), ":"))
		}
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// dataOf returns a Secret's data as the API server would store it, with its stringData merged in. The Secret may be nil.
func dataOf(secret *unstructured.Unstructured) map[string]string {
	if secret == nil {
		return nil
	}
	data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
	texts, _, _ := unstructured.NestedStringMap(secret.Object, "stringData")
	merged := map[string]string{}
	maps.Copy(merged, data)
	for key, text := range texts {
		merged[key] = base64.StdEncoding.EncodeToString([]byte(text))
	}
	return merged
}

// editTexts replaces each string of the result that comes from the content of an object.
func editTexts(found *result.Result, replace func(string) string) {
	editValue := func(data json.RawMessage) json.RawMessage {
		var value any
		_ = kjson.Unmarshal(data, &value) // A value that is absent stays nil.
		return encode(mapStrings(value, replace))
	}
	editChanges := func(changes []result.Change) {
		for _, change := range changes {
			for i, field := range change.Fields {
				change.Fields[i].Path = replace(field.Path) // It has the keys of maps, and the names of items.
				change.Fields[i].Before, change.Fields[i].After = editValue(field.Before), editValue(field.After)
			}
		}
	}
	for _, unit := range found.Units {
		editChanges(unit.Changes)
		editChanges(unit.Baseline)
	}
	editChanges(found.Shared)
	for i, refusal := range found.Refusals {
		found.Refusals[i].Reason = replace(refusal.Reason)
	}
}
