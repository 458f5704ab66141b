// Package breaker counts a shard's destructive writes, and stops them once there are too many.
//
// The count is kept in one Lease for each shard, so that all the shard's proxies share it and it outlives them.
// Start with State.Reserve. The package does no I/O: a proxy stores each decision by compare-and-swap before it acts on it.
package breaker

import (
	"fmt"
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
)

// maxListed bounds the deletes that a State lists one by one, and so the size of its Lease.
const maxListed = 100

// State is one shard's count. Its JSON is stored, and so may only gain fields.
type State struct {
	// Trip is nil until the breaker trips, and again once it has been reset.
	Trip *Trip `json:"trip,omitempty"`
	// Deletes are those that count towards the limit, the oldest first. While the breaker is tripped, none expires.
	Deletes []Delete `json:"deletes,omitempty"`
	// Earlier counts the deletes that no longer fit in that list.
	Earlier []Batch `json:"earlier,omitempty"`
}

// Limit allows Max deletes within any period of length Per.
type Limit struct {
	Max int           `json:"max"`
	Per time.Duration `json:"per"`
}

// Trip says when and why a breaker tripped.
type Trip struct {
	At time.Time `json:"at"`
	// Limit is the one that was in force then.
	Limit Limit `json:"limit"`
	// Refused names the object of the first delete that was refused.
	Refused string `json:"refused"`
}

// String describes the trip in a clause, for a condition, an Event or a table.
func (t Trip) String() string {
	return fmt.Sprintf("the breaker tripped at %s, when a delete of %s would have passed the limit of %d in %v",
		t.At.UTC().Format(time.RFC3339), t.Refused, t.Limit.Max, t.Limit.Per)
}

// Delete is a destructive write that has been allowed, and may have committed.
type Delete struct {
	// ID tells this attempt from all others.
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Object is the resource and the name, such as "secrets shop/orders".
	Object string `json:"object"`
	// UID is empty if the object may not be read.
	UID string `json:"uid,omitempty"`
	// Root is set if the object is a root.
	Root *rules.RootReference `json:"root,omitempty"`
	// TakesRoots is set for a Namespace or a CRD, with which Kubernetes may delete any number of roots.
	TakesRoots bool `json:"takesRoots,omitempty"`
}

// Batch stands for several deletes, none of which was later than Until.
type Batch struct {
	Count int       `json:"count"`
	Until time.Time `json:"until"`
	// Roots says that one of them was that of a root, or may have taken roots with it.
	Roots bool `json:"roots,omitempty"`
}

// Count returns the number of deletes that count towards a limit at a given time.
func (s State) Count(limit Limit, now time.Time) int {
	s = s.at(limit, now)
	count := len(s.Deletes)
	for _, batch := range s.Earlier {
		count += batch.Count
	}
	return count
}

// Outcome is the answer of State.Reserve.
type Outcome int

// The values of Outcome.
const (
	// Refused means that the breaker has tripped.
	Refused Outcome = iota
	// Counted means that the delete may be sent, and may be released if it fails.
	Counted
	// CountedBefore means that the delete may be sent, and shares its place with an earlier attempt on the same object.
	// It must not be released, since that attempt may have committed.
	CountedBefore
)

// Reserve counts a delete, unless the breaker has tripped or this delete trips it.
func (s *State) Reserve(next Delete, limit Limit) Outcome {
	if s.Trip != nil {
		return Refused
	}
	s.expire(limit, next.At)
	if i := slices.IndexFunc(s.Deletes, func(d Delete) bool { return d.UID != "" && d.UID == next.UID }); i >= 0 {
		// The ID changes, so that the earlier attempt can no longer release the place either.
		s.Deletes = append(slices.Delete(s.Deletes, i, i+1), next)
		return CountedBefore
	}
	if s.Count(limit, next.At) >= limit.Max {
		s.Trip = &Trip{At: next.At, Limit: limit, Refused: next.Object}
		return Refused
	}
	if s.Deletes = append(s.Deletes, next); len(s.Deletes) > maxListed {
		s.batchOldest(limit)
	}
	return Counted
}

// Release takes back a delete that is known not to have committed, and says whether it was still listed.
func (s *State) Release(id string) bool {
	listed := len(s.Deletes)
	s.Deletes = slices.DeleteFunc(s.Deletes, func(d Delete) bool { return d.ID == id })
	return len(s.Deletes) < listed
}

// MayHaveDeleted says whether the shard itself may have deleted a root, in which case it is not the user who is deleting it.
func (s State) MayHaveDeleted(root rules.RootReference, limit Limit, now time.Time) bool {
	s = s.at(limit, now)
	return slices.ContainsFunc(s.Deletes, func(d Delete) bool { return d.TakesRoots || d.Root != nil && *d.Root == root }) ||
		slices.ContainsFunc(s.Earlier, func(b Batch) bool { return b.Roots })
}

// at returns a copy without the deletes that have expired.
func (s State) at(limit Limit, now time.Time) State {
	s.Deletes, s.Earlier = slices.Clone(s.Deletes), slices.Clone(s.Earlier)
	s.expire(limit, now)
	return s
}

func (s *State) expire(limit Limit, now time.Time) {
	if s.Trip != nil {
		return
	}
	s.Deletes = slices.DeleteFunc(s.Deletes, func(d Delete) bool { return now.Sub(d.At) >= limit.Per })
	s.Earlier = slices.DeleteFunc(s.Earlier, func(b Batch) bool { return now.Sub(b.Until) >= limit.Per })
}

// batchOldest moves the oldest listed delete into a batch. A batch ends on a multiple of a hundredth of the period,
// so there are about a hundred at most, and a delete counts for slightly longer than it has to, never for less.
func (s *State) batchOldest(limit Limit) {
	width := max(limit.Per/100, time.Millisecond)
	oldest := s.Deletes[0]
	s.Deletes = s.Deletes[1:]
	until := oldest.At.Truncate(width).Add(width)
	i := slices.IndexFunc(s.Earlier, func(b Batch) bool { return b.Until.Equal(until) })
	if i < 0 {
		i, s.Earlier = len(s.Earlier), append(s.Earlier, Batch{Until: until})
	}
	s.Earlier[i].Count++
	s.Earlier[i].Roots = s.Earlier[i].Roots || oldest.Root != nil || oldest.TakesRoots
}
