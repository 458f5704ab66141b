package fence

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// submission is what the fence needs from a request's body and query.
type submission struct {
	// links and resourceVersion are those in the body's metadata, if it has any.
	links           []assignments.Ref
	resourceVersion string
	// mayRelink is set for a patch that touches a label or a field that links are read from.
	// Merged with the stored object, it may give other links than it does alone.
	mayRelink bool
	// mayCreate is set if the write succeeds on an object that does not exist.
	mayCreate bool
	// dryRun is set if the client itself has asked for a dry run.
	dryRun        bool
	deleteOptions metav1.DeleteOptions
}

// parseBody sets w.submitted, and for a create also w.name.
func (w *write) parseBody() (err error) {
	if w.deletes() {
		w.submitted.deleteOptions, err = w.parseDeleteOptions()
		w.submitted.dryRun = len(w.submitted.deleteOptions.DryRun) > 0
		return err
	}
	w.submitted.dryRun = w.request.URL.Query().Has("dryRun")
	if !w.bodyIsObject() {
		return nil
	}
	if len(w.body) > smallBody {
		w.parsing.Lock()
		defer w.parsing.Unlock()
	}
	body, codec, mediaType, err := apirequest.DecodeBody(w.body, w.request.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	if mediaType == string(types.JSONPatchType) {
		w.submitted.mayRelink, err = jsonPatchRelinks(body, w.graph)
		return err
	}
	meta, err := codec.Object(body)
	if err != nil {
		return apirequest.UnreadableBody(err)
	}
	// The strings are cloned because they point into body, which may be a large copy that was converted from YAML.
	meta.Namespace, w.name = w.Namespace, cmp.Or(w.name, strings.Clone(meta.Name))
	w.submitted.links, w.submitted.resourceVersion = w.linksOf(meta), strings.Clone(meta.ResourceVersion)
	w.submitted.mayCreate = w.Subresource == "" && (w.Verb != "patch" || mediaType == string(types.ApplyYAMLPatchType))
	if w.Verb == "patch" {
		// Each ownerReference in a patch is a whole link. A link by labels can also depend on labels that the patch lacks.
		w.submitted.mayRelink = len(meta.Owners) > 0 || slices.ContainsFunc(meta.Labels, func(label ownership.Label) bool { return w.graph.Reads(label.Key) })
	}
	return nil
}

// linksOf leaves out a root's link to itself, since a root may carry the label of its own children.
func (w *write) linksOf(meta *wire.Meta) []assignments.Ref {
	return slices.DeleteFunc(w.graph.Links(&meta.Object), func(link assignments.Ref) bool {
		target := link.Value()
		return target.GroupKind == w.rootKind && target.Name == w.name && target.Namespace == w.Namespace
	})
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// maxOperations is the API server's own limit on a JSON patch.
const maxOperations = 10_000

// jsonPatchRelinks says whether a JSON patch touches something that links are read from.
func jsonPatchRelinks(body []byte, graph *visibility.Graph) (relinks bool, err error) {
	// The operations are decoded one at a time, since a body can hold a million of them.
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
