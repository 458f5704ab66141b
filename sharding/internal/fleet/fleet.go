package fleet

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/roster"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const workers = 16

type rootSet = sets.Set[rules.RootReference]

// fleet serves one ShardRules. Feeds record what changed and mark the roots concerned as dirty.
// Workers judge those roots' units and write their assignments. More goroutines do the rest:
// steer puts a spec in force and writes the status, poll finds out which drains have been
// acknowledged, audit finds out which reports predate a restore of etcd, and inquire answers
// what a root alone does not tell.
type fleet struct {
	name            string
	uid             types.UID
	cluster         *cluster.Cluster
	systemNamespace string
	hook            Hook
	log             *slog.Logger
	handovers       *handoverMetrics

	cancel context.CancelFunc
	tasks  sync.WaitGroup
	queue  priorityqueue.PriorityQueue[rules.RootReference]

	steerNow, steerSoon, pollNow, auditNow, inquireNow signal

	// mu guards all below. No request is made under it.
	mu     sync.Mutex
	object *rules.ShardRules
	force  force
	// open is false until enough is loaded to compute whole units. closing is true once the assignments are being removed.
	open, closing bool

	kinds      map[rules.GroupKind]*kind
	namespaces map[string]map[string]string
	ledger     *ledger
	roster     roster.Roster
	live       map[string]roster.Shard
	// outdated names the Leases of the proxies that audit has caught reporting from before a restore.
	outdated sets.Set[string]
	// lastProxy is when there was last a Lease, or zero if this controller has seen none.
	lastProxy time.Time
	// unloaded names the feeds, other than those of roots, that have not listed yet.
	unloaded sets.Set[activity]
	faults   map[activity]error
	// acknowledged is the last draining revision that every proxy has reported.
	acknowledged string

	reader *units.Reader
	graph  *units.Graph
	tally  *tally

	dirty rootSet
	// busy has the roots that workers have, each with the dirty roots that wait for it.
	busy map[rules.RootReference][]rules.RootReference
	// unjudged has the roots that the tally does not yet describe. epoch rises when all are put in it.
	unjudged rootSet
	epoch    uint64
	// asking is inquire's queue. untraced has the roots whose units may lack members.
	asking, untraced rootSet
	// owned has the roots that have owners to follow.
	owned rootSet
}

// force is what units are judged by.
type force struct {
	policy     *rules.Policy
	generation int64
	frozen     bool
	adopting   string
	published  *rules.Configuration
}

// activity is something that the fleet does, and that may keep failing.
type activity string

const (
	followNamespaces  activity = "following namespaces"
	followAssignments activity = "following ShardAssignments"
	followLeases      activity = "following the proxies' Leases"
	listLeases        activity = "listing the proxies' Leases"
	deleteLeases      activity = "deleting a silent proxy's Lease"
	checkReports      activity = "checking the proxies' reports"
	addFinalizer      activity = "adding the finalizer"
	cleanUp           activity = "removing the assignments and the finalizer"
)

// signal wakes one goroutine. Signals that it has not yet taken count as one.
type signal chan struct{}

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newFleet(fs *Fleets, object *rules.ShardRules) *fleet {
	return &fleet{
		name: object.Name, uid: object.UID, object: object,
		cluster: fs.Cluster, systemNamespace: fs.SystemNamespace, hook: fs.Hook,
		log: fs.Log.With("rules", object.Name), handovers: newHandoverMetrics(object.Name),
		queue: priorityqueue.New("", func(options *priorityqueue.Opts[rules.RootReference]) {
			options.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[rules.RootReference](5*time.Millisecond, 5*time.Second)
		}),
		steerNow: make(signal, 1), steerSoon: make(signal, 1), pollNow: make(signal, 1), auditNow: make(signal, 1), inquireNow: make(signal, 1),
		kinds: map[rules.GroupKind]*kind{}, namespaces: map[string]map[string]string{}, ledger: newLedger(), roster: roster.Roster{},
		unloaded: sets.New(followNamespaces, followAssignments, followLeases), faults: map[activity]error{},
		outdated: sets.New[string](), graph: units.NewGraph(), tally: newTally(),
		dirty: rootSet{}, busy: map[rules.RootReference][]rules.RootReference{}, unjudged: rootSet{}, asking: rootSet{}, untraced: rootSet{}, owned: rootSet{},
	}
}

func start(ctx context.Context, fs *Fleets, object *rules.ShardRules) *fleet {
	f := newFleet(fs, object)
	ctx, f.cancel = context.WithCancel(ctx)
	for _, task := range []func(context.Context){f.followNamespaces, f.followAssignments, f.followLeases, f.steer, f.poll, f.audit, f.reap, f.inquire} {
		f.tasks.Go(func() {
			for task(ctx); ctx.Err() == nil; task(ctx) {
				pause.For(ctx, time.Second) // A feed ends when its resource is missing.
			}
		})
	}
	for range workers {
		f.tasks.Go(func() { f.work(ctx) })
	}
	context.AfterFunc(ctx, f.queue.ShutDown)
	return f
}

func (f *fleet) stop() {
	f.cancel()
	f.tasks.Wait()
}

// observe takes a version of the ShardRules, from a watch or as the answer to a request.
func (f *fleet) observe(object *rules.ShardRules) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if object.UID != f.uid || resourceversion.Parse(object.ResourceVersion) <= resourceversion.Parse(f.object.ResourceVersion) {
		return
	}
	if object.Generation != f.object.Generation {
		f.steerNow.send()
	}
	f.object = object
	f.steerSoon.send()
}

// locked returns a function that calls change under the lock.
func locked[T any](f *fleet, change func(T)) func(T) {
	return func(value T) {
		f.mu.Lock()
		defer f.mu.Unlock()
		change(value)
	}
}

// outcome returns a function that records how an activity last went.
func (f *fleet) outcome(of activity) func(error) {
	return locked(f, func(err error) {
		if err == nil {
			delete(f.faults, of)
			return
		}
		if f.faults[of] == nil {
			f.log.Warn("failing", "activity", string(of), "error", err)
		}
		f.faults[of] = err
		f.steerSoon.send()
	})
}

func (f *fleet) loaded(feed activity) {
	f.unloaded.Delete(feed)
	f.steerNow.send()
}
