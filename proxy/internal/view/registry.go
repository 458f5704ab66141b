package view

import (
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"

	"shardgate.dev/shardgate/internal/proxylease"
)

// Registry wires together the types that work on a proxy's views. They all share one store.
type Registry struct {
	Handovers *Handovers // tells the views of moves, and collects receipts
	Objects   *Objects   // looks up watched objects for the fence
	Activity  *Activity  // reports whether the operator lists and watches its roots

	store       *store       // holds the views
	versions    *versionLog  // knows which resourceVersions a move has outdated
	lists       *lists       // keeps a view from one page to the next, and for the watch that follows
	connections *connections // connects and disconnects watches
	resumer     *resumer     // finds the view that a watch resumes
	expiry      *expiry      // times out the views that have no connection

	failedShortcuts *cache.LRUExpireCache // has a failedShortcut as each key
}

// NewRegistry returns a Registry that saves its watched queries in the file at path, and waits for those that
// an earlier process saved there to be watched again. It calls reportChanged when Activity may have changed.
func NewRegistry(path string, reportChanged func(), log *slog.Logger) (*Registry, error) {
	versions := newVersionLog()
	store := &store{versions: versions}
	file, inherited, err := openWatchFile(path, store, reportChanged, log)
	if err != nil {
		return nil, err
	}
	expiry := &expiry{store: store, file: file, log: log}
	activity := &Activity{store: store, reportChanged: reportChanged, listedAt: map[proxylease.Watch]time.Time{}}
	expiry.inherit(inherited)
	return &Registry{
		Handovers:   &Handovers{store: store, versions: versions, expiry: expiry},
		Objects:     &Objects{store: store},
		Activity:    activity,
		store:       store,
		versions:    versions,
		lists:       &lists{store: store, versions: versions, expiry: expiry, activity: activity},
		connections: &connections{store: store, file: file, expiry: expiry, activity: activity},
		resumer:     &resumer{store: store, versions: versions},
		expiry:      expiry,

		failedShortcuts: cache.NewLRUExpireCache(maxFailures),
	}, nil
}

// ExpireAll makes every client list again. It is for a change of links, which the resolver must already have.
func (r *Registry) ExpireAll() { r.expiry.expireAll() }

// Close stops all timers and all writes to the file, which keeps the watches that are open now for the next process.
func (r *Registry) Close() { r.store.close() }
