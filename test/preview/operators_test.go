package preview

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/report"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func (f *fleet) path(resource string) string {
	prefix := "/api/v1"
	if strings.HasPrefix(resource, "databases") {
		prefix = "/apis/" + f.Group + "/v1"
	} else if strings.HasPrefix(resource, "statefulsets") {
		prefix = "/apis/apps/v1"
	}
	return prefix + "/namespaces/" + f.namespace + "/" + resource
}

func (f *fleet) patch(resource, body string) call {
	return call{"PATCH", f.path(resource), mergePatch, body}
}

func (f *fleet) setStatus(name, status string) call {
	return f.patch("databases/"+name+"/status", `{"status":`+status+`}`)
}

// settle gives each Database a status, and a StatefulSet that it owns.
func (f *fleet) settle(t *testing.T, status string) {
	t.Helper()
	for _, root := range []*unstructured.Unstructured{f.orders, f.users} {
		name := root.GetName()
		for _, c := range []call{
			f.setStatus(name, status),
			{"POST", f.path("statefulsets"), "", fmt.Sprintf(statefulSet, name)},
			f.patch("statefulsets/"+name, fmt.Sprintf(`{"metadata":{"labels":{%q:%q}}}`, f.ChildLabel(), name)),
		} {
			_, err := c.send(t.Context(), f.Config)
			harness.Check(t, err)
		}
	}
}

// calling returns a version that makes the calls, whatever their answers, and then rests.
func (f *fleet) calling(calls ...call) preview.Version {
	return preview.Version{Sandbox: script(func(ctx context.Context, config *rest.Config) {
		for _, c := range calls {
			_, _ = c.send(ctx, config)
		}
		// A preview waits for an operator that has neither read nor reconciled a root.
		_, _ = call{"GET", f.path("databases"), "", ""}.send(ctx, config)
	})}
}

const observed = `{"observedGeneration":1}`

func TestVerdictsOfWhatAnOperatorWrites(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	f.Create(t, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "orders-0", OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "orders", UID: "any"}}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "one"}}},
	})
	done := f.setStatus("orders", observed)
	replicas := func(count int) call {
		return f.patch("statefulsets/orders", fmt.Sprintf(`{"spec":{"replicas":%d}}`, count))
	}
	image := func(name string) call {
		return f.patch("statefulsets/orders", `{"spec":{"template":{"spec":{"containers":[{"name":"main","image":"`+name+`"}]}}}}`)
	}
	unreachable := func(port, second int) call {
		return f.setStatus("orders", fmt.Sprintf(`{"error":"dial from port %d failed","since":"2030-01-01T00:00:%02dZ"}`, port, second))
	}
	scratch := fmt.Sprintf(`{"metadata":{"name":"scratch","labels":{%q:"orders"}}}`, f.ChildLabel())
	for name, test := range map[string]struct {
		next, running []call
		want          result.Verdict
		reason        string
	}{
		"a write that changes nothing":        {next: []call{replicas(3), done}, want: result.Unchanged},
		"a dry run of its own":                {next: []call{{"DELETE", f.path("statefulsets/orders?dryRun=All"), "", ""}, done}, want: result.Unchanged},
		"a Secret that it makes and deletes":  {next: []call{{"POST", f.path("secrets"), "", scratch}, {"DELETE", f.path("secrets/scratch"), "", ""}, done}, want: result.Unchanged},
		"replicas go up":                      {next: []call{replicas(4), done}, want: result.Changes},
		"replicas go down and up again":       {next: []call{replicas(0), replicas(3), done}, want: result.Destroys},
		"a template changes and changes back": {next: []call{image("two"), image("one"), done}, want: result.Restarts},
		"the Pod of a StatefulSet is deleted": {next: []call{{"DELETE", f.path("pods/orders-0"), "", ""}, done}, want: result.Restarts},
		"a workload is replaced": {
			next: []call{{"DELETE", f.path("statefulsets/orders"), "", ""}, {"POST", f.path("statefulsets"), "", fmt.Sprintf(statefulSet, "orders")}, done},
			want: result.Destroys,
		},
		"a write is refused":                {next: []call{replicas(-1), done}, want: result.Inconclusive, reason: "refused"},
		"a refused write is mended":         {next: []call{replicas(-1), replicas(4), done}, want: result.Changes},
		"silence after a first write":       {next: []call{replicas(4)}, want: result.Inconclusive, reason: "no sign"},
		"a reconcile that does not end":     {next: []call{unreachable(1, 1)}, running: []call{done}, want: result.Inconclusive, reason: "observedGeneration"},
		"both versions miss their database": {next: []call{unreachable(1, 1)}, running: []call{unreachable(2, 2)}, want: result.Inconclusive, reason: "both versions"},
		"both add a replica":                {next: []call{replicas(4), done}, running: []call{replicas(4), done}, want: result.Unchanged},
		"both change the template alike":    {next: []call{image("two"), replicas(4), done}, running: []call{image("two"), done}, want: result.Restarts},
		"each has its own template":         {next: []call{image("three"), done}, running: []call{image("two"), done}, want: result.Restarts},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// No preview ends before users has been reconciled, so that comes last.
			last := f.setStatus("users", observed)
			options := f.options(f.calling(append(test.next, last)...))
			if options.Quiet = 200 * time.Millisecond; test.reason == "no sign" {
				options.Timeout = 16 * time.Second
			}
			if test.running != nil {
				options.Running = new(f.calling(append(test.running, last)...))
			}

			found := run(t, options)

			expectVerdicts(t, found, map[string]result.Verdict{"orders": test.want, "users": result.Unchanged})
			if reason := unitOf(t, found, "orders").Reason; !strings.Contains(reason, test.reason) || len(found.Shared) > 0 {
				t.Errorf("want the reason %q and no shared change, in %s", test.reason, asJSON(t, found))
			}
		})
	}
}

