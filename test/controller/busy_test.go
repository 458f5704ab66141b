package controller_test

import (
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

func TestOnlyAPinMovesABusyUnit(t *testing.T) {
	s := newScene(t)
	s.linkable()
	s.rules.Spec.Roots[0].Busy = "self.spec.busy"
	lead, other, unknown := s.root("lead"), s.root("other"), s.root("unknown")
	s.Patch(t, lead, `{"spec": {"busy": false}}`)
	s.Patch(t, other, `{"spec": {"busy": true, "peer": "lead"}}`)
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	s.waitWarning(rules.WarningBusyUnknown, "unknown counts as busy", "no such key", "has()")

	s.sendAll(canary)
	s.waitNotReady("Waiting", "1 other unit", "to stop being busy", "shardgate move")
	s.waitShardStatus(stable, "counts the busy units", func(shard rules.ShardStatus) bool { return shard.Busy == 2 })
	s.waitAssignment(lead, "waits for its other root", func(spec rules.ShardAssignmentSpec) bool {
		return spec.Shard == stable && spec.Grant == 1 && !spec.Draining && strings.Contains(spec.Reason, "other to stop being busy")
	})

	s.Patch(t, other, `{"spec": {"busy": false}}`)
	s.waitShard(lead, canary)
	s.waitShard(unknown, stable)
	s.setPins(pin(unknown, canary))
	s.waitShard(unknown, canary)

	s.edit(func(spec *rules.ShardRulesSpec) { spec.Pins, spec.Rules = nil, []rules.Rule{{Name: "all", Hold: true}} })
	s.waitShard(unknown, held)
	s.sendAll(stable)
	s.waitShard(unknown, stable)
}

func TestAnOperationThatBeginsDuringADrainCallsItOff(t *testing.T) {
	s := newScene(t)
	s.rules.Spec.Roots[0].Busy = "has(self.spec) && self.spec.busy"
	s.start()
	old := s.proxy(stable, proxylease.Report{})
	s.prompt(canary)
	root := s.root("a")
	arrived := s.waitShard(root, stable).Spec.Arrived
	s.sendAll(canary)
	s.waitDraining(root)

	// This stands for the old operator's last write, which its proxy waits for before it acknowledges the drain.
	s.Patch(t, root, `{"spec": {"busy": true}}`)
	old.says(func(report *proxylease.Report) { report.Reached = everything })
	if spec := s.waitShard(root, stable).Spec; len(spec.Moves) > 0 || !spec.Arrived.Equal(arrived) {
		t.Errorf("a drain that was called off counts as a move: %+v", spec)
	}
}
