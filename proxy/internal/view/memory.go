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
	stored map[query]bool
}

func openMemory(path string) (*memory, []query, error) {
	queries, err := statefile.Load[[]query](path)
	m := &memory{path: path, stored: map[query]bool{}}
	for _, q := range queries {
		m.stored[q] = true
	}
	return m, queries, err
}

// remember brings the file up to date. A new watch calls it before its first event.
func (r *Registry) remember() {
	r.memory.mu.Lock()
	defer r.memory.mu.Unlock()
	watched := map[query]bool{}
	r.mu.Lock()
	for _, v := range r.views {
		if v.watched && v.counts {
			watched[v.query] = true
		}
	}
	r.mu.Unlock()
	if maps.Equal(watched, r.memory.stored) {
		return
	}
	r.announce()
	if err := statefile.Save(r.memory.path, slices.Collect(maps.Keys(watched))); err != nil {
		r.log.Error("cannot store the watched queries: after a restart, fences could open early", "cause", err)
		return
	}
	r.memory.stored = watched
}
