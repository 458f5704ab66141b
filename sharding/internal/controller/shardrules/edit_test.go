package shardrules

import (
	"testing"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

func TestAnApprovalFromBeforeARestoreApprovesNothing(t *testing.T) {
	for name, leftOver := range map[string]int64{"it names the edit": 2, "it names a later pin": 3} {
		t.Run(name, func(t *testing.T) {
			f := newFixture()
			f.object.Spec.MaxMovesPerEdit, f.object.Spec.ApprovedGeneration = new(int32(1)), leftOver
			f.sync()
			pendingAfter := func(edit func(*rules.ShardRulesSpec)) *rules.PendingEdit {
				f.edit(edit)
				f.specs.update(f.object)
				var err error
				f.specs.review, err = reviewEdit(f.object, f.specs, func(_, _ *rules.Policy) inventory.Moves {
					return inventory.Moves{ByRules: inventory.Counts[inventory.Route]{{From: "a", To: "b"}: 5}}
				})
				if err != nil {
					t.Fatal(err)
				}
				return f.sync().status.PendingEdit
			}
			if pendingAfter(func(spec *rules.ShardRulesSpec) { spec.DefaultShard = "b" }) == nil {
				t.Fatal("the edit does not wait")
			}
			pending := pendingAfter(func(spec *rules.ShardRulesSpec) { spec.Pins = []rules.Pin{{Kind: "Widget", Name: "w", Shard: "a"}} })
			if pending == nil {
				t.Fatal("a pin has let the edit through")
			}
			if pendingAfter(func(spec *rules.ShardRulesSpec) { spec.ApprovedGeneration = pending.Generation }) != nil {
				t.Error("the edit cannot be approved as the status says")
			}
		})
	}
}
