package fence

import (
	"sync"
	"time"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// splitRemembered is how long a refused write keeps a split in the report. An operator retries well within this time.
const splitRemembered = time.Minute

// splitLog holds the split objects that writes were refused for. The views know only of those that are watched.
type splitLog struct {
	mu    sync.Mutex // guards noted
	noted map[assignments.Object]notedSplit
}

type notedSplit struct {
	roots []assignments.Ref
	at    time.Time
}

func (l *splitLog) note(object assignments.Object, roots []assignments.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.noted == nil {
		l.noted = map[assignments.Object]notedSplit{}
	}
	l.noted[object] = notedSplit{roots, time.Now()}
}

// Splits lists the objects that were lately refused as split, and whose roots are still in different shards.
func (f *Fence) Splits() []proxylease.Split {
	f.splits.mu.Lock()
	defer f.splits.mu.Unlock()
	var splits []proxylease.Split
	for object, noted := range f.splits.noted {
		var placement ownership.Placement
		for _, root := range noted.roots {
			state := f.Assignments.RootState(root)
			placement.Roots = append(placement.Roots, visibility.RootOf(state, state.UID))
		}
		if placement.Role() == ownership.RoleSplit && time.Since(noted.at) <= splitRemembered {
			splits = append(splits, visibility.NewSplit(object.Resource, object.Namespace, object.Name, noted.roots))
		} else {
			delete(f.splits.noted, object)
		}
	}
	return splits
}
