// Package leases gives each shard its own copy of the operator's leader leases, whether they are kept in
// Leases, ConfigMaps or Endpoints. It renames them in the transport to the API server, so the rest of
// the proxy knows only the names that the client uses. Start with Renamer.Wrap.
//
// Peers does the same job for kopf, whose replicas all announce themselves in one object.
package leases

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/rules"
)

// Resource is where Leases are served.
var Resource = coordinationv1.Resource("leases")

var lockPaths = []string{"/leases", "/configmaps", "/endpoints"}

// IsLeader says whether an object is one of the operator's leader leases, or a peering of kopf.
func IsLeader(config *rules.Configuration, resource schema.GroupResource, name string) bool {
	return entryOf(config, resource, name) != "" || isPeering(resource)
}

// entryOf returns the entry of the configuration's leases that names an object, or "" if none does.
func entryOf(config *rules.Configuration, resource schema.GroupResource, name string) string {
	for _, entry := range config.Leases {
		if lockResource, lockName := rules.ParseLease(entry); lockResource == resource && lockName == name {
			return entry
		}
	}
	return ""
}

// Renamer renames one shard's leader leases, and follows the operator's elections for the proxy's report.
type Renamer struct {
	Assignments *assignments.Tracker

	mu sync.Mutex // guards the fields below
	// elections is keyed by the entries of the configuration's leases.
	elections map[string]election
	// breaks counts the times that a lease changed its holder, or was taken again after it had run out.
	breaks int
}

// names translates between the client's names and the stored ones, within one resource.
type names struct {
	leases []string
	shards []string
	shard  string
	// kept says that this is the keepLeases shard, which stores its leases under their own names.
	kept bool
}

func namesOf(config *rules.Configuration, resource schema.GroupResource, shard string) names {
	n := names{shards: config.Shards, shard: shard, kept: config.KeepLeases == shard}
	for _, entry := range config.Leases {
		if lockResource, name := rules.ParseLease(entry); lockResource == resource {
			n.leases = append(n.leases, name)
		}
	}
	return n
}

func (n names) stored(name string) string {
	if n.kept || !slices.Contains(n.leases, name) {
		return name
	}
	return rules.ShardLease(name, n.shard)
}

// shown returns the client's name for a stored object, or "" for a leader lease of another shard. Those are
// hidden, because a deletecollection that removed one would let a second replica of that shard lead.
func (n names) shown(stored string) string {
	for _, name := range n.leases {
		if n.stored(name) == stored {
			return name
		}
	}
	for _, name := range n.leases {
		if stored == name || slices.ContainsFunc(n.shards, func(shard string) bool { return stored == rules.ShardLease(name, shard) }) {
			return ""
		}
	}
	return stored
}

// Wrap returns a transport that renames leader leases on the way there and back.
func (r *Renamer) Wrap(next http.RoundTripper) http.RoundTripper {
	return upstream.RoundTripFunc(func(request *http.Request) (*http.Response, error) {
		// Most requests are for other resources, and need not be classified again.
		if !slices.ContainsFunc(lockPaths, func(part string) bool { return strings.Contains(request.URL.Path, part) }) {
			return next.RoundTrip(request)
		}
		info, err := apirequest.Classify(request)
		if err != nil {
			return nil, err
		}
		config, resource := r.Assignments.Configuration(), schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
		n := namesOf(config, resource, r.Assignments.Shard())
		collection := info.Verb == "list" || info.Verb == "watch" || info.Verb == "deletecollection"
		if len(n.leases) == 0 || !collection && info.Name != "" && !slices.Contains(n.leases, info.Name) {
			return next.RoundTrip(request)
		}
		request, name, err := n.renameRequest(request, info.Name)
		if err != nil {
			return nil, err
		}
		response, err := next.RoundTrip(request)
		switch {
		case err != nil:
			return nil, err
		case info.Verb == "list" || info.Verb == "deletecollection":
			err = n.renameList(response)
		case info.Verb == "watch":
			err = n.renameWatch(response)
		case slices.Contains(n.leases, name):
			entry, stores := entryOf(config, resource, name), request.Method != http.MethodGet && !request.URL.Query().Has("dryRun")
			r.noteCandidate(entry)
			if stores && request.Method == http.MethodDelete && upstream.Succeeded(response) {
				r.noteHolder(entry, "", 0)
			}
			err = renameObject(response, n.stored(name), name, func(lock []byte) {
				if request.Method != http.MethodDelete {
					r.noteLock(entry, lock, stores)
				}
			})
		}
		if err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	})
}

// renameObject puts the client's name for a lock into a response. If the response is the lock
// and not a Status, note is called with it first.
func renameObject(response *http.Response, stored, name string, note func(lock []byte)) error {
	codec, body, err := upstream.ReadObject(response)
	if err != nil {
		return err
	}
	if status, err := codec.DecodeStatus(body); err == nil {
		// A Forbidden keeps the stored name in its message: that is the name that the Role lacks.
		if status.Code != http.StatusForbidden {
			status.Message = strings.ReplaceAll(status.Message, stored, name)
		}
		if status.Details != nil && status.Details.Name == stored {
			status.Details.Name = name
		}
		upstream.SetBody(response, codec.Status(status))
		return nil
	}
	note(body)
	body, err = codec.Rename(body, name)
	upstream.SetBody(response, body)
	return err
}
