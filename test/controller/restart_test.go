package controller_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func (s *scene) podOf(root string) *corev1.Pod {
	s.t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: root + "-0", Labels: map[string]string{s.kind.ChildLabel(): root}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "example"}}},
	}
	s.Create(s.t, pod)
	return pod
}

func testRestart(t *testing.T, c *harness.Cluster) {
	controller := c.StartController(t)
	s := sceneIn(t, c)
	s.rules.Spec.Versioning, s.rules.Spec.Shards[0].Accepts = unmarkedWithPods, ">=0.9"
	s.rules.Spec.Rules = []rules.Rule{{Name: "early", Match: rules.Match{Names: []string{"early-*"}}, Shard: canary}}
	s.start()
	s.prompt(canary)
	young, doomed := s.root("young"), s.root("doomed")
	assignment := s.waitShard(young, stable)
	s.waitShard(doomed, stable)
	s.podOf("young")
	restart := func(meanwhile func()) {
		if code := controller.Stop(t); code != 0 {
			t.Errorf("the controller stopped with %d", code)
		}
		meanwhile()
		controller.Start(t)
	}

	restart(func() { s.remove(doomed) })
	s.waitAssignment(doomed, "is deleted", deleted)
	s.stays(assignment)

	before := s.configuration()
	s.edit(func(spec *rules.ShardRulesSpec) {
		spec.DefaultShard, spec.Rules[0].Match.Expression = canary, "self.spec.size >"
	})
	s.waitNotReady("InvalidRules", "rule early", "does not compile", "last good")
	restart(func() {})
	s.waitShard(s.root("early-bird"), canary)
	s.waitShard(s.root("late"), stable)
	s.stays(assignment)
	if got := s.configuration(); got.Revision != before.Revision {
		t.Errorf("the configuration has become %+v", got)
	}
}

func testDeposed(t *testing.T, c *harness.Cluster) {
	first := c.StartController(t)
	s := sceneIn(t, c)
	s.start()
	s.prompt(stable)
	s.prompt(canary)
	root := s.root("a")
	s.waitShard(root, stable)

	first.Pause()
	c.StartController(t)
	s.sendAll(canary)
	fresh := s.root("b")
	assignments := []*rules.ShardAssignment{s.waitShard(root, canary), s.waitShard(fresh, canary)}

	first.Resume()
	if code := first.WaitExit(t); code != 1 || !strings.Contains(first.Log(), "leader election lost") {
		t.Errorf("the deposed controller ended with %d", code)
	}
	for _, assignment := range assignments {
		s.stays(assignment)
	}
}
