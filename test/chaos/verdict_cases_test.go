package chaos

import (
	"slices"
	"strings"
	"testing"
	"time"

	"shardgate.dev/shardgate/rules"
)

// story is a history with its operators' logs. Revision n commits n seconds after the epoch.
type story struct {
	history []change
	canary  *operatorLog
}

var storyUnit = unit{namespace: "tenant", name: "db"}

func second(n uint64) time.Time { return time.Unix(int64(n), 0) }

// lawfulStory has a unit go from stable to canary, which is shown it and writes it at revision 7.
func lawfulStory() *story {
	root, secret := storyUnit.lead(), storyUnit.secret()
	assign := func(shard string, draining bool) change {
		return change{key: root, assignment: &rules.ShardAssignmentSpec{UID: "r", Shard: shard, Draining: draining}}
	}
	s := &story{
		history: []change{
			{key: root, root: root, uid: "r"},
			{key: secret, root: root, uid: "s"},
			assign("stable", false),
			{key: secret, root: root, uid: "s", data: map[string][]byte{"key": []byte("first")}},
			assign("stable", true),
			assign("canary", false),
			{key: root, root: root, uid: "r", stamp: "write"},
		},
		canary: &operatorLog{
			name: "operator", shard: "canary",
			received: map[key][]receivedEvent{root: {{at: second(6), uid: "r", version: 1}}, secret: {{at: second(6), uid: "s", version: 4}}},
			watching: map[string][]period{databases: {{start: second(0)}}, secrets: {{start: second(0)}}},
			attempts: []attempt{{mark: "write", sent: second(7), answered: second(7), outcome: accepted}},
		},
	}
	for i := range s.history {
		s.history[i].revision, s.history[i].seen = uint64(i+1), second(uint64(i+1))
	}
	return s
}

// deleteSecret makes canary's write a delete of the Secret.
func (s *story) deleteSecret() {
	s.canary.attempts[0].mark = "s"
	s.history[6] = change{key: storyUnit.secret(), root: storyUnit.lead(), uid: "s", deleted: true, revision: 7, seen: second(7)}
}

// rewriteSecret makes canary's write an update of the Secret's data.
func (s *story) rewriteSecret(data map[string][]byte) {
	s.history[6] = change{key: storyUnit.secret(), root: storyUnit.lead(), uid: "s", stamp: "write", data: data, revision: 7, seen: second(7)}
}

// loseWatch has canary's watch of Secrets end at a time, and bring the Secret only after the write.
func (s *story) loseWatch(at time.Time) {
	s.canary.watching[secrets] = []period{{second(0), at}, {start: second(8)}}
	s.canary.received[storyUnit.secret()][0].at = second(8)
}

func TestVerdictAllowsWhatIsLawful(t *testing.T) {
	root := storyUnit.lead()
	for name, vary := range map[string]func(*story){
		"a write just before the root is shown": func(s *story) { s.canary.received[root][0].at = second(8) },
		"a write while a watch is overdue":      func(s *story) { s.loseWatch(second(2)) },
		"a key added to a Secret":               func(s *story) { s.rewriteSecret(map[string][]byte{"key": []byte("first"), "more": nil}) },
		"a Secret deleted after its root": func(s *story) {
			s.deleteSecret()
			s.history = slices.Insert(s.history, 6, change{key: root, root: root, uid: "r", deleted: true})
		},
	} {
		s := lawfulStory()
		vary(s)
		if found := judge(s.history, []*operatorLog{s.canary}).violations; len(found) > 0 {
			t.Errorf("%s gives %q", name, found)
		}
	}
}

func TestVerdictFindsEachViolation(t *testing.T) {
	secret := storyUnit.secret()
	if v := judge(lawfulStory().history, []*operatorLog{lawfulStory().canary}); len(v.violations) > 0 || v.afterArrival != 1 {
		t.Fatalf("the verdict on a lawful story is %+v", v)
	}
	for _, c := range []struct {
		name  string
		spoil func(*story)
		want  string
	}{
		{"a write by the old shard", func(s *story) { s.canary.shard = "stable" }, `had been in shard "canary" since revision 6`},
		{"a delete by the old shard", func(s *story) {
			s.canary.shard = "stable"
			s.deleteSecret()
		}, "guarantee 1: operator wrote secrets/tenant/db-secret"},
		{"a status by the old shard", func(s *story) { s.history[6].reconciledBy = "stable" }, "guarantee 1: the sample operator of stable"},
		{"a Secret deleted", (*story).deleteSecret, "db-secret was deleted"},
		{"a Secret replaced", func(s *story) { s.rewriteSecret(map[string][]byte{"key": []byte("second")}) }, "was replaced or dropped"},
		{"a Secret emptied", func(s *story) { s.rewriteSecret(nil) }, "was replaced or dropped"},
		{"a delete before the root is shown", func(s *story) {
			s.canary.received[storyUnit.lead()][0].at = second(8)
			s.deleteSecret()
		}, "before it had been shown databases"},
		{"a write soon after a watch is lost", func(s *story) { s.loseWatch(second(4)) }, "before it had been shown secrets"},
		{"a delete while a watch is overdue", func(s *story) {
			s.loseWatch(second(2))
			s.deleteSecret()
		}, "before it had been shown secrets"},
		{"a refused write that commits", func(s *story) { s.canary.attempts[0].outcome = refused }, "though it was refused"},
		{"a grant with no drain", func(s *story) { s.history[4].assignment.Draining = false }, "with no drain"},
		{"a hold with no reason", func(s *story) { s.history[2].assignment.Shard = "" }, "held with no reason"},
		{"an assignment removed", func(s *story) { s.history[5].deleted = true }, "lost its assignment"},
		{"an object that goes back in time", func(s *story) {
			s.canary.received[secret] = append(s.canary.received[secret], receivedEvent{at: second(8), uid: "s", version: 2})
		}, "at version 2 after version 4"},
		{"another shard's object", func(s *story) { s.canary.shard = "third" }, "which its shard never had"},
		{"a child shown too late", func(s *story) { s.canary.received[secret][0].at = second(8) }, "before it had been shown secrets"},
		{"a child shown without its last write", func(s *story) { s.canary.received[secret][0].version = 2 }, "db-secret at version 4"},
		{"a child hidden again", func(s *story) {
			s.canary.received[secret] = append(s.canary.received[secret], receivedEvent{at: second(6), gone: true})
		}, "before it had been shown secrets"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := lawfulStory()
			c.spoil(s)
			found := judge(s.history, []*operatorLog{s.canary}).violations
			if !slices.ContainsFunc(found, func(violation string) bool { return strings.Contains(violation, c.want) }) {
				t.Errorf("want a violation with %q, got %q", c.want, found)
			}
		})
	}
}
