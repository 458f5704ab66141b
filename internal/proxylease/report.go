// Package proxylease defines the Lease through which a proxy tells the controller that it is alive,
// and how far it has followed the assignments. The proxy writes a Report into it, and the controller reads that.
// Proxies and controllers of different versions run together, so the JSON of a Report may only gain fields.
package proxylease

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
)

const (
	// ShardLabel names the shard that a proxy serves. Its Lease also has rules.RulesLabel.
	ShardLabel       = "shardgate.dev/shard"
	reportAnnotation = "shardgate.dev/report"
)

// One writer depends on WaitOut being longer than FenceAfter plus WriteTimeout. The difference is the longest
// pause that a proxy may suffer between judging a write and sending it.
const (
	// RenewEvery is how often a proxy renews its Lease when it has nothing new to report.
	RenewEvery = 2 * time.Second
	// FenceAfter is how long after its last renewal a proxy shuts every fence.
	FenceAfter = 10 * time.Second
	// WriteTimeout is how long the API server may work on a write that a proxy has forwarded.
	WriteTimeout = 30 * time.Second
	// WaitOut is how long the controller waits for a silent proxy before it hands over without it.
	WaitOut = 45 * time.Second
)

// ReconnectsWithin is how long a watch still counts as open after it has ended. A healthy client opens its next
// one at once, so one that takes longer has been interrupted.
const ReconnectsWithin = 3 * time.Second

// Report is what a proxy writes in its Lease.
type Report struct {
	// Configuration is the revision that the proxy follows. A draining revision is named only
	// once no write is in flight, and so acknowledges the drain.
	Configuration string `json:"configuration,omitempty"`
	// Reached is the resourceVersion up to which the proxy has seen the assignments.
	// Draining and Opening say nothing about a later version of one.
	Reached uint64 `json:"reached,omitempty"`
	// Draining holds the assignments that the shard is losing, and that still have a write in flight or are still being hidden.
	Draining Pending `json:"draining,omitzero"`
	// Opening holds the shard's assignments whose fence is still shut.
	Opening Pending `json:"opening,omitzero"`
	// Watches says where the operator watches root kinds.
	Watches []Watch `json:"watches,omitempty"`
	// Acquired names the leader leases that have been acquired or renewed through the proxy.
	Acquired []string `json:"acquired,omitempty"`
	// Splits samples the objects that link to roots of several shards.
	Splits []Split `json:"splits,omitempty"`
	// Operator says whether an operator is alive behind the proxy. It is nil in the report of an older proxy.
	Operator *Operator `json:"operator,omitempty"`
	// Admission is nil unless the proxy takes part in routing admission calls.
	Admission *Admission `json:"admission,omitempty"`
	// Restart is nil in the report of a proxy that does not know `handover: Restart`.
	Restart *Restart `json:"restart,omitempty"`
	// Features are those that the proxy implements.
	Features []Feature `json:"features,omitempty"`
	// Breaker is nil unless the shard has a limit on destructive writes.
	Breaker *Breaker `json:"breaker,omitempty"`
	// Refusals samples the writes that were refused lately. Those of one root are in order, the latest first.
	Refusals []Refusal `json:"refusals,omitempty"`
	// Rewrites and HiddenReads sample what the rules may fail to describe. Gaps interprets them.
	Rewrites    []Rewrite    `json:"rewrites,omitempty"`
	HiddenReads []HiddenRead `json:"hiddenReads,omitempty"`
}

// Breaker is the shard's breaker as the proxy last read it, which it does every RenewEvery.
type Breaker struct {
	// Trip is nil unless the breaker has tripped.
	Trip *breaker.Trip `json:"trip,omitempty"`
	// Count is the number of deletes that count towards the limit.
	Count int `json:"count,omitempty"`
	// Error says why the proxy cannot read or store the count. It refuses destructive writes while that lasts.
	Error string `json:"error,omitempty"`
}

// Admission tells the other proxies where to send the admission calls that this proxy's operator should judge.
type Admission struct {
	// Name identifies the webhook server among those of the operator's workloads.
	Name string `json:"name"`
	// User is who the proxy and its operator are to the API server. It tells the operator's writes from those of others.
	User string `json:"user,omitempty"`
	// Endpoint is empty if this version of the workload has no webhook server.
	peer.Endpoint
}

