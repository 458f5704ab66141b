package preview

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/internal/test/harness"
)

// TestTheCommandPreviewsALocalProgram runs on a cluster in which the running version still leads.
func TestTheCommandPreviewsALocalProgram(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	databases := cluster.NewDatabases(t)
	namespace := cluster.Namespace(t, "command")
	databases.StartOperator(t, cluster.Kubeconfig, "1.0.0", "--claims", "--namespace="+namespace)
	orders, accounts := databases.New(namespace, "orders"), databases.New(namespace, "accounts")
	cluster.Create(t, orders, accounts)
	cluster.WaitReconciled(t, "1.0.0", orders, accounts)
	var password corev1.Secret
	harness.Check(t, cluster.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "orders-password"}, &password))

	// The file has a byte-order mark and CRLF, as an editor on Windows saves it.
	description := fmt.Sprintf("\ufeffapiVersion: shardgate.dev/v1alpha1\r\nkind: ShardRules\r\nspec:\r\n  roots: [{group: %s, kind: Database, childLabels: [{name: %s}]}]\r\n  leases: [%s]\r\n",
		databases.Group, databases.ChildLabel(), databases.Lease())
	operator := []string{harness.Build(t, "test/operator"), "--group=" + databases.Group, "--lease=" + databases.Lease(), "--claims", "--namespace=" + namespace}
	for name, test := range map[string]struct {
		flags, next []string
		code        int
		want        string
	}{
		"text":     {flags: []string{"--running", "'" + strings.Join(operator, "' '") + "'"}, code: 0, want: "Verdict: unchanged. Of 2 units: 2 unchanged."},
		"markdown": {flags: []string{"-o", "markdown"}, next: []string{"--version=2.0.0"}, code: 3, want: "- **restarts**, 2 units: StatefulSet updated"},
		"yaml":     {flags: []string{"-o", "yaml"}, next: []string{"--no-such-flag"}, code: 4, want: "--operator-log"},
		"json":     {flags: []string{"-o", "json"}, next: []string{"--delete-claims=orders"}, code: 5, want: `"name": "orders-data"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			page := filepath.Join(t.TempDir(), "preview.html")
			got := cluster.ShardgateWithInput(t, description, slices.Concat([]string{"preview", "--rules-file=-", "--html", page}, test.flags, []string{"--"}, operator, test.next)...)
			if got.ExitCode != test.code || !strings.Contains(got.Stdout, test.want) || !strings.Contains(got.Stderr, "of 2 units reconciled") {
				t.Fatalf("want exit code %d and %q, got %d:\n%s\n%s", test.code, test.want, got.ExitCode, got.Stdout, got.Stderr)
			}
			if name == "json" || name == "yaml" {
				saved, err := result.Read(name, strings.NewReader(got.Stdout))
				if err != nil || saved.Verdict.ExitCode() != test.code {
					t.Errorf("a rollout would read the output as %+v (%v)", saved, err)
				}
			}
			html, err := os.ReadFile(page)
			harness.Check(t, err)
			if !strings.Contains(string(html), "Database "+namespace+"/orders") {
				t.Errorf("the HTML report does not name the unit:\n%s", html)
			}
			for _, secret := range []string{string(password.Data["password"]), base64.StdEncoding.EncodeToString(password.Data["password"])} {
				if strings.Contains(got.Stdout+got.Stderr+string(html), secret) {
					t.Error("the password is shown")
				}
			}
		})
	}
}

func TestTheCommandSaysWhatIsWrongWithItsInput(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	const deployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: %s}\nspec: {template: {spec: {containers: [{name: a, image: a}, {name: b, image: b}]}}}\n---\n"
	one, two := fmt.Sprintf(deployment, "manager"), fmt.Sprintf(deployment+deployment, "manager", "webhook")
	for _, test := range []struct {
		line, input string
		code        int
		want        string
	}{
		{"-- true", "", 2, "[preset rules rules-file] is required"},
		{"eck", "", 2, "after --"},
		{"--preset eck", "", 2, "name the next version"},
		{"--preset elastic -- true", "", 2, "choose from"},
		{"--preset eck --image a -- true", "", 2, "cannot go with a program"},
		{"--preset eck --image a --running true", "", 2, "--running goes with"},
		{"--preset eck --namespaces Shop -- true", "", 2, `"Shop"`},
		{"--preset eck --timeout 0s -- true", "", 2, "--timeout"},
		{"--preset eck -o html -- true", "", 2, "markdown"},
		{"--preset eck -- ./absent", "", 1, "cannot run the operator"},
		{"--preset eck --html absent/report.html -- true", "", 1, "cannot write --html"},
		{"--preset eck --crds - -- true", one, 1, "has no CustomResourceDefinition"},
		{"--preset eck --image a", "", 1, "--workload"},
		{"--preset eck --image a --workload sts/absent", "", 1, "check --workload and -n"},
		{"--preset eck -f -", "# nothing\n", 1, "has no manifest"},
		{"--preset eck -f -", "apiVersion: v1\nkind: ConfigMap\n", 1, "no Deployment or StatefulSet"},
		{"--preset eck -f -", two, 1, "deployment/manager, deployment/webhook: name each"},
		{"--preset eck -f - --workload deploy/other", two, 1, "one of deployment/manager, deployment/webhook"},
		{"--preset eck -f -", one, 1, "pass --proxy-image"},
		{"--preset eck -f - --proxy-image s", one, 1, "--container"},
	} {
		got := cluster.ShardgateWithInput(t, test.input, strings.Fields("preview "+test.line)...)
		if got.ExitCode != test.code || !strings.Contains(got.Stderr, test.want) {
			t.Errorf("preview %s: exit code %d and %q, want %d and %q", test.line, got.ExitCode, got.Stderr, test.code, test.want)
		}
	}
}
