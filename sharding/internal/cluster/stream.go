package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/listwatch"
)

// reduced stands in a page for an object that has been decoded and reduced already.
type reduced[Kept any] struct {
	unstructured.Unstructured
	kept Kept
}

// Streamed is like Unstructured, and also returns the Keep function to use with the source. Each object of a list is passed to
// keep as soon as it has arrived, because a decoded page of large roots can take more memory than all else in the controller.
func Streamed[Kept any](c *Cluster, resource kinds.Resource, keep func(*unstructured.Unstructured) (Kept, error)) (listwatch.Source, func(listwatch.Object) (Kept, error)) {
	list := func(ctx context.Context, options metav1.ListOptions) (*metainternalversion.List, error) {
		page := &metainternalversion.List{}
		err := c.streamPage(ctx, resource, options, &page.ListMeta, func(object *unstructured.Unstructured) error {
			kept, err := keep(object)
			page.Items = append(page.Items, &reduced[Kept]{kept: kept})
			return err
		})
		return page, err
	}
	return listwatch.NewSource(list, c.dynamic.Resource(resource.GroupVersionResource).Watch), func(object listwatch.Object) (Kept, error) {
		if listed, ok := object.(*reduced[Kept]); ok {
			return listed.kept, nil
		}
		return keep(object.(*unstructured.Unstructured)) // The dynamic client's watch has no other type.
	}
}

func (c *Cluster) streamPage(ctx context.Context, resource kinds.Resource, options metav1.ListOptions, meta *metav1.ListMeta, visit func(*unstructured.Unstructured) error) error {
	prefix := "/apis"
	if resource.Group == "" {
		prefix = "/api"
	}
	body, err := c.raw.Get().AbsPath(path.Join(prefix, resource.Group, resource.Version, resource.Resource)).
		SetHeader("Accept", runtime.ContentTypeJSON).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	if err := decodeList(json.NewDecoder(body), resource.GroupVersion().WithKind(resource.Kind.Kind), meta, visit); err != nil {
		return fmt.Errorf("reading a list of %s: %w", resource.GroupResource(), err)
	}
	return nil
}

// decodeList fails unless the list is complete, because callers act on what is missing from it.
func decodeList(decoder *json.Decoder, kind schema.GroupVersionKind, meta *metav1.ListMeta, visit func(*unstructured.Unstructured) error) error {
	var raw json.RawMessage
	item := func() error {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(&raw); err != nil {
			return err
		}
		if err := utiljson.Unmarshal(raw, &object.Object); err != nil {
			return err
		}
		object.SetGroupVersionKind(kind) // The items of a built-in kind have none.
		return visit(object)
	}
	err := decodeEach(decoder, '{', func() error {
		switch field, err := decoder.Token(); {
		case err != nil:
			return err
		case field == "items":
			return decodeEach(decoder, '[', item)
		case field == "metadata":
			return decoder.Decode(meta)
		default:
			return decoder.Decode(&raw)
		}
	})
	if err == nil && meta.ResourceVersion == "" {
		return fmt.Errorf("the answer is not a list of %s", kind.Kind)
	}
	return err
}

// decodeEach calls element for each field of an object or each item of an array. A null has none.
func decodeEach(decoder *json.Decoder, opening json.Delim, element func() error) error {
	if token, err := decoder.Token(); err != nil || token == nil {
		return err
	} else if token != opening {
		return fmt.Errorf("expected %v", opening)
	}
	for decoder.More() {
		if err := element(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
