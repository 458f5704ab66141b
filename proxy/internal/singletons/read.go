package singletons

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
	"shardgate.dev/shardgate/rules"
)

// query is what a get, a list or a watch selects.
type query struct {
	resource                        schema.GroupResource
	namespace, name, labels, fields string
}

func (q query) covers(key Key) bool {
	return key.Resource == q.resource && (q.namespace == "" || q.namespace == key.Namespace) && (q.name == "" || q.name == key.Name)
}

// shows says whether a copy matches the query's selectors. The API server has already accepted them as valid.
func (q query) shows(c *Copy) bool {
	byLabels, labelsErr := labels.Parse(q.labels)
	byFields, fieldsErr := fields.ParseSelector(q.fields)
	if c.Deleted || labelsErr != nil || fieldsErr != nil {
		return false
	}
	values := fields.Set{}
	for _, requirement := range byFields.Requirements() {
		values[requirement.Field], _, _ = unstructured.NestedString(c.Object.Object, strings.Split(requirement.Field, ".")...)
	}
	return byLabels.Matches(labels.Set(c.Object.GetLabels())) && byFields.Matches(values)
}

// reading is one get, list or watch of a resource that has singletons.
type reading struct {
	*Copies
	query
	format
	request     *http.Request
	assignments *assignments.Tracker
}

func (r *reading) isDryRun(key Key) bool {
	return IsDryRun(r.assignments.Configuration(), r.assignments.Shard(), key)
}

func (r *reading) keyOf(meta *wire.Meta) Key {
	return Key{Resource: r.resource, Namespace: meta.Namespace, Name: meta.Name}
}

// Wrap returns a transport for reads that shows the copies in place of the stored objects.
func (c *Copies) Wrap(next http.RoundTripper, assignments *assignments.Tracker) http.RoundTripper {
	return upstream.RoundTripFunc(func(request *http.Request) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		asked, parameters := apirequest.From(request.Context()), request.URL.Query()
		r := &reading{Copies: c, request: request, assignments: assignments, query: query{
			asked.GroupResource(), asked.Namespace, asked.Name, parameters.Get("labelSelector"), parameters.Get("fieldSelector"),
		}}
		watches := upstream.Succeeded(response) && isWatch(request)
		switch config := assignments.Configuration(); {
		case watches && c.takeOutdated(r.query, r.isDryRun):
			err = expire(response)
		case config.DefaultShard == assignments.Shard() || !slices.ContainsFunc(config.Singletons, r.mayCover):
			// No copy can be in this answer.
		case watches:
			err = r.watch(response)
		case asked.Verb == "get":
			err = r.get(response)
		case upstream.Succeeded(response):
			err = r.list(response)
		}
		if err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	})
}

// isWatch tells a client's watch from the lists that the proxy makes on its behalf.
func isWatch(request *http.Request) bool {
	info, err := apirequest.Classify(request)
	return err == nil && info.Verb == "watch"
}

// mayCover says whether the query can select a singleton. One that names no namespace is in every namespace.
func (q query) mayCover(s rules.Singleton) bool {
	return q.covers(Key{Resource: schema.GroupResource{Group: s.Group, Resource: s.Resource}, Namespace: cmp.Or(s.Namespace, q.namespace), Name: s.Name})
}

// open finds the format of a response, and makes its body plain.
func (r *reading) open(response *http.Response) (err error) {
	r.format = formatOf(r.request)
	r.codec, err = upstream.Open(response)
	return err
}

// get replaces the stored object, or its 404, with the copy.
func (r *reading) get(response *http.Response) error {
	key := Key{Resource: r.resource, Namespace: r.namespace, Name: r.name}
	if r.within(r.query, r.isDryRun)[key] == nil || !upstream.Succeeded(response) && response.StatusCode != http.StatusNotFound {
		return nil
	}
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return err
	}
	upstream.SetBody(response, body)
	var version uint64
	if meta, err := codec.Object(body); err == nil && upstream.Succeeded(response) {
		version = resourceversion.Parse(meta.ResourceVersion)
	}
	found, f := r.For(key, version), formatOf(r.request)
	switch {
	case found == nil:
		return nil
	case found.Deleted:
		return apirequest.From(r.request.Context()).NotFound(r.name, "this shard has deleted its copy of the singleton")
	case f.as == "Table" || f.as == "" && f.apiVersion != found.Object.GetAPIVersion():
		return nil
	}
	response.StatusCode = http.StatusOK
	return Answer(response, r.request, found)
}

// maxList is the size of the largest list that copies are put into, which takes reading it whole into memory.
// A client that caches a larger list gets the copies from the watch that follows.
const maxList = 4 << 20

// list takes the stored singletons out of each page, and adds the copies to the first.
func (r *reading) list(response *http.Response) error {
	copies := r.within(r.query, r.isDryRun)
	if len(copies) == 0 {
		return nil
	}
	if err := r.open(response); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxList))
	if err != nil {
		return err
	}
	if len(body) == maxList {
		upstream.Pipe(response, func(dst io.Writer, rest io.Reader) error {
			_, err := io.Copy(dst, io.MultiReader(bytes.NewReader(body), rest))
			return err
		})
		return nil
	}
	_ = response.Body.Close()

	items := map[Key][]byte{}
	for key, c := range copies {
		if item, err := r.encode(c, c.Base); err == nil {
			items[key] = item
		}
	}
	var page bytes.Buffer
	if _, err := r.codec.FilterList(&page, bytes.NewReader(body), func(meta *wire.Meta) (bool, error) {
		key := r.keyOf(meta)
		if items[key] != nil && r.For(key, resourceversion.Parse(meta.ResourceVersion)) == nil {
			delete(items, key)
		}
		return items[key] == nil, nil
	}, wire.ListOptions{}); err != nil {
		return err
	}
	body = page.Bytes()
	for key, item := range items {
		r.noteShown(r.query, key)
		if r.shows(copies[key]) && r.request.URL.Query().Get("continue") == "" {
			if body, err = appendItem(r.codec, body, item); err != nil {
				return err
			}
		}
	}
	upstream.SetBody(response, body)
	return nil
}

// appendItem adds an item to an encoded list, and leaves the bytes of the other items as they are.
func appendItem(codec wire.Codec, list, item []byte) ([]byte, error) {
	if codec == wire.JSON {
		var members map[string]jsontext.Value
		var items []jsontext.Value
		if err := json.Unmarshal(list, &members); err != nil {
			return nil, err
		}
		err := json.Unmarshal(members["items"], &items)
		if err == nil {
			members["items"], err = json.Marshal(append(items, item), jsontext.PreserveRawStrings(true))
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(members, json.Deterministic(true), jsontext.PreserveRawStrings(true))
	}
	const magic, itemsField = "k8s\x00", 2
	var listEnvelope, itemEnvelope runtime.Unknown
	if err := errors.Join(listEnvelope.Unmarshal(list[len(magic):]), itemEnvelope.Unmarshal(item[len(magic):])); err != nil {
		return nil, err
	}
	listEnvelope.Raw = protowire.AppendBytes(protowire.AppendTag(listEnvelope.Raw, itemsField, protowire.BytesType), itemEnvelope.Raw)
	encoded, err := listEnvelope.Marshal()
	return append([]byte(magic), encoded...), err
}
