package gaps

import (
	"log/slog"
	"sync"
	"time"
	"unique"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/metrics"
	"shardgate.dev/shardgate/rules"
)

// An operator that has just lost a unit looks for its objects, to finish a reconcile or to clean up. That is no gap.
// So for lookingBackFor, such gets are reported only if there are minRepeats of one object, and a root is found to name it.
const (
	lookingBackFor = time.Minute
	minRepeats     = 3
)

// HiddenReads follows the operator's gets of objects that another shard has.
type HiddenReads struct {
	assignments *assignments.Tracker
	watches     func() []proxylease.Watch
	kinds       *kinds.Client
	roots       dynamic.Interface
	metrics     *metrics.Metrics
	log         *slog.Logger
	// wake tells FindReferrers that there is an object to search for.
	wake chan struct{}

	mu      sync.Mutex // guards objects
	objects recent[hiddenRead]
}

type hiddenRead struct {
	root   assignments.Ref
	isRoot bool
	// unexplained says that the root had not just left the shard at one of the gets.
	unexplained bool
	// searched says that the shard's roots have been searched for one that names root. The referrer is nil if none does.
	searched bool
	referrer *proxylease.Referrer
}

// NewHiddenReads makes no request. The function watches says where the operator watches roots.
func NewHiddenReads(config *rest.Config, tracker *assignments.Tracker, watches func() []proxylease.Watch, m *metrics.Metrics, log *slog.Logger) (*HiddenReads, error) {
	kindsClient, err := kinds.NewClient(config, searchWithin)
	if err != nil {
		return nil, err
	}
	roots, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &HiddenReads{
		assignments: tracker, watches: watches, kinds: kindsClient, roots: roots, metrics: m, log: log,
		wake: make(chan struct{}, 1), objects: recent[hiddenRead]{},
	}, nil
}

// Note records a get of a hidden object that has the given roots. It ignores one that is new, held or on the move.
func (h *HiddenReads) Note(object assignments.Object, isRoot bool, roots []assignments.Ref) {
	for _, root := range roots {
		state := h.assignments.RootState(root)
		if !h.isElsewhere(state) {
			continue
		}
		h.metrics.HiddenRead(object.Resource.Resource)
		h.mu.Lock()
		now := time.Now()
		e := h.objects.get(object.Reported(), now)
		if e.seen.root != root {
			e.seen = hiddenRead{root: root, isRoot: isRoot}
		}
		e.count, e.last = e.count+1, now
		e.seen.unexplained = e.seen.unexplained || now.Sub(state.Lost) > lookingBackFor
		if needsSearch(e) {
			select {
			case h.wake <- struct{}{}:
			default:
			}
		}
		h.mu.Unlock()
		return
	}
}

func needsSearch(e *entry[hiddenRead]) bool {
	return !e.seen.searched && (e.seen.unexplained || e.count >= minRepeats)
}

func (h *HiddenReads) isElsewhere(state assignments.RootState) bool {
	return state.Assigned && !state.Draining && state.Shard != "" && state.Shard != h.assignments.Shard()
}

// Report lists the objects that the operator has asked for, and that it still needs and cannot see.
func (h *HiddenReads) Report() (reads []proxylease.HiddenRead) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, object := range h.objects.counted(1, time.Now()) {
		e := h.objects[object]
		state := h.assignments.RootState(e.seen.root)
		switch {
		case !h.isElsewhere(state),
			!e.seen.isRoot && h.assignments.Configuration().Links.Children == rules.ChildrenVisible,
			e.seen.referrer != nil && !h.has(e.seen.referrer.Root):
			delete(h.objects, object)
		case e.seen.unexplained || e.seen.referrer != nil:
			reads = append(reads, proxylease.HiddenRead{
				Object: object, Root: e.seen.root.Value(), IsRoot: e.seen.isRoot, Shard: state.Shard, Count: e.count, Referrer: e.seen.referrer,
			})
		}
	}
	return reads
}

func (h *HiddenReads) has(root rules.RootReference) bool {
	state := h.assignments.RootState(unique.Make(root))
	return state.Assigned && state.Ours
}
