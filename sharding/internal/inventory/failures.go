package inventory

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// Activity is something that the controller keeps doing for a ShardRules, in the words of the Ready condition.
type Activity string

// These watches must have listed before any unit is judged. Each root kind has a [KindStatus] instead.
const (
	WatchingNamespaces  Activity = "following namespaces"
	WatchingAssignments Activity = "following ShardAssignments"
	WatchingLeases      Activity = "following the proxies' Leases"
)

// Failures knows which activities are failing, and which watches have yet to list.
type Failures struct {
	handlers *Handlers
	log      *slog.Logger

	mu       sync.Mutex // guards the fields below
	errors   map[Activity]error
	unlisted sets.Set[Activity]
}

func newFailures(handlers *Handlers, log *slog.Logger) *Failures {
	return &Failures{handlers: handlers, log: log, errors: map[Activity]error{}, unlisted: sets.New(WatchingNamespaces, WatchingAssignments, WatchingLeases)}
}

// Report records how an activity last went.
func (f *Failures) Report(activity Activity, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		delete(f.errors, activity)
		return
	}
	if f.errors[activity] == nil {
		f.log.Warn("failing", "activity", string(activity), "error", err)
	}
	f.errors[activity] = err
	f.handlers.StatusChanged()
}

// First returns the error of the first of these activities that is failing, or nil. With none named, it looks at all.
func (f *Failures) First(activities ...Activity) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(activities) == 0 {
		activities = slices.Sorted(maps.Keys(f.errors))
	}
	for _, activity := range activities {
		if err := f.errors[activity]; err != nil {
			return fmt.Errorf("%s: %w", activity, err)
		}
	}
	return nil
}

// Listed records that a watch has filled its store.
func (f *Failures) Listed(watch Activity) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unlisted.Delete(watch)
	f.handlers.Progressed()
}

// Progress says whether every watch has listed, and whether every one has either listed or failed.
func (f *Failures) Progress() (listed, answered bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.unlisted) == 0, sets.KeySet(f.errors).IsSuperset(f.unlisted)
}
