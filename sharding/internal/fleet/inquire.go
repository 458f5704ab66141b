package fleet

import (
	"context"
	"slices"
	"time"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/units"
)

const inquireAgainEvery = 5 * time.Second

func (f *fleet) ask(ref rules.RootReference) {
	f.asking.Insert(ref)
	f.inquireNow.send()
}

// inquire follows roots' owners and looks for their children. All that is asked meanwhile forms the next batch.
func (f *fleet) inquire(ctx context.Context) {
	again := time.NewTicker(inquireAgainEvery)
	defer again.Stop()
	failed := rootSet{}
	for {
		var retry rootSet
		select {
		case <-ctx.Done():
			return
		case <-f.inquireNow:
		case <-again.C:
			retry, failed = failed, rootSet{}
		}

		f.mu.Lock()
		policy, reader := f.force.policy, f.reader
		var batch []units.Member
		for ref := range f.asking.Union(retry) {
			if root := f.graph.Get(ref); root != nil {
				asked := *root
				asked.FindingError = nil
				if asked.Traced != nil && asked.Traced.Err != nil {
					asked.Traced = nil
				}
				batch = append(batch, units.Member{Root: &asked, Assignment: f.ledger.get(ref)})
			}
		}
		f.asking = rootSet{}
		f.mu.Unlock()
		if len(batch) == 0 {
			continue
		}

		f.cluster.Tracer(reader.Links).Answer(ctx, policy, batch)

		f.mu.Lock()
		for _, answer := range batch {
			if answer.FindingError != nil || answer.Traced != nil && answer.Traced.Err != nil {
				failed.Insert(answer.Ref)
			}
			// A root that has changed meanwhile is asked about again.
			if current := f.graph.Get(answer.Ref); current != nil && current.UID == answer.UID && f.reader == reader && ctx.Err() == nil {
				root := *current
				root.Finding, root.FindingError = answer.Finding, answer.FindingError
				if slices.Equal(root.Owners, answer.Owners) {
					root.Traced = answer.Traced
				}
				f.put(&root)
			}
		}
		if !f.open {
			f.steerNow.send()
		}
		f.mu.Unlock()
	}
}
