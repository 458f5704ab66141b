package fleet

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const (
	retryInquiriesEvery = 5 * time.Second
	// Owners are not watched, and may be created or adopted after the root that they own.
	retraceEvery = 30 * time.Second
)

func (f *fleet) ask(ref rules.RootReference) {
	f.asking.Insert(ref)
	f.inquireNow.send()
}

// inquire follows roots' owners and looks for their children. All that is asked meanwhile forms the next batch.
func (f *fleet) inquire(ctx context.Context) {
	retry, retrace := time.NewTicker(retryInquiriesEvery), time.NewTicker(retraceEvery)
	defer retry.Stop()
	defer retrace.Stop()
	failed := rootSet{}
	for {
		var again rootSet
		select {
		case <-ctx.Done():
			return
		case <-f.inquireNow:
		case <-retry.C:
			again, failed = failed, rootSet{}
		case <-retrace.C:
			f.mu.Lock()
			again = f.owned.Clone()
			f.mu.Unlock()
		}

		f.mu.Lock()
		policy, reader, batch := f.force.policy, f.reader, f.questions(again)
		f.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		f.cluster.Tracer(reader.Links).Answer(ctx, policy, batch)

		f.mu.Lock()
		// Under other links the questions have been asked again.
		if f.reader == reader && ctx.Err() == nil {
			for _, answer := range batch {
				if f.learn(answer.Root) {
					failed.Insert(answer.Ref)
				}
			}
		}
		if !f.open {
			f.steerNow.send()
		}
		f.mu.Unlock()
	}
}

// questions returns copies of the roots that have been asked about, and of those that are to be asked about again.
func (f *fleet) questions(again rootSet) (batch []units.Member) {
	for ref := range f.asking.Union(again) {
		if root := f.graph.Get(ref); root != nil {
			asked := *root
			if again.Has(ref) {
				asked.Traced, asked.FindingError = nil, nil
			}
			batch = append(batch, units.Member{Root: &asked, Assignment: f.ledger.get(ref)})
		}
	}
	f.asking = rootSet{}
	return batch
}

// learn records an answer, as far as it holds for the root's present version, and says whether it is a failure.
func (f *fleet) learn(answer *units.Root) (failed bool) {
	current := f.graph.Get(answer.Ref)
	if current == nil || current.UID != answer.UID {
		return false
	}
	root := *current
	root.Finding, root.FindingError = answer.Finding, answer.FindingError
	if before, after := root.Traced, answer.Traced; after != nil && slices.Equal(root.Owners, answer.Owners) {
		// A failure does not undo what is known.
		if before == nil || before.Err != nil || after.Err == nil && !slices.Equal(before.Roots, after.Roots) {
			root.Traced = after
		}
	}
	failed = root.FindingError != nil || root.Traced != nil && root.Traced.Err != nil
	if root.Traced != current.Traced || root.Finding != current.Finding || root.FindingError != nil || current.FindingError != nil {
		f.put(&root)
	}
	return failed
}
