package chaos

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	settle          = 2 * time.Second
	proxiesPerShard = 2
	namespaces      = 9
	// After a storm a new leader waits out the dead proxies from the beginning.
	recoveryLimit = 2 * harness.Timeout
)

// scale is the size of a run.
type scale struct {
	shards []string
	units  int
	// One unit in largeEvery is large, and has this number of spokes.
	largeEvery, spokes int
	// A deck has all the quick faults. Each round deals some, and flips the rules.
	faultsPerRound int
	// rollouts says how each of the run's rollouts ends.
	rollouts    []rules.RolloutPhase
	writeEvery  time.Duration // for each operator
	leaderLease time.Duration // the controllers'
}

var (
	short = scale{
		shards: []string{harness.Stable, harness.Canary}, units: 24, largeEvery: 15, spokes: 18, faultsPerRound: 11,
		rollouts:   []rules.RolloutPhase{rules.PhaseAborted},
		writeEvery: 100 * time.Millisecond, leaderLease: 6 * time.Second,
	}
	long = scale{
		shards: []string{harness.Stable, harness.Canary, "next"}, units: 200, largeEvery: 60, spokes: 100, faultsPerRound: 3,
		rollouts:   []rules.RolloutPhase{rules.PhaseAborted, rules.PhaseCompleted},
		writeEvery: 200 * time.Millisecond, leaderLease: 15 * time.Second,
	}
)

// run is TestChaos's world, and the schedule of its faults. Only the test's goroutine uses it.
type run struct {
	*world
	random      *rand.Rand
	controllers *controllers
	samples     []*sample
	routing     routing
	movable     []*unit
	drifters    []key
	guests      []key
	healing     sync.WaitGroup
	struck      map[string]int
	// vault is the namespace of the volume claims that purges delete. claims has this round's.
	vault  string
	claims []string
	// claimsLost says how many were deleted in each round that had a purge.
	claimsLost []int
}

func TestChaos(t *testing.T) {
	t.Parallel()
	size := short
	if *moves > 0 {
		size = long
	}
	r := newRun(t, size)
	defer r.summarize(t, time.Now())
	defer r.judge(t)
	defer r.healing.Wait()

	var stops []func()
	for i, o := range r.operators {
		stops = append(stops, o.keepWriting(t, size.writeEvery, rand.New(rand.NewPCG(*seed, uint64(i+1)))))
	}
	for _, end := range size.rollouts {
		r.rollOut(t, end)
	}
	for cycles := 0; cycles == 0 || r.record.moved() < *moves; cycles++ {
		for _, hand := range append(r.deal(size.faultsPerRound), storm) {
			// The first cycle runs to its end, so that every fault occurs.
			if cycles == 0 || r.record.moved() < *moves {
				r.round(t, hand)
			}
		}
	}
	r.round(t, []fault{ruleFlip})
	r.awaitTargets(t, 0)
	for _, stop := range stops {
		stop()
	}

	r.awaitOpenFences(t)
	r.awaitReconciled(t)
	r.awaitRecord(t)
	r.awaitViews(t)
}

func newRun(t *testing.T, size scale) *run {
	t.Helper()
	c := harness.NewCluster(t, controlplane.Options{})
	r := &run{
		world: newWorld(t, c), random: rand.New(rand.NewPCG(*seed, 0)), controllers: startControllers(t, c, size.leaderLease), struck: map[string]int{},
		routing: routing{shards: size.shards, byLane: map[string]string{}, reserved: map[string]bool{}, pins: map[*unit]string{}},
	}
	r.populate(t, size)
	r.routing = r.routing.allTo(r.rolloutSource())
	r.createRules(t, settle, size.shards, r.routing.rules()...)
	r.limitDeletes(t)
	for i, shard := range size.shards {
		r.samples = append(r.samples, r.addSample(t, shard, secretLags[i], r.stallOf(shard)))
		for range proxiesPerShard {
			r.addOperator(t, shard)
		}
	}
	c.WaitReady(t, r.name)
	return r
}

func (r *run) populate(t *testing.T, size scale) {
	t.Helper()
	var names []string
	for i := range namespaces {
		names = append(names, r.addNamespace(t, fmt.Sprint(i)))
	}
	for i := range size.units {
		u := &unit{namespace: names[i%len(names)], name: fmt.Sprint("u", i), lane: lanes[i%len(lanes)], paired: i%5 == 0, indirect: i%7 == 1}
		if i%size.largeEvery == 0 {
			u.paired, u.spokes = true, size.spokes
		}
		r.addPassword(t, r.addUnit(t, u))
		r.movable = append(r.movable, u)
		if i < namespaces {
			drifter := key{configMaps, u.namespace, "drifter"}
			r.cluster.Create(t, r.labelled(drifter, u.lead()))
			r.drifters = append(r.drifters, drifter)
		}
	}
	// A unit that other shards must never see, and two objects that all of them must.
	home := r.addNamespace(t, "home")
	r.addPassword(t, r.addUnit(t, &unit{namespace: home, name: "anchor", paired: true}))
	r.cluster.Create(t, r.object(key{secrets, home, "shared"}, key{}), r.labelled(key{configMaps, home, "orphan"}, key{databases, home, "absent"}))
}

