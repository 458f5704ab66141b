package conformance_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// withBreaker gives the stable shard a breaker.
func withBreaker(deletes int32, per time.Duration) rulesEdit {
	return func(spec *rules.ShardRulesSpec) {
		spec.Shards[0].Limits = &rules.ShardLimits{Destructive: &rules.DestructiveLimit{Max: deletes, Per: metav1.Duration{Duration: per}}}
	}
}

// waitReports waits until every proxy of a shard reports something, and returns the reports.
func (f *fleet) waitReports(t *testing.T, shard, what string, shows func(proxylease.Report) bool) (reports []proxylease.Report) {
	t.Helper()
	harness.Eventually(t, "shard "+shard+" reports "+what, func() error {
		if reports = f.reports(t, shard); len(reports) == 0 || slices.ContainsFunc(reports, func(r proxylease.Report) bool { return !shows(r) }) {
			return fmt.Errorf("the reports are %s", encode(reports))
		}
		return nil
	})
	return reports
}

func (f *fleet) reports(t *testing.T, shard string) (reports []proxylease.Report) {
	t.Helper()
	var leases coordinationv1.LeaseList
	harness.Check(t, f.Client.List(t.Context(), &leases, client.MatchingLabels{rules.RulesLabel: f.rules, rules.ShardLabel: shard}))
	for _, lease := range leases.Items {
		report, err := proxylease.Read(&lease)
		harness.Check(t, err)
		reports = append(reports, report)
	}
	return reports
}

func isTripped(r proxylease.Report) bool { return r.Breaker != nil && r.Breaker.Trip != nil }

func (f *fleet) secrets(t *testing.T, root string, names ...string) {
	t.Helper()
	for _, name := range names {
		f.Create(t, f.password(name, root))
	}
}

func (f *fleet) removeSecret(name string) request { return remove(f.core("secrets", name)) }

func (f *fleet) resetBreaker(t *testing.T, mentions ...string) {
	t.Helper()
	result := f.Shardgate(t, "breaker", "reset", f.rules, "--shard", harness.Stable)
	if checkMentions(t, result.Stdout, mentions...); result.ExitCode != 0 {
		t.Fatalf("breaker reset: %+v", result)
	}
}

