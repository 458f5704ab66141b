// Package leases gives each shard its own copy of the operator's leader leases. It renames them
// beneath all else, so that the rest of the proxy knows only the names that the client uses.
package leases

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/proxy/internal/call"
	"shardgate.dev/shardgate/proxy/internal/ledger"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/rules"
)

// Resource is where Leases are served.
var Resource = coordinationv1.Resource("leases")

// IsLeader says whether an object is one of the operator's leader leases.
func IsLeader(config *rules.Configuration, resource schema.GroupResource, name string) bool {
	return resource == Resource && slices.Contains(config.Leases, name)
}

// Renamer renames one shard's leader leases, and notes which it has acquired.
type Renamer struct {
	Ledger *ledger.Ledger

	mu     sync.Mutex // guards terms and breaks
	terms  map[string]term
	breaks int
}

// names translates between the client's names and the stored ones.
type names struct {
	leases []string
	shards []string
	shard  string
	kept   bool
}

func (n names) stored(name string) string {
	if n.kept || !slices.Contains(n.leases, name) {
		return name
	}
	return rules.ShardLease(name, n.shard)
}

// shown gives the client's name for a stored Lease, or "" for one that another shard leads by:
// a deletecollection that took it would let a second replica of that shard lead.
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
		if !strings.HasPrefix(request.URL.Path, "/apis/"+Resource.Group+"/") {
			return next.RoundTrip(request)
		}
		info, err := call.Classify(request)
		if err != nil {
			return nil, err
		}
		config := r.Ledger.Configuration()
		if info.Resource != Resource.Resource || len(config.Leases) == 0 {
			return next.RoundTrip(request)
		}
		n := names{leases: config.Leases, shards: config.Shards, shard: r.Ledger.Shard(), kept: config.KeepLeases == r.Ledger.Shard()}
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
			writes := request.Method != http.MethodGet && request.Method != http.MethodDelete && !request.URL.Query().Has("dryRun")
			r.noteCandidate(name)
			err = r.renameObject(response, n.stored(name), name, writes)
		}
		if err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	})
}

func (r *Renamer) renameObject(response *http.Response, stored, name string, wrote bool) error {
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
	var lease coordinationv1.Lease
	if wrote && runtime.DecodeInto(scheme.Codecs.UniversalDeserializer(), body, &lease) == nil {
		r.noteHolder(name, ptr.Deref(lease.Spec.HolderIdentity, ""), time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second)
	}
	body, err = codec.Rename(body, name)
	upstream.SetBody(response, body)
	return err
}
