package view

import (
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// query identifies a list or a watch, whatever its version, format and path. The fields are stored in a file.
type query struct {
	Group     string `json:"group,omitempty"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Labels    string `json:"labels,omitempty"`
	Fields    string `json:"fields,omitempty"`
	Shards    string `json:"shards,omitempty"` // the API server's own shardSelector
}

func queryOf(c *apirequest.Info, parameters url.Values) query {
	q := query{
		Group: c.APIGroup, Resource: c.Resource, Namespace: c.Namespace,
		Labels: parameters.Get("labelSelector"), Fields: parameters.Get("fieldSelector"), Shards: parameters.Get("shardSelector"),
	}
	if c.Name != "" && q.Fields == "" { // the legacy path of one object
		q = q.named(c.Name)
	}
	return q
}

func (q query) named(name string) query {
	q.Fields = strings.TrimPrefix(q.Fields+","+fields.OneTermEqualSelector("metadata.name", name).String(), ",")
	return q
}

func (q query) resource() schema.GroupResource {
	return schema.GroupResource{Group: q.Group, Resource: q.Resource}
}

func (q query) covers(namespace string) bool { return q.Namespace == "" || q.Namespace == namespace }

func (q query) selects() bool { return q.Labels != "" || q.Fields != "" || q.Shards != "" }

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
