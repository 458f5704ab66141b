package view

import (
	"maps"
	"slices"
	"sync"

	"shardgate.dev/shardgate/proxy/internal/statefile"
)

// memory keeps the watched queries in a file. After a restart each of them is still between two connections.
type memory struct {
	path string

	mu     sync.Mutex // guards stored, and orders the writes
	stored map[storedWatch]bool
}

// storedWatch is what the file says of one watch. The fields are those of its view.
type storedWatch struct {
	query
	OfRoot   string `json:"ofRoot,omitempty"`
	Expected bool   `json:"expected,omitempty"`
}

func openMemory(path string) (*memory, []storedWatch, error) {
	queries, err := statefile.Load[[]storedWatch](path)
	m := &memory{path: path, stored: map[storedWatch]bool{}}
	for _, q := range queries {
		m.stored[q] = true
	}
	return m, queries, err
}

// remember brings the file up to date. A new watch calls it before its first event.
func (r *Registry) remember() {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	byQuery := map[query]storedWatch{}
	r.mu.Lock()
	closed := r.closed
	for _, v := range r.views {
		if v.watched && v.counts {
			byQuery[v.query] = storedWatch{query: v.query, OfRoot: v.ofRoot, Expected: v.expected || byQuery[v.query].Expected}
		}
	}
	r.mu.Unlock()
	watched := map[storedWatch]bool{}
	for _, watch := range byQuery {
		watched[watch] = true
	}
	if closed || maps.Equal(watched, r.memory.stored) {
		return
	}
	r.announce()
	if err := statefile.Save(r.memory.path, slices.Collect(maps.Keys(watched))); err != nil {
		r.log.Error("cannot store the watched queries: after a restart, fences could open early", "cause", err)
		return
	}
	r.memory.stored = watched
}