func TestHarmCountsAlthoughTheRunningVersionDoesItToo(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	f.Create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "shared"}})
	version := f.calling(
		call{"DELETE", f.path("statefulsets/orders"), "", ""}, call{"DELETE", f.path("secrets/shared"), "", ""}, f.setStatus("orders", observed),
		f.setStatus("users", `{"observedGeneration":1,"conditions":[{"type":"RequiresUpdate","status":"True"}]}`),
	)
	options := f.options(version)
	options.Running = &version

	found := run(t, options)

	expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Destroys, "users": result.Unchanged})
	if len(found.Shared) != 1 || found.Shared[0].Verdict != result.Destroys {
		t.Errorf("the shared Secret is not destroyed, in %s", asJSON(t, found))
	}
	var text strings.Builder
	harness.Check(t, report.Text(&text, found))
	for _, row := range []string{`/orders +destroys +the running version would do harm too`, `/users +unchanged +.*RequiresUpdate`} {
		if !regexp.MustCompile(row).MatchString(text.String()) {
			t.Errorf("no row matches %q:\n%s", row, &text)
		}
	}
}

func TestAnObservedGenerationThatGoesOnLaggingIsNoProof(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	for _, root := range []*unstructured.Unstructured{f.orders, f.users} {
		f.Patch(t, root, `{"spec":{"source":{"name":"edited"}}}`)
	}

	found := run(t, f.options(f.calling(f.setStatus("orders", observed), f.setStatus("users", `{"observedGeneration":2}`))))

	expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Inconclusive, "users": result.Changes})
}

func TestAnOperatorThatNeverRestsIsInconclusiveForThatUnit(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	options := f.options(preview.Version{Sandbox: script(func(ctx context.Context, config *rest.Config) {
		for i := 0; ctx.Err() == nil; i++ {
			heartbeat := fmt.Sprintf(`{"observedGeneration":1,"seen":%q}`, time.Now().Format(time.RFC3339Nano))
			for _, c := range []call{f.setStatus("users", heartbeat), f.setStatus("orders", observed), f.patch("statefulsets/orders", fmt.Sprintf(`{"spec":{"minReadySeconds":%d}}`, i))} {
				_, _ = c.send(ctx, config)
			}
			time.Sleep(50 * time.Millisecond)
		}
	})})
	options.Quiet, options.Timeout = 3*time.Second, 8*time.Second

	expectVerdicts(t, run(t, options), map[string]result.Verdict{"orders": result.Inconclusive, "users": result.Changes})
}

