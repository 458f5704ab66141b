package view

import (
	"net/url"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// query identifies a list or a watch, whatever its API version, format and path. It is stored in the watch file, so its JSON must not change.
type query struct {
	Group     string `json:"group,omitempty"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Labels    string `json:"labels,omitempty"`
	Fields    string `json:"fields,omitempty"`
	Shards    string `json:"shards,omitempty"` // the API server's own shardSelector
}

func queryOf(info *apirequest.Info, parameters url.Values) query {
	q := query{
		Group: info.APIGroup, Resource: info.Resource, Namespace: info.Namespace,
		Labels: parameters.Get("labelSelector"), Fields: parameters.Get("fieldSelector"), Shards: parameters.Get("shardSelector"),
	}
	if info.Name != "" && q.Fields == "" { // This is the legacy path for watching one object.
		q = q.named(info.Name)
	}
	return q
}

// named returns q, narrowed to the objects of one name.
func (q query) named(name string) query {
	return q.withFields(fields.OneTermEqualSelector("metadata.name", name).String())
}

// withFields returns q, narrowed by a field selector.
func (q query) withFields(selector string) query {
	q.Fields = both(q.Fields, selector)
	return q
}

// ofNoObject returns q, narrowed so that nothing matches.
func (q query) ofNoObject() query {
	q.Labels = both(q.Labels, noObject)
	return q
}

// both joins two selectors, either of which may be empty.
func both(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "," + b
}

func (q query) resource() schema.GroupResource {
	return schema.GroupResource{Group: q.Group, Resource: q.Resource}
}

func (q query) covers(namespace string) bool { return q.Namespace == "" || q.Namespace == namespace }

func (q query) hasSelector() bool { return q.Labels != "" || q.Fields != "" || q.Shards != "" }

func (q query) parameters() url.Values {
	parameters := url.Values{}
	if q.Labels != "" {
		parameters.Set("labelSelector", q.Labels)
	}
	if q.Fields != "" {
		parameters.Set("fieldSelector", q.Fields)
	}
	if q.Shards != "" {
		parameters.Set("shardSelector", q.Shards)
	}
	return parameters
}

// keepRowMetadata asks upstream for the metadata of Table rows even if the client does not want it,
// and says whether it must then be stripped.
func keepRowMetadata(parameters url.Values) bool {
	if parameters.Get("includeObject") != "None" {
		return false
	}
	parameters.Set("includeObject", "Metadata")
	return true
}
