package inventory

import (
	"slices"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// Lookups is a batch of roots about which something takes requests to find out: where their owners lead,
// or whether they have children from before Shardgate. Whoever takes it fills in Members, and gives it back.
type Lookups struct {
	Policy *rules.Policy
	Reader *units.Reader
	// Members has copies of the roots.
	Members []units.Member
}

// WantLookup puts roots in the next batch. A root whose owners have not been followed is in it anyway.
func (r *Roots) WantLookup(refs ...rules.RootReference) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wanted.Insert(refs...)
	r.handlers.LookupWanted()
}

// Owned returns the roots that have owners to follow.
func (r *Roots) Owned() []rules.RootReference {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.owned.UnsortedList()
}

// TakeLookups returns the roots that are wanted, and those that are to be looked up again whatever is known of them.
func (r *Roots) TakeLookups(again rootSet) Lookups {
	r.mu.Lock()
	defer r.mu.Unlock()
	batch := Lookups{Policy: r.policy, Reader: r.reader}
	for ref := range r.wanted.Union(again) {
		if root := r.graph.Get(ref); root != nil {
			copied := *root
			if again.Has(ref) || r.unread.Has(ref) { // An unread root was last looked up under other links.
				copied.Traced, copied.FindingError = nil, nil
			}
			batch.Members = append(batch.Members, units.Member{Root: &copied, Assignment: r.assignments.Get(ref)})
		}
	}
	r.wanted = rootSet{}
	return batch
}

// StoreLookups records the answers, as far as they hold for the roots' present versions, and returns the roots whose lookup failed.
func (r *Roots) StoreLookups(batch Lookups) (failed []rules.RootReference) {
	var changed []rules.RootReference
	r.mu.Lock()
	for _, answer := range batch.Members {
		current := r.graph.Get(answer.Ref)
		// Under another reader the links may differ, and the lookups have been asked for again.
		if current == nil || current.UID != answer.UID || r.reader != batch.Reader {
			continue
		}
		root := withAnswer(*current, answer.Root)
		if root.FindingError != nil || root.Traced != nil && root.Traced.Err != nil {
			failed = append(failed, root.Ref)
		}
		if root.Traced != current.Traced || root.Finding != current.Finding || root.FindingError != nil || current.FindingError != nil {
			r.put(root)
			changed = append(changed, root.Ref)
		}
	}
	r.mu.Unlock()
	r.markDirty(PriorityNormal, changed...)
	return failed
}

func withAnswer(root units.Root, answer *units.Root) *units.Root {
	root.Finding, root.FindingError = answer.Finding, answer.FindingError
	if before, after := root.Traced, answer.Traced; after != nil && slices.Equal(root.Owners, answer.Owners) {
		// A failure does not undo what is known.
		if before == nil || before.Err != nil || after.Err == nil && !slices.Equal(before.Roots, after.Roots) {
			root.Traced = after
		}
	}
	return &root
}
