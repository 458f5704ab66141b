package chaos

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
)

// fault starts a failure and returns. A failure that lasts ends by itself, so that faults overlap.
type fault struct {
	name   string
	strike func(*run, *testing.T)
}

var ruleFlip = fault{"rule flip", (*run).flip}

// quickFaults are over within seconds.
var quickFaults = []fault{
	{"flip and straight back", (*run).flipAndBack},
	{"units pinned", (*run).repin},
	{"volume claims purged", (*run).purge},
	{"root labels changed", (*run).relabelRoots},
	{"namespace label changed", (*run).relabelNamespace},
	{"children relinked", (*run).relinkChildren},
	{"roots re-created", (*run).recreateRoots},
	{"roots join and leave large units", (*run).changeGuests},
	{"new namespace", (*run).addTenant},
	{"controller killed", (*run).killController},
	{"controller paused and deposed", (*run).deposeController},
	{"proxy paused", (*run).pauseProxy},
	{"upstream delayed", (*run).delayUpstream},
	{"upstream cut", (*run).cutUpstream},
	{"client delayed", (*run).delayClient},
	{"client cut", (*run).cutClient},
	{"client cut", (*run).cutClient},
	{"one watch lagging", (*run).lagWatch},
	{"one watch lagging", (*run).lagWatch},
	{"assignments lagging", (*run).lagAssignments},
	{"operator stopped", (*run).stopOperator},
	{"operator stopped between a loss and the return", (*run).stopOperatorAmidReturn},
}

// storm has the faults that make handovers wait out a proxy. They come together, and so share that wait.
var storm = []fault{
	{"roots join and leave large units", (*run).changeGuests},
	{"volume claims purged", (*run).purge},
	{"proxy killed mid-handover", (*run).killProxyMidHandover},
	{"proxy killed", (*run).killProxy},
	{"proxy partitioned past its Lease", (*run).partitionProxy},
	{"API server restarted", (*run).restartAPIServer},
}

func (r *run) flip(t *testing.T) { r.setRouting(t, r.routing.flipped(r.random)) }

func (r *run) setRouting(t *testing.T, next routing) {
	r.routing = next
	r.route(t, next.rules()...)
}

func (r *run) flipAndBack(t *testing.T) {
	before := r.routing
	r.flip(t)
	pause.For(t.Context(), r.upTo(1500*time.Millisecond))
	r.setRouting(t, before)
}

func (r *run) relabelRoots(t *testing.T) {
	for range 4 {
		u := pick(r.random, r.movable)
		u.lane = pick(r.random, lanes)
		r.cluster.Patch(t, r.object(u.lead(), key{}), fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, laneLabel, u.lane))
	}
}

func (r *run) relabelNamespace(t *testing.T) {
	name := r.movable[0].namespace
	r.routing.reserved[name] = !r.routing.reserved[name]
	r.cluster.Patch(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}},
		fmt.Sprintf(`{"metadata":{"labels":{%q:"%t"}}}`, reservedLabel, r.routing.reserved[name]))
}

// relinkChildren moves the children that no operator writes: a patch that races with a relink is not guaranteed.
func (r *run) relinkChildren(t *testing.T) {
	for _, child := range r.drifters {
		neighbours := slices.DeleteFunc(slices.Clone(r.movable), func(u *unit) bool { return u.namespace != child.namespace })
		r.relink(t, child, pick(r.random, neighbours).lead())
	}
}

// recreateRoots keeps to a quarter of the units, so that the others can be judged as wholes to the end.
func (r *run) recreateRoots(t *testing.T) {
	for _, gap := range []time.Duration{0, r.upTo(200 * time.Millisecond), r.upTo(1500 * time.Millisecond)} {
		u := pick(r.random, r.movable[:len(r.movable)/4])
		root := pick(r.random, u.roots())
		harness.Check(t, r.cluster.Client.Delete(t.Context(), r.object(root, key{})))
		pause.For(t.Context(), gap)
		if root == u.lead() {
			u.lane = pick(r.random, lanes)
		}
		r.createRoot(t, u, root)
	}
}

func (r *run) addTenant(t *testing.T) {
	namespace := r.addNamespace(t, fmt.Sprint("new", len(r.movable)))
	r.movable = append(r.movable, r.addUnit(t, &unit{namespace: namespace, name: "tenant", lane: pick(r.random, lanes)}))
}

// midHandover flips the rules, and returns a proxy that a drain is waiting for. Its acknowledgement is held up.
func (r *run) midHandover(t *testing.T) (*operator, *gate) {
	t.Helper()
	next := r.routing.flipped(r.random)
	units, dice := r.allUnits(), r.random.Int()
	var leaving *unit
	var shard string
	harness.Eventually(t, "a unit at rest is about to move", func() error {
		return r.record.inspect(func(s state) error {
			for _, leaving = range units {
				if shard = r.routing.target(leaving); shard != "" && shard != next.target(leaving) && s.isIn(leaving, shard) == nil {
					return nil
				}
			}
			return errors.New("none is")
		})
	})
	candidates := r.operatorsOf(shard)
	o := candidates[dice%len(candidates)]
	acknowledgement := o.upstream.hold(t.Context(), writesTo("leases"))
	r.setRouting(t, next)
	// The proxy must not fall silent for long: a shard with no live proxy is given nothing.
	defer time.AfterFunc(proxylease.FenceAfter/2, acknowledgement.release).Stop()
	r.awaitDrain(t, leaving, shard)
	return o, acknowledgement
}

