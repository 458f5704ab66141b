package compatibility

import (
	"fmt"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// The traveller leads a large unit, whose assignments change their form once no proxy of its shard is the release's.
// At every stage of an upgrade and of its rollback a root joins the unit, and the unit moves.
func TestLargeUnitThroughAnUpgradeAndBack(t *testing.T) {
	forEachRelease(t, func(t *testing.T, released, current build) {
		in := install(t, released)
		in.EditRules(t, in.rules, func(spec *rules.ShardRulesSpec) {
			spec.Roots[0].References = []rules.Reference{{Path: "spec.primary", Kind: in.databases.Kind.Kind}}
		})
		size := int32(1)
		grow := func(by int) {
			for range by {
				replica := in.databases.New(in.traveller.GetNamespace(), fmt.Sprint("replica-", size))
				replica.Object["spec"] = map[string]any{"primary": in.traveller.GetName()}
				in.Create(t, replica)
				in.WaitReconciled(t, versions[stable], replica)
				size++
			}
		}
		stage := func(sized func() int32) {
			t.Helper()
			grow(1)
			in.expectSizeOn(t, sized(), size)
			in.moveThereAndBack(t)
		}
		everyRoot, leadAlone := func() int32 { return size }, func() int32 { return 1 }
		grow(18)

		in.expectExit(t, 0, current, "install")
		replace(t, in.controller, current)
		in.replaceProxy(t, canary, current)
		stage(everyRoot)
		in.replaceProxy(t, stable, current)
		stage(leadAlone)
		in.replaceProxy(t, stable, released)
		stage(everyRoot)
		in.replaceProxy(t, stable, current)
		in.expectSizeOn(t, 1, size)
		replace(t, in.controller, released)
		stage(everyRoot)
	})
}

// expectSizeOn waits until exactly count assignments carry the unit's size.
func (in *installation) expectSizeOn(t *testing.T, count, size int32) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d assignments have the size %d", count, size), func() error {
		var list rules.ShardAssignmentList
		if err := in.Client.List(t.Context(), &list, client.MatchingLabels{rules.RulesLabel: in.rules}); err != nil {
			return err
		}
		var got int32
		for _, assignment := range list.Items {
			if unit := assignment.Spec.Unit; unit != nil && max(unit.Size, -unit.Size) == size {
				got++
			}
		}
		if got != count {
			return fmt.Errorf("%d have", got)
		}
		return nil
	})
}
