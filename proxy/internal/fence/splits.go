package fence

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/visibility"
)

// An operator that is still refused tries again well within this time.
const splitRemembered = time.Minute

// splitLog holds the splits that refused writes have turned up, for objects that nothing watches.
type splitLog struct {
	mu    sync.Mutex // guards noted
	noted map[objectName]notedSplit
}

type objectName struct {
	resource        schema.GroupResource
	namespace, name string
}

type notedSplit struct {
	roots []assignments.Ref
	at    time.Time
}

func (l *splitLog) note(resource schema.GroupResource, namespace, name string, roots []assignments.Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.noted == nil {
		l.noted = map[objectName]notedSplit{}
	}
	l.noted[objectName{resource, namespace, name}] = notedSplit{roots, time.Now()}
}

// Splits lists the objects that were lately refused as split, and whose roots are still apart.
func (f *Fence) Splits() []proxylease.Split {
	f.splits.mu.Lock()
	defer f.splits.mu.Unlock()
	maps.DeleteFunc(f.splits.noted, func(_ objectName, noted notedSplit) bool {
		_, _, apart := firstApart(noted.roots, f.Assignments.RootState)
		return !apart || time.Since(noted.at) > splitRemembered
	})
	var splits []proxylease.Split
	for object, noted := range f.splits.noted {
		splits = append(splits, visibility.NewSplit(object.resource, object.namespace, object.name, noted.roots))
	}
	return splits
}
