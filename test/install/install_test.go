package install_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestInstallLeavesAnotherControllerAlone(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: rules.ControllerName},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: rules.ControllerName},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "platform", Name: rules.ControllerName}},
	}
	c.Create(t, binding)
	refuses := func(exitCode int, want string, args ...string) {
		t.Helper()
		if result := c.Shardgate(t, append([]string{"install"}, args...)...); result.ExitCode != exitCode || !strings.Contains(result.Stderr, want) {
			t.Errorf("install %q: want %q, got %+v", args, want, result)
		}
	}
	refuses(1, "pass --system-namespace platform", "--image", proxyImage)
	c.Patch(t, binding, `{"metadata":{"labels":{"app.kubernetes.io/managed-by":"Helm"}}}`)
	refuses(1, "helm upgrade", "--image", proxyImage)
	refuses(2, "not an image reference", "--image", "")
	refuses(2, "--system-namespace", "--image", proxyImage, "--system-namespace", "a: b")
}

func TestInjectSetsTheSidecarsResources(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	operator := readFile(t, "testdata/operator.yaml")
	resources := func(flags ...string) corev1.ResourceRequirements {
		objects := parse(t, inject(t, c, operator, "databases", "stable", flags...))
		var deployment appsv1.Deployment
		harness.Check(t, manifest.Decode(objects[len(objects)-1], &deployment))
		return deployment.Spec.Template.Spec.InitContainers[0].Resources
	}
	if got := resources(); got.Limits.Cpu().IsZero() || got.Limits.Memory().IsZero() || got.Requests.Cpu().IsZero() || got.Requests.Memory().IsZero() {
		t.Errorf("a ResourceQuota would refuse the default: %+v", got)
	}
	if got := resources("--requests", "cpu=2, memory=1Gi", "--limits="); got.Requests.Memory().String() != "1Gi" || len(got.Limits) > 0 {
		t.Errorf("with flags: %+v", got)
	}
	for flag, want := range map[string]string{"--limits=memory": "a quantity", "--requests=cpus=1": "a quantity", "--requests=cpu=2": "above its limit"} {
		result := c.ShardgateWithInput(t, operator, "inject", "--rules=databases", "--shard=stable", "--image=shardgate", flag)
		if result.ExitCode != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: got %+v", flag, result)
		}
	}
}
