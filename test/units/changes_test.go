package units_test

import (
	"fmt"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestRootsAndLinksAreAddedAndRemovedLive(t *testing.T) {
	f := newFleet(t)
	widgets, gadgets := f.NewKind(t, "Widget"), f.NewKind(t, "Gadget")
	f.start(harness.NewRules(widgets.Root()))
	widget, gadget := f.create(widgets.New(f.early, "a"), ""), f.create(gadgets.New(f.early, "a"), "")
	ofWidget, ofGadget := f.secret(f.early, "of-widget", "", widget), f.secret(f.early, "of-gadget", "", gadget)
	labelled := f.secret(f.early, "labelled", "example.com/widget: a")
	f.has(canary, widget, ofWidget)
	f.expect(writable, writable, gadget, ofGadget, labelled)
	owner, other := f.inform(canary, secrets, f.early), f.inform(stable, secrets, f.early)
	ownersGadgets := f.inform(canary, gadgets.GVR(), "")
	f.inform(canary, widgets.GVR(), "")
	other.holds("labelled", "of-gadget")

	f.edit(func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].ChildLabels = []rules.ChildLabel{{Name: "example.com/widget"}}
		spec.Roots = append(spec.Roots, gadgets.Root())
	})
	f.has(canary, widget, ofWidget, gadget, ofGadget, labelled)
	other.holds()

	f.edit(func(spec *rules.ShardRulesSpec) { spec.Roots = []rules.Root{widgets.Root()} })
	f.expect(writable, writable, gadget, ofGadget, labelled)
	f.has(canary, widget, ofWidget)
	other.holds("labelled", "of-gadget")

	owner.holds("labelled", "of-gadget", "of-widget")
	for _, name := range []string{"labelled", "of-gadget", "of-widget"} {
		owner.neverLost(name)
	}
	ownersGadgets.holds("a")
	ownersGadgets.neverLost("a")
}

func TestTheDefaultChangesAndAShardIsRemoved(t *testing.T) {
	f := newFleet(t)
	widgets := f.NewKind(t, "Widget")
	f.start(harness.NewRules(widgets.Root()))
	first := f.create(widgets.New(f.late, "first"), "")
	orphan := f.secret(f.late, "orphan", widgets.ChildLabel()+": absent")
	f.has(stable, first)
	f.expect(writable, readOnly, orphan)

	f.edit(func(spec *rules.ShardRulesSpec) { spec.DefaultShard = canary })
	f.has(canary, first)
	f.expect(readOnly, writable, orphan)

	// The removed shard's proxy must stay in service for long enough to let go.
	f.edit(func(spec *rules.ShardRulesSpec) {
		spec.Shards, spec.DefaultShard, spec.Rules = spec.Shards[:1], stable, nil
	})
	f.WaitRules(t, f.name, "has dropped the shard", func(status rules.ShardRulesStatus) bool {
		return slices.Equal(status.Configuration.Shards, []string{stable})
	})
	f.has(stable, first, f.create(widgets.New(f.early, "second"), ""))
}

func TestShardsKeepTheirUnitsWhenTheRulesAreInvalidOrDeleted(t *testing.T) {
	f := newFleet(t)
	widgets := f.NewKind(t, "Widget")
	shardRules := harness.NewRules(widgets.Root())
	f.start(shardRules)
	again := &rules.ShardRules{Spec: shardRules.Spec}
	again.Name = f.name
	early, late := f.create(widgets.New(f.early, "a"), ""), f.create(widgets.New(f.late, "a"), "")
	f.has(canary, early)
	f.has(stable, late)

	f.EditRules(t, f.name, func(spec *rules.ShardRulesSpec) { spec.Rules, spec.Roots[0].Healthy = nil, "self.status ==" })
	f.waitNotReady("does not compile")
	restarted := f.proxies[canary][0]
	restarted.Stop(t)
	restarted.Start(t)
	restarted.WaitReady(t)
	f.has(canary, early, f.create(widgets.New(f.early, "new"), ""))

	harness.Check(t, f.Client.Delete(t.Context(), shardRules))
	f.waitNotReady("deletion waits for 2 proxies")
	f.keeps(canary, early)
	f.Patch(t, shardRules, `{"metadata":{"finalizers":null}}`)
	f.keeps(canary, early)
	f.keeps(stable, late)

	f.Create(t, again)
	f.WaitReady(t, f.name)
	f.has(canary, early)
	if got := f.assigned(early, canary); got.Grant != 1 {
		t.Errorf("the unit has been away: %+v", got)
	}

	harness.Check(t, f.Client.Delete(t.Context(), again))
	for _, proxies := range f.proxies {
		proxies[0].Stop(t)
	}
	harness.Eventually(t, "the rules are gone", func() error {
		if err := f.Client.Get(t.Context(), client.ObjectKeyFromObject(again), again); !apierrors.IsNotFound(err) {
			return fmt.Errorf("a get gives %w", err)
		}
		return nil
	})
}
