package fence

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/visibility"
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
	if len(w.body) > smallBody {
		w.parsing.Lock()
		defer w.parsing.Unlock()
	}
	body, codec, mediaType, err := apirequest.DecodeBody(w.body, w.request.Header.Get("Content-Type"))
	if err != nil {
		return submission{}, err
	}
	if mediaType == string(types.JSONPatchType) {
		relinks, err := jsonPatchRelinks(body, w.graph)
		return submission{meta: &wire.Meta{}, mayRelink: relinks}, err
	}
	meta, err := codec.Object(body)
	if err != nil {
		return submission{}, apirequest.UnreadableBody(err)
	}
	if len(body) != len(w.body) { // the metadata would keep the converted YAML in memory
		meta = meta.Clone()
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

// maxOperations is the API server's own limit on a JSON patch.
const maxOperations = 10_000

func jsonPatchRelinks(body []byte, graph *visibility.Graph) (relinks bool, err error) {
	// One operation at a time, since a body can hold a million of them.
	decoder := json.NewDecoder(bytes.NewReader(body))
	if first, err := decoder.Token(); err != nil || first == nil {
		return false, apirequest.UnreadableBody(err)
	} else if first != json.Delim('[') {
		return false, apirequest.UnreadableBody(errors.New("a JSON patch must be a list"))
	}
	for count := 1; decoder.More(); count++ {
		if count > maxOperations {
			return false, apirequest.TooLarge(fmt.Sprintf("the limit for a JSON patch is %d operations", maxOperations))
		}
		var text json.RawMessage
		var operation struct {
			Path json.RawMessage `json:"path"`
			From json.RawMessage `json:"from"`
		}
		if err := decoder.Decode(&text); err != nil {
			return false, apirequest.UnreadableBody(err)
		}
		if err := kjson.UnmarshalCaseSensitivePreserveInts(text, &operation); err != nil {
			return false, apirequest.UnreadableBody(err)
		}
		relinks = relinks || pointsAtLinks(operation.Path, graph) || pointsAtLinks(operation.From, graph)
	}
	return relinks, nil
}

// pointsAtLinks says whether a JSON pointer leads to something that links are read from.
func pointsAtLinks(encoded json.RawMessage, graph *visibility.Graph) bool {
	var pointer string
	if json.Unmarshal(encoded, &pointer) != nil {
		return false
	}
	switch steps := strings.SplitN(pointer, "/", 5)[1:]; {
	case len(steps) == 0:
		return true
	case steps[0] != "metadata":
		return false
	case len(steps) > 2 && steps[1] == "labels":
		return graph.Reads(pointerEscapes.Replace(steps[2]))
	default:
		return len(steps) == 1 || steps[1] == "labels" || steps[1] == "ownerReferences"
	}
}