func TestTheBreakerCountsAcrossProxiesAndRestarts(t *testing.T) {
	t.Parallel()
	const allowed, attempts = 3, 24
	f := planFleet(t, sharedCluster(t), withBreaker(allowed, time.Hour))
	// These proxies have what `inject` and `adopt` grant, beside an operator's own permissions.
	account := f.ServiceAccount(t, f.namespace, "operator", grants.ReadAssignments, grants.HoldProxyLease,
		rbacv1.PolicyRule{APIGroups: []string{"", f.kind.Group}, Resources: []string{"secrets", "configmaps", "pods", "widgets"}, Verbs: []string{"*"}})
	credentials := "--kubeconfig=" + harness.Kubeconfig(t, account, "")
	f.start(t, credentials)
	second := readyShard(t, f.LaunchProxy(t, f.rules, harness.Stable, credentials))
	mine, _ := f.pair(t)
	second.waitOpen(t, mine)
	for i := range attempts {
		f.secrets(t, "mine", fmt.Sprint("s", i))
	}

	var deletes sync.WaitGroup
	for i := range attempts {
		deletes.Go(func() {
			answer, err := []*shard{f.stable, second}[i%2].try(t.Context(), f.removeSecret(fmt.Sprint("s", i)))
			if err != nil || answer.code != http.StatusOK && !strings.Contains(string(answer.body), "breaker reset "+f.rules+" --shard stable") {
				t.Errorf("a delete got %s: %v", answer.body, err)
			}
		})
	}
	deletes.Wait()
	var left corev1.SecretList
	harness.Check(t, f.Client.List(t.Context(), &left, client.InNamespace(f.namespace)))
	if lost := attempts - len(left.Items); lost != allowed {
		t.Fatalf("%d Secrets were deleted, want %d", lost, allowed)
	}
	f.waitReports(t, harness.Stable, "the trip and its refusals", func(r proxylease.Report) bool {
		return isTripped(r) && r.Breaker.Count == allowed && r.Implements(proxylease.FeatureLimits) &&
			slices.ContainsFunc(r.Refusals, func(r proxylease.Refusal) bool {
				return r.Reason == "breaker" && r.Root.Name == "mine" && r.Verb == "delete"
			})
	})
	if tripped, counted := second.Metric(t, "shardgate_breaker_tripped", nil), second.Metric(t, "shardgate_breaker_deletes", nil); tripped != 1 || counted != allowed {
		t.Errorf("the metrics are %v and %v", tripped, counted)
	}

	// Everything else goes on, in this shard and in the other.
	f.Create(t, f.pod("pod", "mine"), f.password("other", "theirs"), f.password("shared", ""))
	f.stable.expect(t, remove(f.core("pods", "pod")), http.StatusOK)
	f.stable.expect(t, f.removeSecret("shared").where("dryRun=All"), http.StatusOK)
	f.canary.expect(t, f.removeSecret("other"), http.StatusOK)
	for _, r := range []request{remove(f.widgets("mine")), remove(f.core("secrets")), f.removeSecret("shared")} {
		checkMentions(t, f.stable.refuses(t, r, http.StatusConflict), "breaker")
	}

	second.Stop(t)
	f.stable.Stop(t)
	f.stable.Start(t)
	f.stable.WaitReady(t)
	f.stable.waitOpen(t, mine)
	checkMentions(t, f.stable.refuses(t, f.removeSecret("shared"), http.StatusConflict), "breaker")

	f.resetBreaker(t, "Reset", "limit of 3 in 1h", "secrets "+f.namespace+"/s")
	if slices.ContainsFunc(f.reports(t, harness.Stable), isTripped) {
		t.Error("the reset returned while the trip was still reported")
	}
	f.stable.expect(t, f.removeSecret("shared"), http.StatusOK)
	f.resetBreaker(t, "has not tripped")
	f.waitReports(t, harness.Stable, "one delete", func(r proxylease.Report) bool { return r.Breaker != nil && r.Breaker.Count == 1 })

	for remedy, args := range map[string][]string{
		"shardgate status":   {"nothing", "--shard=stable"},
		"stable, canary":     {f.rules, "--shard=stabel"},
		"limits.destructive": {f.rules, "--shard=canary"},
		"--system-namespace": {f.rules, "--shard=stable", "--system-namespace=" + f.namespace},
	} {
		result := f.Shardgate(t, append([]string{"breaker", "reset"}, args...)...)
		if checkMentions(t, result.Stderr, remedy); result.ExitCode != 1 {
			t.Errorf("%v exits with %d", args, result.ExitCode)
		}
	}
}

func TestTheBreakerLeavesOutWhatTheUserDeletes(t *testing.T) {
	t.Parallel()
	f := newFleet(t, withBreaker(2, time.Hour))
	const hold = `{"metadata":{"finalizers":["example.com/hold"]}}`
	held, gone, nested, victim := f.root(t, "finalized", f.stable), f.root(t, "gone", f.stable), f.root(t, "nested", f.stable), f.root(t, "victim", f.stable)
	f.Patch(t, held, hold)
	f.Patch(t, victim, hold)
	f.Patch(t, nested, f.linkTo("finalized"))
	for _, root := range []string{"finalized", "gone", "nested", "victim", "never"} {
		f.secrets(t, root, root+"-1", root+"-2")
	}
	// The fence of a unit shuts for a moment when a root joins or leaves it, whenever the controller gets to that.
	passesBreaker := func(r request) {
		t.Helper()
		harness.Eventually(t, "the fence lets a delete through", func() error {
			answer := f.stable.do(t, r)
			if answer.code == http.StatusOK {
				return nil
			}
			if answer.code != http.StatusConflict || strings.Contains(string(answer.body), "breaker") {
				t.Fatalf("%s: got %d: %s", r, answer.code, answer.body)
			}
			return errors.New(string(answer.body))
		})
	}
	harness.Check(t, f.Client.Delete(t.Context(), held))
	harness.Check(t, f.Client.Delete(t.Context(), gone))
	passesBreaker(f.removeSecret("finalized-1"))
	passesBreaker(f.removeSecret("gone-1"))

	// A root that the shard has deleted itself excuses nothing, and neither does one that there is no record of.
	f.stable.expect(t, remove(f.widgets("victim")), http.StatusOK)
	f.stable.expect(t, f.removeSecret("victim-1"), http.StatusOK)
	checkMentions(t, f.stable.refuses(t, f.removeSecret("victim-2"), http.StatusConflict), "breaker")
	checkMentions(t, f.stable.refuses(t, f.removeSecret("never-1"), http.StatusConflict), "breaker")

	for _, r := range []request{f.removeSecret("finalized-2"), f.removeSecret("gone-2"), remove(f.widgets("nested")), f.removeSecret("nested-1")} {
		passesBreaker(r)
	}
}

