package preview

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/internal/preview/sandbox"
	"shardgate.dev/shardgate/internal/test/harness"
)

// previewer returns the credentials of a user who may do anything, and whom the audit log tells from all others.
func (f *fleet) previewer(t *testing.T) *rest.Config {
	t.Helper()
	config := f.ServiceAccount(t, f.namespace, "previewer", rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"*"}})
	kube := harness.NewClients(t, config).Kube
	harness.Eventually(t, "the role is in force", func() error {
		_, err := kube.CoreV1().Secrets(f.namespace).List(t.Context(), metav1.ListOptions{})
		return err
	})
	return config
}

// expectOnlyDryRuns fails unless every request of the previewer's was a plain read or a dry run. It waits until the
// audit log has dry runs of all that is named, as in "update databases/status".
func (f *fleet) expectOnlyDryRuns(t *testing.T, named ...string) {
	t.Helper()
	user := "system:serviceaccount:" + f.namespace + ":previewer"
	harness.Eventually(t, "the audit log has the dry runs", func() error {
		log, err := os.ReadFile(f.AuditLog)
		harness.Check(t, err)
		missing := sets.New(named...)
		for line := range bytes.Lines(log) {
			var event auditv1.Event
			if !bytes.Contains(line, []byte(user)) || json.Unmarshal(line, &event) != nil || event.User.Username != user {
				continue
			}
			target := ""
			if ref := event.ObjectRef; ref != nil {
				target = strings.TrimSuffix(ref.Resource+"/"+ref.Subresource, "/")
				if slices.Contains([]string{"exec", "attach", "portforward", "proxy", "token", "binding"}, ref.Subresource) {
					t.Fatalf("the API server got %s %s", event.Verb, event.RequestURI)
				}
			}
			if slices.Contains([]string{"get", "list", "watch"}, event.Verb) {
				continue
			}
			// The API server ignores the query of a delete that has a body.
			inBody := event.RequestObject != nil && bytes.Contains(event.RequestObject.Raw, []byte(`"dryRun":["All"]`))
			if !strings.Contains(event.RequestURI, "dryRun=All") || event.Verb == "delete" && !inBody {
				t.Fatalf("%s %s was no dry run", event.Verb, event.RequestURI)
			}
			missing.Delete(event.Verb + " " + target)
		}
		if len(missing) > 0 {
			return errors.New("it lacks " + strings.Join(sets.List(missing), ", "))
		}
		return nil
	})
}

func TestTheSampleOperatorCommitsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.build(t, f.Kubeconfig, "--claims", "--parts=1")
	before := f.objects(t)
	options := f.options(f.sample(t, "2.0.0", "--delete-claims=orders", "--parts=3", "--version-annotation=example.com/version"))
	options.Config, options.Running = f.previewer(t), new(f.sample(t, "1.0.0", "--claims", "--parts=1"))
	var last preview.Progress
	options.Progress = func(progress preview.Progress) {
		if !progress.Running {
			last = progress
		}
	}

	found := run(t, options)

	expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Destroys, "users": result.Restarts})
	if last.Version != "2.0.0" || last.Units != 2 || last.Reconciled != 2 || last.Writes == 0 {
		t.Errorf("the last progress is %+v", last)
	}
	f.expectOnlyDryRuns(t, "create leases", "update statefulsets", "delete persistentvolumeclaims", "create secrets",
		"update configmaps", "delete pods", "create pods", "update databases/status")
	if !reflect.DeepEqual(f.objects(t), before) {
		t.Error("the preview changed an object")
	}
}

