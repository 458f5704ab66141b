package view

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
)

const (
	// noGeneration is the generation of a view that no watch may follow.
	noGeneration = -1
	// versionLogSize is how many served resourceVersions are remembered, and how many queries with a dropped view.
	versionLogSize = 4096
)

// versionLog decides whether a watch that has no view may start from a resourceVersion. A move does not change
// the resourceVersion of a list, so the version alone does not say whether the client has missed one.
type versionLog struct {
	// mu guards the fields below. All but served change only while the store's lock is held too,
	// so a holder of that lock sees them agree with the views.
	mu         sync.Mutex
	generation int        // counts the moves and the changes of links
	lastMove   uint64     // the resourceVersion of the assignments at the last move
	served     *lru.Cache // maps a servedVersion to its servedBy
	dropped    *lru.Cache // maps a query to the highest position of its watches that can no longer be resumed
}

// servedVersion is a resourceVersion that a get or a list has returned to a client.
type servedVersion struct {
	resource schema.GroupResource
	version  uint64
}

// servedBy describes the read that last returned a servedVersion.
type servedBy struct {
	generation int // when the read began
	list       bool
}

func newVersionLog() *versionLog {
	return &versionLog{served: lru.New(versionLogSize), dropped: lru.New(versionLogSize)}
}

func (l *versionLog) currentGeneration() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.generation
}

func (l *versionLog) nextGeneration() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.generation++
}

// recordMove starts the next generation, and says whether this is the first move of the process.
func (l *versionLog) recordMove(version uint64) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	first = l.lastMove == 0
	l.generation++
	l.lastMove = max(l.lastMove, version)
	return first
}

func (l *versionLog) recordServed(q query, version uint64, by servedBy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.served.Add(servedVersion{q.resource(), version}, by)
}

// recordDropped remembers how far a view had come, because its client may yet try to resume from there.
// The position of an inherited view is unknown, and that of the last move is used for it.
func (l *versionLog) recordDropped(v *view) {
	v.mu.Lock()
	defer v.mu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	position := l.lastMove
	if !v.isInherited() {
		position = v.state.position
	}
	l.dropped.Add(v.query, max(position, l.droppedAtLocked(v.query)))
}

func (l *versionLog) droppedAtLocked(q query) uint64 {
	stored, _ := l.dropped.Get(q)
	position, _ := stored.(uint64)
	return position
}

// isUnaffected says whether a client at version has certainly missed no move. doubtful says that
// the client may be that of an existing view which cannot be resumed.
func (l *versionLog) isUnaffected(q query, version uint64, doubtful bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	stored, _ := l.served.Get(servedVersion{q.resource(), version})
	by, served := stored.(servedBy)
	switch {
	case served && by.generation != l.generation:
		return false
	case served && by.list:
		return true
	case doubtful || version <= l.droppedAtLocked(q): // A watcher that missed a move could be at this version.
		return false
	default:
		return served || version > l.lastMove
	}
}
