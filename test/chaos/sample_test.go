package chaos

import (
	"fmt"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/test/harness"
)

// sample is the sample operator of test/operator, as a process behind a proxy of its own. It decides
// from its cache: it deletes the password of a Database that it cannot see, and replaces one that it
// cannot see. It has one decision about a Database under way at a time.
type sample struct{ *harness.Program }

// What the sample operator logs for those two decisions.
const (
	decidesToDelete = "deleting the password of a Database that is gone"
	decidesToMake   = "making a password for a Database that has none"
)

// stallOf lets a decision that was made while the fence was shut arrive when it is open. The rollouts' target
// is that slow only when it is stopped, because a rollout waits a minute for each unit whose Secret the guard has saved.
func (r *run) stallOf(shard string) time.Duration {
	if shard == r.rolloutTarget() {
		return settle / 4
	}
	return settle + time.Second
}

// secretLags say how late each shard's sample operator reads its Secrets: within settle, or after it.
var secretLags = []time.Duration{settle / 2, settle + settle/4, settle / 8}

func (w *world) addSample(t *testing.T, shard string, secretLag, stall time.Duration) *sample {
	t.Helper()
	proxy := w.launchSidecar(t, shard, newRelay(t, w.cluster.Config)).proxy
	proxy.WaitReady(t)
	// With no election it outlives a partition. With so many workers no Database waits for another's stall.
	return &sample{harness.Databases{Kind: w.kinds[databases]}.StartOperator(t, proxy.Kubeconfig, shard,
		"--lease=", "--workers=256", "--overwrite", "--stall="+stall.String(), "--secret-lag="+secretLag.String())}
}

// awaitReconciled waits until each unit has been reconciled by the sample operator of its shard, which
// has then acted on all its earlier decisions about that unit.
func (r *run) awaitReconciled(t *testing.T) {
	t.Helper()
	for _, u := range r.allUnits() {
		// A change makes the operator try at once, however many refusals have lengthened its back-off.
		r.cluster.Patch(t, r.object(u.lead(), key{}), `{"spec":{"replicas":2}}`)
	}
	for _, u := range r.allUnits() {
		if shard := r.routing.target(u); shard != "" {
			database := r.object(u.lead(), key{})
			r.cluster.WaitReconciled(t, shard, database)
		}
	}
}

// awaitHealthy waits until every Database has a status from its shard. A rollout passes over one that has none.
func (r *run) awaitHealthy(t *testing.T) {
	t.Helper()
	for _, u := range r.allUnits() {
		harness.Eventually(t, u.lead().String()+" has been reconciled", func() error {
			if root, _ := r.record.object(u.lead()); root.reconciledBy != r.routing.target(u) {
				return fmt.Errorf("its status is from %q", root.reconciledBy)
			}
			return nil
		})
	}
}
