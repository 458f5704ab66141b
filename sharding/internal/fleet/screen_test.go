package fleet

import (
	"fmt"
	"math/rand/v2"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/roster"
)

// crank drives a fleet by hand. Every write succeeds, and every drain is acknowledged at once.
type crank struct {
	*fleet
	t       *testing.T
	version int
	sizes   []int
}

func newCrank(t *testing.T, roots int) *crank {
	c := &crank{fleet: idleFleet(t), t: t, sizes: make([]int, roots)}
	c.kinds[widget] = &kind{GroupKind: widget, roots: map[rules.RootReference]stored{}, loaded: true}
	c.namespaces["ns"] = map[string]string{}
	alive := roster.Shard{Proxies: []*roster.Proxy{{Report: proxylease.Report{Operator: &proxylease.Operator{Watching: []proxylease.Watch{{GroupKind: widget}}}}}}}
	c.live = map[string]roster.Shard{"a": alive, "b": alive}
	c.enforce(c.routing("a"), nil)
	for i := range roots {
		c.resize(i, 0)
	}
	c.finishAll(func() {})
	return c
}

func (c *crank) routing(defaultShard string, list ...rules.Rule) force {
	policy, err := (&rules.ShardRulesSpec{
		Shards: []rules.Shard{{Name: "a"}, {Name: "b"}}, DefaultShard: defaultShard, Rules: list,
		Operator: rules.Operator{Roots: []rules.Root{{GroupKind: widget}}},
	}).Compile()
	if err != nil {
		c.t.Fatal(err)
	}
	return force{policy: policy, published: policy.Configuration()}
}

func (c *crank) content(i int) *rules.Content {
	return &rules.Content{JSON: fmt.Appendf(nil, `{"metadata":{"namespace":"ns","name":%q},"spec":{"size":%d}}`, widgetNumber(i).Name, c.sizes[i])}
}

func (c *crank) resize(i, size int) {
	c.version++
	c.sizes[i] = size
	c.store(c.kinds[widget], stored{widgetNumber(i), fmt.Sprint(c.version), c.content(i)}, urgent)
}

func (c *crank) complete(j *job) {
	if j == nil {
		return
	}
	for _, w := range j.writes {
		c.version++
		c.ledger.wrote(&rules.ShardAssignment{ObjectMeta: metav1.ObjectMeta{ResourceVersion: fmt.Sprint(c.version)}, Spec: *w.after})
	}
	c.finish(j, nil)
	c.ledger.listings++
	c.release(nil, c.ledger.listings, "")
}

// checkNotEarly fails if the rules count as applied while a record still says something else.
func (c *crank) checkNotEarly() {
	c.t.Helper()
	for i := range c.sizes {
		want, err := c.force.policy.Decide(rules.Facts{Lead: widgetNumber(i), Content: c.content(i)})
		if !c.judging() && (err != nil || !c.tally.ofRoot[widgetNumber(i)].RuledAs(want)) {
			c.t.Fatalf("the rules count as applied, and root %d is not judged as %+v (%v)", i, want, err)
		}
	}
}

// finishAll calls check after each job. It returns the roots that had a job.
func (c *crank) finishAll(check func()) rootSet {
	worked := rootSet{}
	for len(c.dirty) > 0 {
		ref := c.dirty.UnsortedList()[0]
		worked.Insert(ref)
		c.complete(c.begin(ref))
		check()
	}
	return worked
}

func TestAnEditIsWorkOnlyForTheUnitsThatItAffects(t *testing.T) {
	c := newCrank(t, 50)
	next := c.routing("a", rules.Rule{Name: "one", Shard: "b", Match: rules.Match{Names: []string{"w7"}}})
	c.enforce(next, c.screen(next))
	if !c.judging() {
		t.Error("the edit counts as applied before its unit has been judged")
	}
	if worked := c.finishAll(c.checkNotEarly); !worked.Equal(rootSet{widgetNumber(7): {}}) || c.judging() {
		t.Errorf("jobs for %v, and still judging: %v", worked.UnsortedList(), c.judging())
	}
}

func TestAnEditOfMoreThanTheRoutingLetsNoUnitOff(t *testing.T) {
	c := newCrank(t, 3)
	spec := c.force.policy.Spec.DeepCopy()
	spec.Shards = spec.Shards[:1]
	policy, err := spec.Compile()
	if err != nil {
		t.Fatal(err)
	}
	if unaffected := c.screen(force{policy: policy, published: policy.Configuration()}); len(unaffected) > 0 {
		t.Errorf("%d units were let off, though a rollout may have taken them to the removed shard", len(unaffected))
	}
}

// Roots change, and workers begin and end, at each moment at which steer does not hold the lock.
func TestScreeningMissesNoUnit(t *testing.T) {
	const roots, sizes = 12, 4
	random, c := rand.New(rand.NewPCG(testenv.Seed(t), 0)), newCrank(t, roots)
	shard := func() string { return []string{"a", "b"}[random.IntN(2)] }
	var unfinished *job
	meddle := func() {
		for range random.IntN(4) {
			i := random.IntN(roots)
			c.resize(i, random.IntN(sizes))
			if random.IntN(3) > 0 {
				c.complete(unfinished)
				unfinished = c.begin(widgetNumber(i))
			}
		}
	}
	for edit := range 300 {
		var list []rules.Rule
		for n := range random.IntN(3) {
			rule := rules.Rule{Name: fmt.Sprint("r", n), Match: rules.Match{Expression: fmt.Sprint("self.spec.size == ", random.IntN(sizes))}}
			if rule.Hold = random.IntN(4) == 0; !rule.Hold {
				rule.Shard = shard()
			}
			list = append(list, rule)
		}
		next := c.routing(shard(), list...)
		meddle()
		unaffected := c.screen(next)
		meddle()
		c.enforce(next, unaffected)
		c.checkNotEarly()
		c.complete(unfinished)
		unfinished = nil
		c.checkNotEarly()
		c.finishAll(c.checkNotEarly)

		for i := range roots {
			want, err := next.policy.Decide(rules.Facts{Lead: widgetNumber(i), Content: c.content(i)})
			if got := c.ledger.get(widgetNumber(i)).Spec; err != nil || got.Shard != want.Shard || got.Reason != want.Reason || got.Draining || c.judging() {
				t.Fatalf("after edit %d, root %d has %+v, want %+v (%v)", edit, i, got, want, err)
			}
		}
	}
}
