package view

import (
	"log/slog"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/proxy/internal/statefile"
)

// watchFile keeps the watched queries in a file, so that handovers still wait for their clients after a restart.
type watchFile struct {
	path          string
	store         *store
	reportChanged func()
	log           *slog.Logger

	mu    sync.Mutex // guards saved, and keeps the writes to the file in order
	saved sets.Set[storedWatch]
}

// storedWatch is one watch in the file. Other versions of the proxy read it, so its JSON must not change.
type storedWatch struct {
	query
	OfRoot   string `json:"ofRoot,omitempty"`   // view.selectedRoot
	Expected bool   `json:"expected,omitempty"` // view.expectedBack
}

// openWatchFile also returns the watches that an earlier process left in the file.
func openWatchFile(path string, store *store, reportChanged func(), log *slog.Logger) (*watchFile, []storedWatch, error) {
	watches, err := statefile.Load[[]storedWatch](path)
	return &watchFile{path: path, store: store, reportChanged: reportChanged, log: log, saved: sets.New(watches...)}, watches, err
}

// save brings the file up to date. A new watch calls it before its first event. The store's lock must not be held.
func (f *watchFile) save() {
	f.mu.Lock()
	defer f.mu.Unlock()
	byQuery := map[query]storedWatch{}
	f.store.mu.Lock()
	closed := f.store.closed
	for _, v := range f.store.views {
		if v.wasWatched && v.blocksWrites {
			byQuery[v.query] = storedWatch{query: v.query, OfRoot: v.selectedRoot, Expected: v.expectedBack || byQuery[v.query].Expected}
		}
	}
	f.store.mu.Unlock()
	watches := slices.Collect(maps.Values(byQuery))
	current := sets.New(watches...)
	if closed || current.Equal(f.saved) {
		return
	}
	f.reportChanged()
	if err := statefile.Save(f.path, watches); err != nil {
		f.log.Error("cannot store the watched queries: after a restart, fences could open early", "cause", err)
		return
	}
	f.saved = current
}
