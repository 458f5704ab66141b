package fence

import (
	"strconv"
	"testing"
	"time"
	"unique"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/rules"
)

func TestANoisyUnitLeavesRoomForTheRefusalsOfOthers(t *testing.T) {
	var log refusalLog
	now := time.Now()
	note := func(root, name string) {
		log.note("delete", refusedError{
			reason: reasonGuarded, object: assignments.Object{Resource: secrets, Name: name},
			roots: []assignments.Ref{unique.Make(rules.RootReference{Name: root})},
		}, now)
	}
	note("quiet", "once")
	for i := range 2 * maxRefusals {
		note("noisy", strconv.Itoa(i))
		note("noisy", "again")
	}
	got := log.recent(now)
	if len(got) != maxRefusalsPerRoot+1 || got[0].Object.Name != "again" || got[0].Count != 2*maxRefusals || got[1].Root.Name != "quiet" {
		t.Errorf("the refusals are %+v", got)
	}

	for i := range 2 * maxRefusals {
		note(strconv.Itoa(i), "once")
	}
	if kept, old := len(log.recent(now)), len(log.recent(now.Add(2*refusalRemembered))); kept != maxRefusals || old != 0 {
		t.Errorf("%d refusals are kept, and %d for too long", kept, old)
	}
}