// deal shuffles the quick faults into hands, each with a flip of the rules.
func (r *run) deal(perRound int) (hands [][]fault) {
	deck := slices.Clone(quickFaults)
	r.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	for hand := range slices.Chunk(deck, perRound) {
		hands = append(hands, slices.Insert(hand, r.random.IntN(len(hand)+1), ruleFlip))
	}
	return hands
}

// round injects faults, and checks that units and views get where they should be. Writers do not pause for it.
func (r *run) round(t *testing.T, faults []fault) {
	t.Helper()
	began := time.Now()
	var names []string
	for _, f := range faults {
		f.strike(r, t)
		r.struck[f.name]++
		names = append(names, f.name)
		pause.For(t.Context(), r.upTo(500*time.Millisecond))
	}
	r.healing.Wait()
	// A write whose answer was lost in a fault holds its unit for 45 s. The others need not wait.
	r.awaitTargets(t, writesInFlight+len(r.movable)/20)
	r.awaitViews(t)
	r.checkBreaker(t)
	pause.For(t.Context(), settle+r.upTo(settle)) // for writes on both sides of the fences' opening
	t.Logf("%s +%.0fs, %d moves so far: %s", began.Format(time.TimeOnly), time.Since(began).Seconds(), r.record.moved(), strings.Join(names, ", "))
}

// awaitTargets checks guarantee 2: all units but a few stragglers come to rest where the rules put them.
func (r *run) awaitTargets(t *testing.T, stragglers int) {
	t.Helper()
	units := r.allUnits()
	harness.EventuallyWithin(t, recoveryLimit, "guarantee 2 holds", func() error {
		return r.record.inspect(func(s state) error {
			astray := 0
			for _, u := range units {
				if err := s.isIn(u, r.routing.target(u)); err != nil {
					if astray++; astray > stragglers {
						return err
					}
				}
			}
			return nil
		})
	})
}

// awaitOpenFences checks that writes are accepted again, because refusing them forever would pass the other checks.
func (r *run) awaitOpenFences(t *testing.T) {
	t.Helper()
	for _, u := range r.allUnits() {
		for _, o := range r.operatorsOf(r.routing.target(u)) {
			o.awaitWrite(t, u.secret())
		}
	}
}

func (r *run) operatorsOf(shard string) []*operator {
	return slices.DeleteFunc(slices.Clone(r.operators), func(o *operator) bool { return o.shard != shard })
}

func (r *run) upTo(limit time.Duration) time.Duration {
	return time.Duration(r.random.Int64N(int64(limit)))
}

func (r *run) heal(after time.Duration, mend func()) {
	r.healing.Go(func() {
		time.Sleep(after)
		mend()
	})
}

func (r *run) summarize(t *testing.T, began time.Time) {
	t.Helper()
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(r.struck)) {
		faults = append(faults, fmt.Sprintf("%s %d", name, r.struck[name]))
	}
	outcomes, lists := map[outcome]int{}, 0
	for _, o := range r.operators {
		o.mu.Lock()
		for _, a := range o.attempts {
			outcomes[a.outcome]++
		}
		lists += o.lists - len(watched)
		o.mu.Unlock()
	}
	v := r.verdict
	var deletes, replaces int
	for _, s := range r.samples {
		log := s.FullLog()
		deletes, replaces = deletes+strings.Count(log, decidesToDelete), replaces+strings.Count(log, decidesToMake)
	}
	if deletes == 0 {
		t.Error("no sample operator ever decided to delete a password, so none was at risk")
	}
	if !slices.ContainsFunc(r.claimsLost, func(lost int) bool { return lost > 0 }) {
		t.Error("no volume claim was ever deleted, so the breaker's count was not put to the test")
	}
	t.Logf("volume claims: limit=%d lost-by-round=%v", maxDeletes, r.claimsLost)
	t.Logf("faults: %s", strings.Join(faults, ", "))
	t.Logf("Secrets: moved=%d decisions-to-delete=%d decisions-to-make-or-replace=%d lost=%d", v.secretsMoved, deletes, replaces, v.secretsLost)
	t.Logf("seed=%d duration=%s units=%d proxies=%d moves=%d committed=%d (while draining %d, view checked %d, while a watch was overdue %d) refused=%d unanswered=%d relists=%d longest-drain=%s violations=%d",
		*seed, time.Since(began).Round(time.Second), len(r.allUnits()), len(r.sidecars), r.record.moved(), v.committed, v.whileDraining, v.afterArrival, v.whileOverdue,
		outcomes[refused], outcomes[unknown], lists, v.longestDrain.Round(time.Second), len(v.violations))
}