func TestAStatusWithNothingToDisguiseIsTakenAway(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, `{"phase":"Ready"}`)
	options := f.options(preview.Version{Sandbox: script(func(ctx context.Context, config *rest.Config) {
		watcher, err := harness.NewClients(t, config).Dynamic.Resource(f.GVR()).Watch(ctx, metav1.ListOptions{})
		if err != nil {
			t.Error(err)
			return
		}
		for event := range watcher.ResultChan() {
			if root, is := event.Object.(*unstructured.Unstructured); is && event.Type != watch.Error && root.Object["status"] == nil {
				if root.GetName() == "orders" {
					_, _ = f.patch("statefulsets/orders", `{"spec":{"replicas":4}}`).send(ctx, config)
				}
				_, _ = f.setStatus(root.GetName(), `{"phase":"Starting"}`).send(ctx, config)
			}
		}
	})})

	expectVerdicts(t, run(t, options), map[string]result.Verdict{"orders": result.Inconclusive, "users": result.Unchanged})
}

func TestTheResultHasNoValueOfASecret(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	const stored, untouched, fresh = "stored-password", `un"touched<password`, "fresh-password"
	for name, value := range map[string]string{"written": stored, "read": untouched} {
		f.Create(t, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name, Annotations: map[string]string{"copy": value}},
			StringData: map[string]string{"password": value + "\n"},
		})
	}
	encoded := base64.StdEncoding.EncodeToString([]byte(fresh))
	const passing, refused = "passing-password", "refused-password"
	copies, err := json.Marshal(map[string]string{
		"passing": passing, "refused": refused, stored: "as a key", "url": url.QueryEscape(untouched), "quoted": strconv.Quote(untouched),
	})
	harness.Check(t, err)
	found := run(t, f.options(f.calling(
		call{"GET", f.path("secrets/read"), "", ""},
		f.patch("secrets/written", `{"stringData":{"password":"`+passing+`"}}`),
		call{"POST", f.path("secrets"), "", `{"metadata":{"name":"Invalid"},"stringData":{"password":"` + refused + `"}}`},
		call{"POST", f.path("configmaps"), "", `{"metadata":{"name":"copies"},"data":` + string(copies) + `}`},
		f.patch("secrets/written", `{"metadata":{"annotations":null},"data":{"password":"`+encoded+`"}}`),
		call{"POST", f.path("configmaps"), "", fmt.Sprintf(`{"metadata":{"name":"settings"},"data":{"url":%q,"b":%q}}`, "db://user:"+untouched+"@host", encoded)},
		call{"POST", f.path("configmaps"), "", `{"metadata":{"name":"invalid","labels":{"a":"` + fresh + `!"}}}`},
		f.setStatus("orders", `{"observedGeneration":1,"error":"cannot log in with `+stored+`"}`), f.setStatus("users", observed),
	)))

	text := asJSON(t, found)
	for _, value := range []string{stored, "touched", passing, refused, fresh, encoded, base64.StdEncoding.EncodeToString([]byte(stored))} {
		if strings.Contains(text, value) {
			t.Errorf("the result has %q: %s", value, text)
		}
	}
	for _, part := range []string{`{"path":"data.password","hidden":true}`, "db://user:(hidden)@host", "cannot log in with (hidden)", "(hidden)!"} {
		if !strings.Contains(text, part) {
			t.Errorf("the result lacks %q: %s", part, text)
		}
	}
}

func TestAVersionSeesTheObjectsThatComeWithIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	f.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "images"}, Data: map[string]string{"old": "1"}})
	version := preview.Version{Sandbox: script(func(ctx context.Context, config *rest.Config) {
		list, err := call{"GET", f.path("configmaps"), "", ""}.send(ctx, config)
		if text := string(list); strings.Count(text, `"data":{"new":"2"}`) != 2 || strings.Contains(text, `"old"`) {
			t.Errorf("the operator listed %s: %v", list, err)
		}
		if secret, err := (call{"GET", f.path("secrets/license"), "", ""}).send(ctx, config); !strings.Contains(string(secret), `"data":{"key":"dGV4dA=="}`) {
			t.Errorf("the operator read %s: %v", secret, err)
		}
		for _, c := range []call{f.patch("configmaps/images", `{"data":{"own":"3"}}`), f.setStatus("orders", observed), f.setStatus("users", observed)} {
			_, _ = c.send(ctx, config)
		}
	})}
	for _, name := range []string{"images", "settings"} {
		version.Applied = append(version.Applied, &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"namespace": f.namespace, "name": name}, "data": map[string]any{"new": "2"},
		}})
	}
	version.Applied = append(version.Applied, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"namespace": f.namespace, "name": "license"}, "stringData": map[string]any{"key": "text"},
	}})

	found := run(t, f.options(version))

	if len(found.Shared) != 1 || len(found.Shared[0].Fields) != 1 || found.Shared[0].Fields[0].Path != "data.own" {
		t.Errorf("want only the operator's own change, in %s", asJSON(t, found))
	}
}

