package shardrules

import (
	"errors"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

var widget = rules.GroupKind{Group: "example.com", Kind: "Widget"}

// fixture is a ShardRules with the shards a and b, and the state around it.
type fixture struct {
	object *rules.ShardRules
	specs  compiledSpecs
	state  state
}

func newFixture() *fixture {
	return &fixture{
		object: &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: "widgets", Generation: 1}, Spec: rules.ShardRulesSpec{
			Shards: []rules.Shard{{Name: "a"}, {Name: "b"}}, DefaultShard: "a", Operator: rules.Operator{Roots: []rules.Root{{GroupKind: widget}}},
		}},
		state: state{listed: true, kinds: map[rules.GroupKind]inventory.KindStatus{widget: {Resource: &kinds.Resource{}}}},
	}
}

// sync stores the status and activates the rules. No unit is judged by them.
func (f *fixture) sync() *decision {
	f.specs.update(f.object)
	d := decide(f.object, f.specs, f.state)
	f.object.Status, f.specs.lastGood, f.state.units.Rules = d.status, d.rules.Policy, d.rules
	return d
}

func (f *fixture) acknowledge() {
	f.state.proxies.Acknowledged = f.object.Status.Configuration.Revision
}

func (f *fixture) edit(edit func(*rules.ShardRulesSpec)) {
	f.object = f.object.DeepCopy()
	f.object.Generation++
	edit(&f.object.Spec)
}

func (f *fixture) ready() *metav1.Condition {
	return meta.FindStatusCondition(f.object.Status.Conditions, rules.ConditionReady)
}

func inForce(t *testing.T) *fixture {
	f := newFixture()
	f.sync()
	f.acknowledge()
	f.state.units.Loaded, f.state.units.Judged = true, true
	if f.sync(); f.ready().Reason != reasonPlaced {
		t.Fatalf("Ready is %+v", f.ready())
	}
	return f
}

func TestANewDefaultShardFollowsOnlyOnceAllHaveDrainedAndUnitsAreJudged(t *testing.T) {
	f := inForce(t)
	f.edit(func(spec *rules.ShardRulesSpec) { spec.DefaultShard = "b" })
	for _, step := range []struct {
		what     string
		do       func()
		draining bool
		shard    string
	}{
		{"the edit", func() {}, true, "a"},
		{"judging the units", func() {}, true, "a"},
		{"the acknowledgement, with a unit to judge", func() { f.acknowledge(); f.state.units.Judged = false }, true, "a"},
		{"both", func() { f.state.units.Judged = true }, false, "b"},
	} {
		step.do()
		if got := f.sync().status.Configuration; got.Draining != step.draining || got.DefaultShard != step.shard {
			t.Fatalf("after %s the configuration is %+v", step.what, got)
		}
	}
}

func TestARemovedShardStaysWhileItMayHaveAUnit(t *testing.T) {
	f := inForce(t)
	f.edit(func(spec *rules.ShardRulesSpec) { spec.Shards = spec.Shards[:1] })
	hasB := func() bool { return slices.Contains(f.sync().status.Configuration.Shards, "b") }
	if !hasB() {
		t.Error("it has gone while a write to it may be under way")
	}
	if f.state.occupied = map[string]uint64{"b": 1}; !hasB() {
		t.Error("it has gone although it has an assignment")
	}
	if f.state.occupied = nil; hasB() {
		t.Error("it stays for good")
	}
}

func TestABadSpecFreezesTheLastGoodOne(t *testing.T) {
	gadget := rules.GroupKind{Group: "example.com", Kind: "Gadget"}
	for name, edit := range map[string]func(*rules.ShardRulesSpec){
		"an unknown shard":               func(spec *rules.ShardRulesSpec) { spec.DefaultShard = "c" },
		"a mistyped kind":                func(spec *rules.ShardRulesSpec) { spec.Roots[0].Kind = "Wigdet" },
		"a new kind that cannot be read": func(spec *rules.ShardRulesSpec) { spec.Roots = append(spec.Roots, rules.Root{GroupKind: gadget}) },
	} {
		f := inForce(t)
		good, revision := f.specs.lastGood, f.object.Status.Configuration.Revision
		f.state.kinds[gadget] = inventory.KindStatus{Err: errors.New("timeout")}
		f.edit(edit)
		if d := f.sync(); !d.rules.Frozen || d.rules.Policy != good || d.status.Configuration.Revision != revision || f.ready().Reason != reasonInvalid {
			t.Errorf("%s: the rules are %+v, and Ready is %+v", name, d.rules, f.ready())
		}
	}
}