// amidGrants returns the leader at a moment when it has drains to end.
func (r *run) amidGrants(t *testing.T) *harness.Server {
	leader := r.controllers.leader(t, nil)
	_, acknowledgement := r.midHandover(t)
	acknowledgement.release()
	pause.For(t.Context(), r.upTo(150*time.Millisecond))
	return leader
}

func (r *run) killController(t *testing.T) { r.controllers.kill(r.amidGrants(t)) }

// deposeController wakes the leader when its successor has begun to follow other rules.
func (r *run) deposeController(t *testing.T) {
	leader := r.amidGrants(t)
	leader.Pause()
	defer leader.Resume()
	r.flip(t)
	r.controllers.leader(t, leader)
	pause.For(t.Context(), r.upTo(time.Second))
}

// longestPause leaves a second of the pause that guarantee 1 allows for the machine's own.
const longestPause = proxylease.WaitOut - proxylease.FenceAfter - proxylease.WriteTimeout - time.Second

// longestStop outlasts settle and a proxy's wait for a receipt, but not the guard.
const longestStop = 12 * time.Second

func (r *run) stopOperator(*testing.T) { r.stop(pick(r.random, r.samples), r.upTo(longestStop)) }

// stopOperatorAmidReturn stops an operator that has taken a loss for a deletion, and gives it the units back.
func (r *run) stopOperatorAmidReturn(t *testing.T) {
	before := r.routing
	r.flip(t)
	pause.For(t.Context(), time.Second+r.upTo(time.Second))
	r.stop(pick(r.random, r.samples), longestStop/2+r.upTo(longestStop/2))
	r.setRouting(t, before)
}

func (r *run) stop(s *sample, period time.Duration) {
	s.Pause()
	r.heal(period, s.Resume)
}

func (r *run) pauseProxy(*testing.T) {
	proxy := pick(r.random, r.sidecars).proxy
	proxy.Pause()
	r.heal(r.upTo(longestPause), proxy.Resume)
}

func (r *run) delayUpstream(*testing.T) {
	r.delay(&pick(r.random, r.sidecars).upstream.link, 1500*time.Millisecond)
}

// delayClient stays well within settle, which is all that covers the way from the proxy to the operator.
func (r *run) delayClient(*testing.T) { r.delay(&pick(r.random, r.operators).network, settle/8) }

func (r *run) delay(l *link, latency time.Duration) {
	l.latency.Store(int64(latency))
	r.heal(2*time.Second+r.upTo(3*time.Second), func() { l.latency.Store(0) })
}

func (r *run) cutUpstream(*testing.T) { pick(r.random, r.sidecars).upstream.sever() }

// cutClient loses the last events before the cut, and refuses connections for a while.
func (r *run) cutClient(t *testing.T) {
	network := &pick(r.random, r.operators).network
	stalled := network.stall(t.Context(), everything)
	defer stalled.release()
	pause.For(t.Context(), r.upTo(settle/8))
	network.down.Store(true)
	network.cut(everything)
	r.heal(r.upTo(3*time.Second), func() { network.down.Store(false) })
}

func (r *run) lagWatch(t *testing.T)       { r.lag(t, longWatchesOf(pick(r.random, watched))) }
func (r *run) lagAssignments(t *testing.T) { r.lag(t, watchesOf(assignments)) }

func (r *run) lag(t *testing.T, watches traffic) {
	stalled := pick(r.random, r.sidecars).upstream.lag(t.Context(), watches)
	r.heal(settle+r.upTo(4*time.Second), stalled.release)
}

func (r *run) killProxyMidHandover(t *testing.T) {
	o, acknowledgement := r.midHandover(t)
	o.proxy.Kill()
	acknowledgement.release()
	o.proxy.Start(t)
	o.proxy.WaitReady(t)
}

func (r *run) killProxy(t *testing.T) {
	proxy := pick(r.random, r.sidecars).proxy
	proxy.Kill()
	proxy.Start(t)
	proxy.WaitReady(t)
}

func (r *run) partitionProxy(*testing.T) {
	upstream := pick(r.random, r.sidecars).upstream
	upstream.down.Store(true)
	upstream.sever()
	r.heal(proxylease.FenceAfter+r.upTo(5*time.Second), func() { upstream.down.Store(false) })
}

func (r *run) restartAPIServer(t *testing.T) {
	r.flipAndBack(t)
	pause.For(t.Context(), r.upTo(500*time.Millisecond))
	harness.Check(t, r.cluster.RestartAPIServer(t.Context()))
}
