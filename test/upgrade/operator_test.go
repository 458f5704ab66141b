package upgrade

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// operator is one installation of the sample operator, in a namespace that also names its ShardRules.
type operator struct {
	*harness.Cluster
	t         *testing.T
	name      string
	kind      harness.Databases
	elects    bool
	workload  client.Object
	template  *corev1.PodTemplateSpec
	databases []*unstructured.Unstructured
	running   map[types.UID]*runningPod
}

var helmMetadata = metav1.ObjectMeta{
	Labels:      map[string]string{"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": "operator"},
	Annotations: map[string]string{"meta.helm.sh/release-name": "operator", "argocd.argoproj.io/tracking-id": "operator"},
}

// newOperator prepares a Deployment at version 1.0.0, which a test may change before it calls install.
func newOperator(t *testing.T, cluster *harness.Cluster, elects bool) *operator {
	o := &operator{Cluster: cluster, t: t, name: cluster.Namespace(t, "operator"), kind: cluster.NewDatabases(t), elects: elects, running: map[types.UID]*runningPod{}}
	deployment := o.deployment("operator")
	o.workload, o.template = deployment, &deployment.Spec.Template
	return o
}

func (o *operator) metadata(name string) metav1.ObjectMeta {
	metadata := *helmMetadata.DeepCopy()
	metadata.Namespace, metadata.Name = o.name, name
	return metadata
}

func (o *operator) deployment(name string) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: o.metadata(name), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": name}},
			Spec: corev1.PodSpec{
				ServiceAccountName: "operator",
				Containers: []corev1.Container{{
					Name: "operator", Image: "example.com/operator:1.0.0",
					EnvFrom: []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}}},
				}},
			},
		},
	}}
}

func (o *operator) useStatefulSet() *appsv1.StatefulSet {
	spec := o.deployment("operator").Spec
	set := &appsv1.StatefulSet{ObjectMeta: o.metadata("operator"), Spec: appsv1.StatefulSetSpec{Selector: spec.Selector, Template: spec.Template}}
	o.workload, o.template = set, &set.Spec.Template
	return set
}

// install creates the operator's objects, and waits for its Pod to exist.
func (o *operator) install() {
	o.Create(o.t,
		&corev1.ServiceAccount{ObjectMeta: o.metadata("operator")},
		&corev1.ConfigMap{ObjectMeta: o.metadata("settings"), Data: map[string]string{"IMAGE": "old"}},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: o.name}, Rules: o.kind.Permissions()},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: o.name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: o.name},
			Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: o.name, Name: "operator"}},
		},
		o.workload)
	harness.Eventually(o.t, "the operator has a Pod", func() error {
		if len(o.pods()) == 0 {
			return errors.New("it has none")
		}
		return nil
	})
}

// start installs the operator with two Databases, and runs it until it has reconciled them.
func (o *operator) start() {
	o.install()
	fleet := o.Namespace(o.t, "fleet")
	for _, name := range []string{"orders", "users"} {
		o.databases = append(o.databases, o.kind.New(fleet, name))
		o.Create(o.t, o.databases[len(o.databases)-1])
	}
	o.waitVersion("1.0.0")
}