func TestAnOperatorThatTriesEveryVerbCommitsNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.build(t, f.Kubeconfig, "--claims", "--parts=2")
	config, before := f.previewer(t), f.objects(t)
	core, set := "/api/v1/namespaces/"+f.namespace, "/apis/apps/v1/namespaces/"+f.namespace+"/statefulsets/"
	database := "/apis/" + f.Group + "/v1/namespaces/" + f.namespace + "/databases/"
	const label = `{"metadata":{"labels":{"tried":"yes"}}}`
	accepted := []call{
		{"POST", core + "/configmaps", "", `{"metadata":{"name":"new"}}`},
		{"POST", core + "/events", "", `{"metadata":{"name":"seen"},"involvedObject":{"namespace":"` + f.namespace + `"}}`},
		{"PUT", core + "/configmaps/users-part-0", "", `{"metadata":{"name":"users-part-0"},"data":{"a":"b"}}`},
		{"PATCH", core + "/secrets/users-password", mergePatch, label},
		{"PATCH", core + "/pods/users-0", strategicPatch, label},
		{"PATCH", set + "users", jsonPatch, `[{"op":"add","path":"/spec/minReadySeconds","value":1}]`},
		{"PATCH", core + "/configmaps/applied?fieldManager=test", applyPatch, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"applied"}}`},
		{"PATCH", set + "orders/scale", mergePatch, `{"spec":{"replicas":0}}`},
		{"PATCH", database + "orders/status", mergePatch, `{"status":{"settings":"x"}}`},
		{"POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "", `{"spec":{"nonResourceAttributes":{"path":"/","verb":"get"}}}`},
		{"POST", core + "/pods/orders-0/eviction", "", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"orders-0"},"deleteOptions":null}`},
		{"DELETE", core + "/persistentvolumeclaims/orders-data", "", `{"dryRun":[]}`},
		{"DELETE", core + "/secrets/orders-password?gracePeriodSeconds=0", "", ""},
		{"DELETE", core + "/configmaps", "", ""},
		{"DELETE", database + "orders", "", `{"propagationPolicy":"Foreground"}`},
		{"DELETE", core, "", ""},
		{"DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/databases." + f.Group, "", ""},
		// This comes last, because the preview may end once every unit has been reconciled.
		{"PATCH", database + "users/status", mergePatch, `{"status":{"settings":"x"}}`},
	}
	refused := []call{
		{"POST", core + "/pods/users-0/exec?command=true&stdout=true", "", ""},
		{"GET", core + "/pods/users-0/exec?command=true&stdout=true", "", ""},
		{"POST", core + "/pods/users-0/attach?stdout=true", "", ""},
		{"POST", core + "/pods/users-0/portforward", "", ""},
		{"GET", core + "/pods/users-0/proxy/health", "", ""},
		{"PUT", core + "/services/none/proxy/settings", "", "{}"},
		{"POST", core + "/pods/users-0/binding", "", `{"metadata":{"name":"users-0"},"target":{"name":"none"}}`},
		{"POST", core + "/serviceaccounts/previewer/token", "", "{}"},
	}
	options := f.options(preview.Version{Sandbox: script(func(ctx context.Context, config *rest.Config) {
		for _, c := range refused {
			if _, err := c.send(ctx, config); !apierrors.IsForbidden(err) {
				t.Errorf("%v: %v", c, err)
			}
		}
		for _, c := range accepted {
			if _, err := c.send(ctx, config); err != nil {
				t.Errorf("%v: %v", c, err)
			}
		}
	})})
	options.Config = config

	found := run(t, options)

	f.expectOnlyDryRuns(t, "create configmaps", "create events", "update configmaps", "patch secrets", "patch pods", "patch statefulsets",
		"update databases/status", "create pods/eviction", "delete persistentvolumeclaims", "delete secrets", "delete configmaps",
		"delete databases", "delete namespaces", "delete customresourcedefinitions")
	if !reflect.DeepEqual(f.objects(t), before) {
		t.Error("the preview changed an object")
	}
	if len(found.Refusals) != len(refused) {
		t.Errorf("the refusals are %+v", found.Refusals)
	}
	want := []string{
		"delete Database orders: a root is deleted", "update StatefulSet orders: replicas go down",
		"delete PersistentVolumeClaim orders-data: a volume claim is deleted", "delete Secret orders-password: a Secret is deleted",
		"evict Pod orders-0: a Pod is evicted", "delete ConfigMap orders-part-0: ",
	}
	if got := summaries(unitOf(t, found, "orders").Changes); !slices.Equal(got, want) {
		t.Errorf("the changes are %q, want %q", got, want)
	}
	if got := summaries(found.Shared); !slices.Contains(got, "delete Namespace "+f.namespace+": a namespace is deleted") {
		t.Errorf("the shared changes are %q", got)
	}
}

func summaries(changes []result.Change) (lines []string) {
	for _, c := range changes {
		lines = append(lines, string(c.Action)+" "+c.Kind+" "+c.Name+": "+c.Reason)
	}
	return lines
}

func TestAServerOnThisNetworkGetsNoConnection(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	// The run with the network shows that the operator does try.
	for _, allowNetwork := range []bool{false, true} {
		database, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		harness.Check(t, err)
		t.Cleanup(func() { _ = database.Close() })
		local := f.sample(t, "2.0.0").Sandbox.(sandbox.Local)
		local.Command, local.AllowNetwork = append([]string{os.Args[0], "call-then-run", database.Addr().String()}, local.Command...), allowNetwork

		found := run(t, f.options(preview.Version{Sandbox: local}))

		expectVerdicts(t, found, map[string]result.Verdict{"orders": result.Changes, "users": result.Changes})
		own, err := new(net.Dialer).DialContext(t.Context(), "tcp", database.Addr().String())
		harness.Check(t, err)
		first, err := database.Accept()
		harness.Check(t, err)
		if connected := first.RemoteAddr().String() != own.LocalAddr().String(); connected != allowNetwork {
			t.Errorf("with AllowNetwork %t, the server got a connection: %t", allowNetwork, connected)
		}
		harness.Check(t, errors.Join(own.Close(), first.Close()))
	}
}

type notIsolated struct{}

func (notIsolated) Run(context.Context, http.Handler) error { return sandbox.ErrNotIsolated }

func TestAVersionThatIsNotIsolatedIsAnError(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	refusing, idle := preview.Version{Sandbox: notIsolated{}}, preview.Version{Sandbox: script(func(context.Context, *rest.Config) {})}
	for _, versions := range [][2]preview.Version{{refusing, idle}, {idle, refusing}} {
		options := f.options(versions[0])
		options.Running = &versions[1]
		if found, err := preview.Run(t.Context(), options); found != nil || !errors.Is(err, sandbox.ErrNotIsolated) {
			t.Errorf("Run() = %v, %v", found, err)
		}
	}
}