func TestTheBreakerCountsCleanUpAfterTheShardHasDeletedTheCRD(t *testing.T) {
	t.Parallel()
	f := newFleet(t, withBreaker(2, time.Hour), func(spec *rules.ShardRulesSpec) { spec.Shards[0], spec.Shards[1] = spec.Shards[1], spec.Shards[0] })
	root := f.root(t, "mine", f.stable)
	f.Patch(t, root, `{"metadata":{"finalizers":["example.com/hold"]}}`)
	f.secrets(t, "mine", "first", "second")

	f.stable.expect(t, remove(definition{f.kind}.path()), http.StatusOK)
	harness.Eventually(t, "the root is being deleted", func() error {
		if err := f.Client.Get(t.Context(), client.ObjectKeyFromObject(root), root); err != nil || root.GetDeletionTimestamp() != nil {
			return err
		}
		return errors.New("it has no deletionTimestamp")
	})

	f.stable.expect(t, f.removeSecret("first"), http.StatusOK)
	checkMentions(t, f.stable.refuses(t, f.removeSecret("second"), http.StatusConflict), "breaker")
}

func TestTheBreakerCountsWhatMayHaveCommitted(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t, withBreaker(2, time.Hour))
	f.secrets(t, "", "denied", "finalized", "unanswered", "kept")
	f.Patch(t, f.password("finalized", ""), `{"metadata":{"finalizers":["example.com/hold"]}}`)
	fail := func(method, name string, code int) {
		relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
			matches := r.Method == method && strings.HasSuffix(r.URL.Path, name)
			if matches {
				http.Error(w, "the relay fails this request", code)
			}
			return matches
		}))
	}

	fail(http.MethodDelete, "denied", http.StatusForbidden)
	for range 3 {
		f.stable.expect(t, f.removeSecret("denied"), http.StatusForbidden)
		f.stable.expect(t, f.removeSecret("absent"), http.StatusNotFound)
		f.stable.expect(t, f.removeSecret("finalized"), http.StatusOK)
	}

	name := breaker.LeaseName(f.rules, harness.Stable)
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		fail(method, name, http.StatusForbidden)
		checkMentions(t, f.stable.refuses(t, f.removeSecret("kept"), http.StatusConflict), "cannot count")
		f.waitReports(t, harness.Stable, "that it cannot count", func(r proxylease.Report) bool { return r.Breaker != nil && r.Breaker.Error != "" })
	}

	fail(http.MethodDelete, "unanswered", http.StatusGatewayTimeout)
	for range 3 {
		f.stable.expect(t, f.removeSecret("unanswered"), http.StatusGatewayTimeout)
	}
	f.stable.expect(t, f.removeSecret("finalized"), http.StatusOK) // The count is full, and this destroys nothing more.
	checkMentions(t, f.stable.refuses(t, f.removeSecret("kept"), http.StatusConflict), "tripped", f.namespace+"/kept")

	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: name}}
	f.Patch(t, lease, `{"metadata":{"annotations":{"shardgate.dev/count":"{"}}}`)
	checkMentions(t, f.stable.refuses(t, f.removeSecret("kept"), http.StatusConflict), "cannot count")
	f.resetBreaker(t, "Reset", "reading the count")
	f.stable.expect(t, f.removeSecret("kept"), http.StatusOK)
	f.stable.Kill() // It would otherwise wait for the deletes that may still commit.
}

func TestTheBreakerForgetsOldDeletes(t *testing.T) {
	t.Parallel()
	f := newFleet(t, withBreaker(1, time.Second))
	f.secrets(t, "", "first", "second")
	f.stable.expect(t, f.removeSecret("first"), http.StatusOK)
	answered := time.Now()
	harness.Eventually(t, "the window has passed", func() error {
		if time.Since(answered) <= time.Second {
			return fmt.Errorf("only %v have", time.Since(answered))
		}
		return nil
	})
	f.stable.expect(t, f.removeSecret("second"), http.StatusOK)
}
