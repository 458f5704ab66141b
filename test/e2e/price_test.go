package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// These tests show that an operator that is not slow pays little for the care that is taken of slow ones.

// answer is a line that the sample operator logs with --log-requests.
type answer struct {
	code   int
	method string
	url    *url.URL
}

var answerLine = regexp.MustCompile(`msg=answered code=(\d+) request="(\w+) (\S+)"`)

func answers(t *testing.T, operator *harness.Program) []answer {
	t.Helper()
	var all []answer
	for _, match := range answerLine.FindAllStringSubmatch(operator.Log(), -1) {
		code, err := strconv.Atoi(match[1])
		harness.Check(t, err)
		target, err := url.Parse(match[3])
		harness.Check(t, err)
		all = append(all, answer{code, match[2], target})
	}
	return all
}

// refusals counts the writes that a shard's proxy has refused.
func (s *sharded) refusals(t *testing.T, shard string, labels harness.Labels) int {
	t.Helper()
	return int(s.proxies[shard].Metric(t, "shardgate_fenced_writes_total", labels))
}

// expectOnlyDeletesRefused allows for the clean-up that an operator tries when it sees children without their root.
func (s *sharded) expectOnlyDeletesRefused(t *testing.T, shard string) {
	t.Helper()
	for _, verb := range []string{"create", "update", "patch"} {
		if refused := s.refusals(t, shard, harness.Labels{"verb": verb}); refused > 0 {
			t.Errorf("the proxy of %s refused to %s %d times", shard, verb, refused)
		}
	}
}

// Some operators never try again, and others repeat their calls to the database with each try.
func TestFirstWriteToANewOrMovedRootIsAccepted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.startOperators(t, inBothShards("--log-requests"))
	database := f.newDatabase(t, "first")
	expectAccepted := func(shard string) {
		t.Helper()
		all := answers(t, f.operators[shard])
		first := slices.IndexFunc(all, func(a answer) bool {
			return a.method != http.MethodGet && a.method != http.MethodDelete && strings.Contains(a.url.Path, database.GetNamespace())
		})
		if first < 0 {
			t.Fatalf("the operator of %s has logged no write", shard)
		}
		if a := all[first]; a.code >= http.StatusMultipleChoices {
			t.Errorf("the first write of %s, %s %s, got %d", shard, a.method, a.url, a.code)
		}
		f.expectOnlyDeletesRefused(t, shard)
	}

	f.WaitReconciled(t, versions[stable], database)
	expectAccepted(stable)

	f.move(t, database, canary)
	expectAccepted(canary)
}

// A work queue waits 5 ms after a failure, and twice as long after each further one. Eleven refusals
// thus cost 10.2 s in all, and twelve would cost 20.5 s, of the 15 s that an upgrade may take after settle.
const affordableRefusals = 11

func TestUpgradeThatChangesTenObjectsAndDeletesAPodMeetsFewRefusals(t *testing.T) {
	t.Parallel()
	const parts, settle = 10, 2 * time.Second
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Settle.Duration = settle })
	f.startOperators(t, inBothShards("--parts="+strconv.Itoa(parts)))
	database := f.newDatabase(t, "upgrade")
	f.WaitReconciled(t, versions[stable], database)

	began := time.Now()
	f.move(t, database, canary)
	took := time.Since(began)

	// The operator tries to delete the password while the root is hidden. It gets 404, which is no failure to it.
	refused := f.refusals(t, canary, nil) - f.refusals(t, canary, harness.Labels{"verb": "delete", "resource": "secrets"}) +
		f.refusals(t, canary, harness.Labels{"verb": "delete", "resource": "secrets", "reason": "guarded"})
	t.Logf("the upgrade met %d refusals, and took %v from the edit of the rules, with a settle of %v", refused, took.Round(time.Millisecond), settle)
	if refused > affordableRefusals {
		t.Errorf("it met %d refusals, want at most %d", refused, affordableRefusals)
	}
	f.expectOnlyDeletesRefused(t, canary)

	want := map[string]int{"update configmaps": parts / 2, "update secrets": parts / 2, "delete pods": 1, "create pods": 1, "update statefulsets": 1, "update databases": 1}
	harness.Eventually(t, "the audit log has the whole upgrade", func() error {
		got := map[string]int{}
		for _, write := range f.writes(t, database.GetNamespace()) {
			if write.User.Username == canary {
				got[write.Verb+" "+write.ObjectRef.Resource]++
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("canary's writes differ (-want +got):\n%s", diff)
		}
		return nil
	})
}

// A proxy ends watches during a move, to learn that they have been read. The client must resume each one where it was.
func TestReceiptsCostNoRelist(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.startOperators(t, inBothShards("--log-requests"))
	// Canary streams its lists, as client-go does by default. Stable lists and then watches, as older clients do.
	older := f.operators[stable]
	older.Stop(t)
	older.Env = append(older.Env, "KUBE_FEATURE_WatchListClient=false")
	older.Start(t)
	harness.WaitReconciling(t, older)
	database := f.newDatabase(t, "receipt")
	f.WaitReconciled(t, versions[stable], database)

	for _, shard := range []string{canary, stable, canary, stable} {
		f.move(t, database, shard)
	}

	for shard, operator := range f.operators {
		harness.Eventually(t, shard+" has all its watches open again", func() error {
			if open := f.proxies[shard].Metric(t, "shardgate_open_watches", nil); open != 3 {
				return fmt.Errorf("it has %v", open)
			}
			return nil
		})
		lists, resumes := map[string]int{}, map[string]int{}
		for _, a := range answers(t, operator) {
			switch resource, query := path.Base(a.url.Path), a.url.Query(); {
			case a.method != http.MethodGet || !slices.Contains([]string{"databases", "secrets", "statefulsets"}, resource):
			case a.code == http.StatusUnprocessableEntity: // An older API server cannot stream a list, so the client asks for a plain one.
			case !query.Has("watch") || query.Has("sendInitialEvents"):
				lists[resource]++
			default:
				resumes[resource]++
			}
		}
		if diff := cmp.Diff(map[string]int{"databases": 1, "secrets": 1, "statefulsets": 1}, lists); diff != "" {
			t.Errorf("the operator of %s should list once, when it starts (-want +got):\n%s", shard, diff)
		}
		if resumes["secrets"] < 2 {
			t.Errorf("the operator of %s gained a unit twice, and its resumed watches were only %v", shard, resumes)
		}
	}
	f.expectNoRelist(t)
}
