package leases

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// shardField is the field of a peer that says where it runs, as RULES/SHARD. Kopf ignores fields that it does not know.
const shardField = "shardgate.dev/shard"

func isPeering(resource schema.GroupResource) bool {
	return (resource.Group == "kopf.dev" || resource.Group == "zalando.org") &&
		(resource.Resource == "kopfpeerings" || resource.Resource == "clusterkopfpeerings")
}

// Peers makes kopf's peering apply within each shard. Each replica of a kopf operator patches an entry for itself
// into the status of a peering object, and pauses while it sees another's. The object cannot be renamed as a lease is,
// because kopf never creates it. So Peers marks the shard's entries, and hides those of the other shards.
//
// An entry with no mark stays visible, so an operator with no proxy, or `kopf freeze`, still pauses every shard.
type Peers struct{ rules, mark string }

// NewPeers returns the Peers of one shard.
func NewPeers(rulesName, shard string) Peers {
	return Peers{rules: rulesName, mark: rulesName + "/" + shard}
}

// members is a JSON object whose values are left as they are.
type members map[string]json.RawMessage

// Wrap returns a transport that marks the peers on the way there, and filters them on the way back.
func (p Peers) Wrap(next http.RoundTripper) http.RoundTripper {
	return upstream.RoundTripFunc(func(request *http.Request) (*http.Response, error) {
		if !strings.Contains(request.URL.Path, "kopfpeerings") {
			return next.RoundTrip(request)
		}
		info, err := apirequest.Classify(request)
		if err != nil {
			return nil, err
		}
		if !isPeering(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}) {
			return next.RoundTrip(request)
		}
		request = request.Clone(request.Context())
		request.Header.Set("Accept", wire.Accept(request.Header.Get("Accept")))
		if request.Body != nil && strings.HasPrefix(request.Header.Get("Content-Type"), string(types.MergePatchType)) {
			body, err := io.ReadAll(request.Body)
			if err != nil {
				return nil, err
			}
			apirequest.SetBody(request, editPeers(body, p.markPeer))
		}
		response, err := next.RoundTrip(request)
		if err != nil || !upstream.Succeeded(response) {
			return response, err
		}
		if err := p.filter(response, info.Verb); err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	})
}

func (p Peers) filter(response *http.Response, verb string) error {
	codec, err := upstream.Open(response)
	if err != nil || codec != wire.JSON { // A custom resource comes as protobuf only without its status.
		return err
	}
	if verb == "watch" {
		upstream.Pipe(response, p.filterEvents)
		return nil
	}
	_, body, err := upstream.ReadObject(response)
	if err != nil {
		return err
	}
	var list members
	var items []json.RawMessage
	if json.Unmarshal(body, &list) != nil || json.Unmarshal(list["items"], &items) != nil {
		upstream.SetBody(response, editPeers(body, p.isShown))
		return nil
	}
	for i, item := range items {
		items[i] = editPeers(item, p.isShown)
	}
	list["items"] = encode(items)
	upstream.SetBody(response, encode(list))
	return nil
}

func (p Peers) filterEvents(dst io.Writer, src io.Reader) error {
	for events := wire.JSON.Events(src); ; {
		event, err := events.Next()
		if err != nil {
			return err
		}
		if _, err := dst.Write(wire.JSON.AppendEvent(nil, event.Type, editPeers(event.Object, p.isShown))); err != nil {
			return err
		}
	}
}

func (p Peers) markPeer(peer members) (keep bool) {
	peer[shardField] = encode(p.mark)
	return true
}

func (p Peers) isShown(peer members) bool {
	var mark string
	_ = json.Unmarshal(peer[shardField], &mark) // A peer with no valid mark is shown.
	return mark == p.mark || !strings.HasPrefix(mark, p.rules+"/")
}

// editPeers passes each peer of an object or a merge patch to edit, which may change it or drop it.
// Anything that has no peers, such as a Status or a bookmark, is returned as it is.
func editPeers(body []byte, edit func(peer members) (keep bool)) []byte {
	var object, status members
	if json.Unmarshal(body, &object) != nil || json.Unmarshal(object["status"], &status) != nil || len(status) == 0 {
		return body
	}
	for identity, encoded := range status {
		var peer members
		switch {
		case json.Unmarshal(encoded, &peer) != nil, peer == nil: // A null removes a peer.
		case edit(peer):
			status[identity] = encode(peer)
		default:
			delete(status, identity)
		}
	}
	object["status"] = encode(status)
	return encode(object)
}

// encode cannot fail, since the values have all been decoded from JSON.
func encode[T string | members | []json.RawMessage](value T) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}