func TestAPermissionThatTheUserLacksIsReported(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.settle(t, observed)
	config := f.ServiceAccount(t, f.namespace, "reader",
		rbacv1.PolicyRule{APIGroups: []string{f.Group}, Resources: []string{"*"}, Verbs: []string{"*"}},
		rbacv1.PolicyRule{APIGroups: []string{"apps", "apiregistration.k8s.io"}, Resources: []string{"*"}, Verbs: []string{"get", "patch"}},
	)
	harness.Eventually(t, "the role is in force", func() error {
		_, err := call{"GET", f.path("databases"), "", ""}.send(t.Context(), config)
		return err
	})
	for refusal, test := range map[string]struct {
		calls         []call
		orders, users result.Verdict
	}{
		"list secrets": {[]call{{"GET", f.path("secrets"), "", ""}}, result.Unchanged, result.Unchanged},
		// The operator's own role may allow the delete, and a later write that succeeds does not make up for it.
		"delete statefulsets.apps": {
			[]call{{"DELETE", f.path("statefulsets/orders"), "", ""}, f.patch("statefulsets/orders", `{}`)}, result.Destroys, result.Unchanged,
		},
		// These objects cannot be read, so they may belong to any unit.
		"delete persistentvolumeclaims":           {[]call{{"DELETE", f.path("persistentvolumeclaims/data"), "", ""}}, result.Inconclusive, result.Inconclusive},
		"deletecollection persistentvolumeclaims": {[]call{{"DELETE", f.path("persistentvolumeclaims"), "", ""}}, result.Inconclusive, result.Inconclusive},
	} {
		t.Run(refusal, func(t *testing.T) {
			t.Parallel()
			options := f.options(f.calling(append(test.calls, f.setStatus("orders", observed), f.setStatus("users", observed))...))
			options.Config = config

			found := run(t, options)

			expectVerdicts(t, found, map[string]result.Verdict{"orders": test.orders, "users": test.users})
			if r := found.Refusals; len(r) != 1 || r[0].Verb+" "+r[0].Resource != refusal {
				t.Errorf("the refusals are %+v", r)
			}
		})
	}
}

func TestNamespacesSelectWholeUnits(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	other := f.Namespace(t, "other")
	replica, apart := f.New(other, "replica"), f.New(other, "apart")
	replica.Object["spec"] = map[string]any{"source": map[string]any{"namespace": f.namespace, "name": "orders"}}
	f.Create(t, replica, apart)
	f.build(t, f.Kubeconfig)
	f.WaitReconciled(t, "1.0.0", replica, apart)
	// The operator would crash if it saw the root that is left out, and delete the password if it saw only that.
	options := f.options(f.sample(t, "1.0.0", "--restart=replica", "--crash=apart"))
	options.Namespaces = []string{f.namespace}
	options.Rules.Spec.Roots[0].References = []rules.Reference{{Path: "spec.source", Kind: "Database"}}

	found := run(t, options)

	expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Restarts, "users": result.Unchanged})
	if others := unitOf(t, found, "orders").OtherRoots; len(others) != 1 || others[0].Name != "replica" || len(found.Shared) > 0 {
		t.Errorf("the result is %s", asJSON(t, found))
	}
}

func TestALeaseThatTheRulesLackIsHiddenAndNamed(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.build(t, f.Kubeconfig)
	options := f.options(f.sample(t, "2.0.0"))
	options.Rules.Spec.Leases = nil

	found := run(t, options)

	expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Restarts, "users": result.Restarts})
	if !slices.ContainsFunc(found.Notes, func(note string) bool { return strings.Contains(note, f.Lease()) }) {
		t.Errorf("the notes are %q", found.Notes)
	}
}
