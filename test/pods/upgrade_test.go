package pods_test

import (
	"errors"
	"os/exec"
	"testing"
)

// The same two upgrades with Helm are in TestTutorial.

func TestTwoWorkloadsUnderGitOps(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "gitops", shape{twoWorkloads: true})
	upgradeThenCancelTheNext(t, o, startGitOps(t, o), v2, v3)
}

func TestOwnerThatRewritesTheDeployment(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "owner", shape{})
	upgradeThenCancelTheNext(t, o, startOwner(t, o), v2, v3)
}

// With no leader election, every Pod of a shard writes. With no new image, only a Pod's label can place it.
// Together they show at once a Pod that stays in the old shard and reads the new ConfigMap.
func TestChangeOfConfigurationWithNoLeaderElection(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "settings", shape{noLeaderElection: true})
	upgradeThenCancelTheNext(t, o, helm{o}, release{v1.version, "tuned"}, release{v1.version, "mistuned"})
}

// upgradeThenCancelTheNext takes an operator from v1 through all that Shardgate offers, and back to running alone.
func upgradeThenCancelTheNext(t *testing.T, o *operator, installer tool, kept, cancelled release) {
	installer.deploy(t, v1)
	f := newFleet(t, o, o.name+"-staging", v1)
	before := o.listEverything(t, o.name)
	o.adopt(t)
	f.expectAll(t, v1)

	f.upgradeStaging(t, installer, v1, kept)
	// The copy can start again with its old image and configuration, which the operator's manifests no longer have.
	o.restartCopy(t)
	f.expect(t, kept, v1)
	o.shardgate(t, "rollout promote", "--wait")
	f.expectAll(t, kept)
	o.shardgate(t, "upgrade finish")
	f.expectAll(t, kept)

	f.upgradeStaging(t, installer, kept, cancelled)
	f.cancel(t, installer, kept)

	o.shardgate(t, "remove")
	o.expectNothingLeft(t, o.name, before)
	f.expectAll(t, kept)
}

// upgradeStaging begins an upgrade, and takes its rollout to the manual gate after the first step.
func (f *fleet) upgradeStaging(t *testing.T, installer tool, from, to release) {
	t.Helper()
	f.shardgate(t, "upgrade begin")
	installer.deploy(t, to)
	f.waitReconciling(t, to)
	f.expectAll(t, from)

	const waitsForPromotion = 3
	_, err := f.try(t.Context(), f.commandLine("rollout start", "--steps=ns:"+f.staging()+",100%", "--min-healthy=1s", "--max-in-flight=2", "--manual", "--wait")...)
	if exit, exited := errors.AsType[*exec.ExitError](err); !exited || exit.ExitCode() != waitsForPromotion {
		t.Fatalf("want the rollout to wait for a promotion, got: %v", err)
	}
	f.expect(t, to, from)
}

// cancel returns the units, rolls the installer back, and cancels again to hand the shard back to the workload.
func (f *fleet) cancel(t *testing.T, installer tool, backTo release) {
	t.Helper()
	f.shardgate(t, "upgrade cancel")
	f.expectAll(t, backTo)
	installer.deploy(t, backTo)
	f.shardgate(t, "upgrade cancel")
	f.expectAll(t, backTo)
}