func TestNothingComesIntoForceBeforeTheWatchesHaveListed(t *testing.T) {
	f := newFixture()
	f.state.listed, f.state.failure = false, errors.New("timeout")
	if d := f.sync(); d.rules.Policy != nil || d.status.Configuration != nil || f.ready().Reason != reasonRequestFailing {
		t.Errorf("the rules are %+v, and Ready is %+v", d.rules, f.ready())
	}
}

// Each step adds something that needs attention more than all before it.
func TestReadyNamesWhatMostNeedsAttention(t *testing.T) {
	f := inForce(t)
	s := &f.state
	proxy := &proxies.Proxy{Lease: &coordinationv1.Lease{}, Shard: "a", Report: proxylease.Report{Watches: []proxylease.Watch{{GroupKind: widget}}}}
	s.units.Units, s.proxies.Live = inventory.Counts[string]{"a": 1}, map[string]proxies.Shard{"a": {Proxies: []*proxies.Proxy{proxy}}}
	some := inventory.Sample{Count: 3, Example: &inventory.Record{}}
	for _, step := range []struct {
		do              func()
		reason, message string
	}{
		{func() {}, reasonPlaced, ""},
		{func() { s.occupied = map[string]uint64{"a": 5} }, reasonOpening, "proxies of a"},
		{func() { proxy.Report.Watches = nil }, reasonNoClient, "shard a has 1 unit"},
		{func() { s.proxies.Live = nil }, reasonNoProxy, "shard a has 1 unit"},
		{func() { s.units.Unseen = some }, reasonUnwatched, "and 2 other units"},
		{func() { s.units.Moving = inventory.Counts[string]{"a": 2} }, reasonMoving, "2 units"},
		{func() { s.units.Waiting = some }, reasonWaiting, "cannot move"},
		{func() { s.units.Undecided = some }, reasonUndecided, "cannot judge"},
		{func() { s.units.Failing = some }, reasonRequestFailing, "cannot assign"},
		{func() { f.object.DeletionTimestamp = new(metav1.Now()) }, reasonDeleting, "stop the operators"},
		{func() { f.object.Spec.Pods = make([]rules.OperatorPods, 1) }, reasonDeleting, "shardgate remove widgets"},
		{func() { proxy.Outdated, s.proxies.All = true, proxies.ByLease{"p": proxy} }, reasonRestored, "restart its Pod"},
		{func() { s.failure = errors.New("timeout") }, reasonRequestFailing, "timeout"},
	} {
		step.do()
		f.sync()
		if got := f.ready(); got.Reason != step.reason || !strings.Contains(got.Message, step.message) || (got.Status == metav1.ConditionTrue) != (step.reason == reasonPlaced) {
			t.Errorf("got %+v, want %s with %q", got, step.reason, step.message)
		}
	}
}

func TestAReportThatHasYetToBeCheckedNeitherBringsReadyNorEndsIt(t *testing.T) {
	f := inForce(t)
	proxy := &proxies.Proxy{Lease: &coordinationv1.Lease{}, Shard: "a", Report: proxylease.Report{Watches: []proxylease.Watch{{GroupKind: widget}}}}
	f.state.units.Units, f.state.proxies.Live = inventory.Counts[string]{"a": 1}, map[string]proxies.Shard{"a": {Proxies: []*proxies.Proxy{proxy}}}
	for _, step := range []struct {
		what   string
		do     func()
		reason string
	}{
		{"the report is trusted", func() {}, reasonPlaced},
		{"the proxy is ahead of the controller", func() { proxy.Report.Reached = 5 }, reasonPlaced},
		{"it has shut its fences", func() { proxy.Report.Opening.All = true }, reasonOpening},
		{"it says that they are open again", func() { proxy.Report.Opening.All = false }, reasonOpening},
		{"the report is trusted again", func() { proxy.Report.Reached = 0 }, reasonPlaced},
	} {
		step.do()
		if f.sync(); f.ready().Reason != step.reason {
			t.Errorf("%s: got %+v, want %s", step.what, f.ready(), step.reason)
		}
	}
}

// The syncer has neither a cluster nor an inventory, so it must answer from the spec alone.
func TestShardRulesThatInjectPodsAreInUse(t *testing.T) {
	s := &syncer{object: &rules.ShardRules{Spec: rules.ShardRulesSpec{Pods: make([]rules.OperatorPods, 1)}}}
	if s.unused(t.Context()) {
		t.Error("its assignments would be removed, although the next Pod gets a proxy")
	}
}