// setVersion is the user's own upgrade or rollback.
func (o *operator) setVersion(version string) {
	patch := fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{"name": "operator", "image": "example.com/operator:%s"}]}}}}`, version)
	harness.Check(o.t, o.Client.Patch(o.t.Context(), o.workload, client.RawPatch(types.StrategicMergePatchType, []byte(patch))))
}

func (o *operator) setSettings(value string) {
	o.Patch(o.t, &corev1.ConfigMap{ObjectMeta: o.metadata("settings")}, fmt.Sprintf(`{"data": {"IMAGE": %q}}`, value))
}

// waitVersion changes each Database, and waits until this version has reconciled the change.
func (o *operator) waitVersion(version string) {
	o.t.Helper()
	for _, database := range o.databases {
		o.Patch(o.t, database, fmt.Sprintf(`{"spec": {"nudge": %q}}`, harness.UniqueName("nudge")))
	}
	for _, database := range o.databases {
		harness.Eventually(o.t, "version "+version+" has reconciled "+database.GetName(), func() error {
			o.syncPods()
			harness.Check(o.t, o.Client.Get(o.t.Context(), client.ObjectKeyFromObject(database), database))
			if status := harness.StatusOf(o.t, database); status.OperatorVersion != version || status.Conditions[0].ObservedGeneration != database.GetGeneration() {
				return fmt.Errorf("its status is %+v", status)
			}
			return nil
		})
	}
}

// description names the leader lease even if the operator does not elect, as a preset would.
func (o *operator) description() *rules.ShardRules {
	description := o.kind.Rules()
	description.SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRules"))
	description.Name, description.Spec.Shards, description.Spec.DefaultShard = o.name, nil, ""
	return description
}

// adoptArgs names the operator's own workload, unless the arguments start with another.
func (o *operator) adoptArgs(more ...string) []string {
	text, err := yaml.Marshal(o.description())
	harness.Check(o.t, err)
	file := filepath.Join(o.t.TempDir(), "rules.yaml")
	harness.Check(o.t, os.WriteFile(file, text, 0o600))
	if len(more) == 0 || strings.HasPrefix(more[0], "-") {
		kind, err := o.Client.GroupVersionKindFor(o.workload)
		harness.Check(o.t, err)
		more = append(more, kind.Kind+"/operator")
	}
	return append([]string{"adopt", "-n", o.name, "--rules-file", file}, more...)
}

func (o *operator) rules() *rules.ShardRules {
	var shardRules rules.ShardRules
	harness.Check(o.t, o.Client.Get(o.t.Context(), client.ObjectKey{Name: o.name}, &shardRules))
	return &shardRules
}

// expectShards compares the rules' shards with the text "NAME [IMAGES]" of each.
func (o *operator) expectShards(want ...string) {
	o.t.Helper()
	var got []string
	for _, shard := range o.rules().Spec.Shards {
		got = append(got, fmt.Sprint(shard.Name, " ", shard.Images.List()))
	}
	if !slices.Equal(got, want) {
		o.t.Fatalf("the shards are %q, want %q", got, want)
	}
}

// run runs a command that must succeed, and meanwhile runs the Pods.
func (o *operator) run(args ...string) harness.Result {
	o.t.Helper()
	command := harness.StartProgram(o.t, "shardgate", harness.Build(o.t, "cmd/shardgate"), args, "KUBECONFIG="+o.Kubeconfig)
	if code := o.await(command); code != 0 {
		o.t.Fatalf("shardgate %s exited with %d:\n%s", strings.Join(args, " "), code, command.Log())
	}
	return harness.Result{Stdout: command.Log()}
}

// await runs the Pods until a command has ended, and returns its exit code.
func (o *operator) await(command *harness.Program) int {
	o.t.Helper()
	harness.EventuallyWithin(o.t, commandLimit, "the command has ended", func() error {
		if o.syncPods(); command.Running() {
			return errors.New("it runs")
		}
		return nil
	})
	return command.WaitExit(o.t)
}

func (o *operator) waitGone(object client.Object) {
	o.t.Helper()
	harness.Eventually(o.t, object.GetName()+" is gone", func() error {
		if err := o.Client.Get(o.t.Context(), client.ObjectKeyFromObject(object), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("it is still there (%w)", err)
		}
		return nil
	})
}

// unchangedBy runs a command, and fails if it has changed anything.
func (o *operator) unchangedBy(args ...string) harness.Result {
	o.t.Helper()
	before := o.inventory()
	result := o.Shardgate(o.t, args...)
	if diff := cmp.Diff(before, o.inventory()); diff != "" {
		o.t.Errorf("shardgate %s has changed the cluster:\n%s", strings.Join(args, " "), diff)
	}
	return result
}

// refuses expects one line that has the text, and no change.
func (o *operator) refuses(code int, text string, args ...string) {
	o.t.Helper()
	result := o.unchangedBy(args...)
	message, _, _ := strings.Cut(result.Stderr, "See '")
	if result.ExitCode != code || result.Stdout != "" || !strings.Contains(message, text) || strings.Count(message, "\n") != 1 {
		o.t.Errorf("shardgate %s gave %+v, want exit code %d and one line with %q", strings.Join(args, " "), result, code, text)
	}
}

// printed returns the manifests of --print, which must change nothing. So must --dry-run.
func (o *operator) printed(args ...string) (objects []*unstructured.Unstructured, result harness.Result) {
	o.t.Helper()
	dryRun := o.unchangedBy(append(args, "--dry-run", "-o", "json")...)
	var plan upgrade.Plan
	if err := json.Unmarshal([]byte(dryRun.Stdout), &plan); err != nil || len(plan.Steps) == 0 || plan.Steps[0].Done {
		o.t.Fatalf("shardgate %s --dry-run gave %+v (%v)", strings.Join(args, " "), dryRun, err)
	}
	if result = o.unchangedBy(append(args, "--print")...); result.ExitCode != 0 {
		o.t.Fatalf("shardgate %s --print gave %+v", strings.Join(args, " "), result)
	}
	documents, err := manifest.Read("the output", strings.NewReader(result.Stdout))
	harness.Check(o.t, err)
	for _, document := range documents {
		objects = append(objects, document.Objects...)
	}
	return objects, result
}

// inventory describes every object of this operator that a command might create, change or delete, apart from Pods.
// Those come and go as their controllers see fit, and no command deletes one before it has written something else.
func (o *operator) inventory() map[string]string {
	found := map[string]string{}
	for version, kinds := range map[string][]string{
		"v1":                           {"ConfigMap", "Secret", "ServiceAccount"},
		"apps/v1":                      {"Deployment", "StatefulSet"},
		"rbac.authorization.k8s.io/v1": {"Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"},
		rules.GroupVersion.String():    {"ShardRules", "ShardRollout"},
	} {
		for _, kind := range kinds {
			list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: version, Kind: kind + "List"}}
			harness.Check(o.t, o.Client.List(o.t.Context(), list))
			for _, object := range list.Items {
				if object.Namespace != o.name && object.Name != o.name && object.Labels[rules.RulesLabel] != o.name {
					continue
				}
				state := object.ResourceVersion
				if object.Generation > 0 { // Its status may change meanwhile.
					state = fmt.Sprint(object.Generation, object.Labels, object.Annotations["shardgate.dev/upgrade"])
				}
				found[kind+" "+object.Namespace+"/"+object.Name] = string(object.UID) + " " + state
			}
		}
	}
	return found
}
