package fence

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/proxy/internal/call"
	"shardgate.dev/shardgate/proxy/internal/directory"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// submission is what a request's body says of the object's metadata.
type submission struct {
	meta *wire.Meta // empty if the body has none
	// mayRelink is set for a patch that touches something that links are read from.
	// Merged with the stored object it may give other links than it does alone.
	mayRelink bool
	// mayCreate is set if the write succeeds on an object that does not exist.
	mayCreate bool
}

func (w *write) readSubmission() (submission, error) {
	// Other subresources take objects of other kinds, whose metadata is not stored.
	if w.Subresource != "" && w.Subresource != "status" {
		return submission{meta: &wire.Meta{}}, nil
	}
	body, codec, mediaType, err := call.DecodeBody(w.body, w.request.Header.Get("Content-Type"))
	if err != nil {
		return submission{}, err
	}
	if mediaType == string(types.JSONPatchType) {
		relinks, err := jsonPatchRelinks(body, w.graph)
		return submission{meta: &wire.Meta{}, mayRelink: relinks}, call.UnreadableBody(err)
	}
	meta, err := codec.Object(body)
	if err != nil {
		return submission{}, call.UnreadableBody(err)
	}
	meta.Namespace = w.Namespace
	sub := submission{meta: meta, mayCreate: w.Subresource == "" && (w.Verb != "patch" || mediaType == string(types.ApplyYAMLPatchType))}
	if w.Verb == "patch" { // its ownerReferences are whole, but a link by labels can take several
		sub.mayRelink = len(meta.Owners) > 0
		for _, label := range meta.Labels {
			sub.mayRelink = sub.mayRelink || w.graph.Reads(label.Key)
		}
	}
	return sub, nil
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

func jsonPatchRelinks(body []byte, graph *directory.Graph) (bool, error) {
	var operations []map[string]json.RawMessage // not a struct, which would match keys in any case
	if err := json.Unmarshal(body, &operations); err != nil {
		return false, err
	}
	return slices.ContainsFunc(operations, func(operation map[string]json.RawMessage) bool {
		return slices.ContainsFunc([]string{"path", "from"}, func(member string) bool {
			var pointer string
			if raw, found := operation[member]; !found || json.Unmarshal(raw, &pointer) != nil {
				return false
			}
			switch steps := strings.Split(pointer, "/")[1:]; {
			case len(steps) == 0:
				return true
			case steps[0] != "metadata":
				return false
			case len(steps) > 2 && steps[1] == "labels":
				return graph.Reads(pointerEscapes.Replace(steps[2]))
			default:
				return len(steps) == 1 || steps[1] == "labels" || steps[1] == "ownerReferences"
			}
		})
	}), nil
}