// Operator is what a proxy knows of its clients at the moment of a report.
type Operator struct {
	// Watching says where root kinds are watched right now. Report.Watches also has
	// the watches that have ended and that the proxy still expects back.
	Watching []Watch `json:"watching,omitempty"`
	// Listing says where root kinds were listed in the last minute by a client that did not go on to watch them.
	Listing []Watch `json:"listing,omitempty"`
	// Elects names the leader leases that a client has read or written through this proxy.
	Elects []string `json:"elects,omitempty"`
	// Leads names the leader leases that were taken or renewed through this proxy, and have not run out since.
	Leads []string `json:"leads,omitempty"`
	// Breaks rises whenever the operator comes back from an interruption: a watch of roots starts afresh
	// or resumes late, or a leader lease is taken anew. It shows a restart that falls between two reports.
	Breaks int `json:"breaks,omitempty"`
	// Unread holds the assignments whose fence is open, but whose root the operator has not yet been seen to read.
	Unread Pending `json:"unread,omitzero"`
	// Guarded holds the assignments whose guard has refused a write that the operator has yet to try again.
	Guarded Pending `json:"guarded,omitzero"`
}

// Watch is a root kind that the operator watches, in one namespace or, if that is empty, in all.
type Watch struct {
	rules.GroupKind
	Namespace string `json:"namespace,omitempty"`
}

// Split is an object that no shard may write, because its roots are in several.
type Split struct {
	Resource  string                `json:"resource"`
	Namespace string                `json:"namespace,omitempty"`
	Name      string                `json:"name"`
	Roots     []rules.RootReference `json:"roots"`
}

// Pending is a set of assignment names. A set that is too large for an annotation is sent as All, which holds every name.
type Pending struct {
	Names []string `json:"names,omitempty"`
	All   bool     `json:"all,omitempty"`
}

// Four lists of this many bytes stay under the 256 KiB allowed for annotations.
const maxPending, maxPendingBytes = 400, 52 << 10

// NewPending returns the set of the given names, which it sorts in place.
func NewPending(names []string) Pending {
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > maxPending || len(strings.Join(names, `","`)) > maxPendingBytes {
		return Pending{All: true}
	}
	return Pending{Names: names}
}

func (p Pending) has(name string) bool {
	_, found := slices.BinarySearch(p.Names, name)
	return found || p.All
}

// Drained says whether the proxy has acknowledged this version of a draining assignment.
func (r Report) Drained(assignment *rules.ShardAssignment) bool {
	return r.reached(assignment) && !r.Draining.has(assignment.Name)
}

// Opened says whether the proxy lets its operator write under this version of an assignment.
func (r Report) Opened(assignment *rules.ShardAssignment) bool {
	return r.reached(assignment) && !r.Opening.has(assignment.Name)
}

// Read says whether the operator is known to have read the root of this version of an assignment.
// An older proxy cannot know that.
func (r Report) Read(assignment *rules.ShardAssignment) bool {
	return r.Opened(assignment) && r.Operator != nil && !r.Operator.Unread.has(assignment.Name)
}

// Guarded says whether the guard has refused a write to an assignment's objects that the operator has yet to try again.
func (r Report) Guarded(assignment *rules.ShardAssignment) bool {
	return r.Operator != nil && r.Operator.Guarded.has(assignment.Name)
}

// reached says whether the proxy had seen this version of an assignment when it made the report.
// A malformed resourceVersion, which parses as 0, is never reached.
func (r Report) reached(assignment *rules.ShardAssignment) bool {
	version := resourceversion.Parse(assignment.ResourceVersion)
	return version != 0 && r.Reached >= version
}

// Covers says whether the operator watches a root's kind in its namespace.
func (r Report) Covers(root rules.RootReference) bool {
	return slices.ContainsFunc(r.Watches, func(w Watch) bool {
		return w.GroupKind == root.GroupKind && (w.Namespace == "" || w.Namespace == root.Namespace)
	})
}

// Read returns the report in a Lease. With an error comes the zero Report, which acknowledges nothing.
func Read(lease *coordinationv1.Lease) (Report, error) {
	var report Report
	if err := json.Unmarshal([]byte(lease.Annotations[reportAnnotation]), &report); err != nil {
		return Report{}, fmt.Errorf("reading the report in Lease %s: %w", lease.Name, err)
	}
	return report, nil
}

// Write puts the report in a Lease, with as many of its samples as there is room for.
func (r Report) Write(lease *coordinationv1.Lease) error {
	r.Refusals, r.Rewrites, r.HiddenReads = fitting(r.Refusals, maxRefusalBytes), fitting(r.Rewrites, maxGapBytes), fitting(r.HiddenReads, maxGapBytes)
	encoded, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("encoding a report: %w", err)
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, reportAnnotation, string(encoded))
	return nil
}
