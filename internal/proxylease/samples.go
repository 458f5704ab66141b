package proxylease

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/rules"
)

// The samples get these many bytes of the annotation, which the lists of assignments can nearly fill.
const maxRefusalBytes, maxGapBytes = 12 << 10, 5 << 10

// Object names an object of any kind.
type Object struct {
	Group     string `json:"group,omitempty"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}

// String gives the object as in "statefulsets.apps shop/orders".
func (o Object) String() string {
	resource := schema.GroupResource{Group: o.Group, Resource: o.Resource}.String()
	if o.Namespace == "" {
		return resource + " " + o.Name
	}
	return resource + " " + o.Namespace + "/" + o.Name
}

// Refusal stands for the writes to one object that the fence has lately refused with the same verb and reason.
type Refusal struct {
	Object Object `json:"object"`
	// Root is one of the roots that the object has or would have had. It is zero for a shared object.
	Root rules.RootReference `json:"root,omitzero"`
	Verb string              `json:"verb"`
	// Reason is the reason label of shardgate_fenced_writes_total.
	Reason string    `json:"reason"`
	Count  int       `json:"count"`
	Last   time.Time `json:"last"`
}

// Rewrite is a shared object that the proxy's operator keeps changing after someone else has changed it.
// That is a gap in the rules only if another shard reports the same object.
type Rewrite struct {
	Object Object `json:"object"`
	Count  int    `json:"count"`
}

// HiddenRead is an object of another shard that the proxy's operator asks for by name.
type HiddenRead struct {
	Object Object `json:"object"`
	// Root is the root that the object belongs to, or the object itself if IsRoot is set. Shard has that root.
	Root   rules.RootReference `json:"root"`
	IsRoot bool                `json:"isRoot,omitempty"`
	Shard  string              `json:"shard"`
	Count  int                 `json:"count"`
	// Referrer is nil unless the proxy has found a root of its own shard that names Root.
	Referrer *Referrer `json:"referrer,omitempty"`
}

// Referrer is a root that has the name of another in one of its fields.
type Referrer struct {
	Root rules.RootReference `json:"root"`
	// Path is in the form of rules.Reference.Path.
	Path string `json:"path"`
}

// fitting returns as many of the first samples as fit into a number of bytes of JSON.
func fitting[T Refusal | Rewrite | HiddenRead](samples []T, bytes int) []T {
	for i, sample := range samples {
		encoded, err := json.Marshal(sample)
		if bytes -= len(encoded) + len(","); err != nil || bytes < 0 {
			return samples[:i]
		}
	}
	return samples
}
