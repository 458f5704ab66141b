package upgrade

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func testBadWorkloads(t *testing.T, cluster *harness.Cluster) {
	o := newOperator(t, cluster, true)
	o.install()
	for name, edit := range map[string]func(*appsv1.DeploymentSpec){
		"second": func(spec *appsv1.DeploymentSpec) {
			spec.Template.Labels["component"], spec.Template.Labels["build"] = "manager", "1234"
		},
		"asleep": func(spec *appsv1.DeploymentSpec) { spec.Replicas = new(int32(0)) },
		"crowded": func(spec *appsv1.DeploymentSpec) {
			spec.Template.Spec.Containers = append(spec.Template.Spec.Containers, corev1.Container{Name: "exporter", Image: "example.com/exporter"})
		},
		"wayward": func(spec *appsv1.DeploymentSpec) {
			spec.Template.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "KUBECONFIG", Value: "/etc/kubeconfig"}}
		},
		"twin": func(spec *appsv1.DeploymentSpec) {
			spec.Selector.MatchLabels["app"], spec.Template.Labels["app"] = "crowd", "crowd"
		},
		"sibling": func(spec *appsv1.DeploymentSpec) {
			spec.Selector.MatchLabels = map[string]string{"app": "second", "component": "webhook"}
			spec.Template.Labels = spec.Selector.MatchLabels
		},
		"other-twin": func(spec *appsv1.DeploymentSpec) {
			spec.Selector.MatchLabels["app"], spec.Template.Labels["app"] = "crowd", "crowd"
		},
	} {
		deployment := o.deployment(name)
		edit(&deployment.Spec)
		o.Create(t, deployment)
	}

	o.refuses(1, "there is no Deployment absent in namespace "+o.name, o.adoptArgs("deploy/absent")...)
	o.refuses(1, "there is no StatefulSet operator", o.adoptArgs("sts/operator")...)
	o.refuses(1, "--container", o.adoptArgs("deploy/crowded")...)
	o.refuses(1, "operator, exporter", o.adoptArgs("deploy/crowded", "--container=manager")...)
	o.refuses(1, "scale it up", o.adoptArgs("deploy/asleep")...)
	o.refuses(1, "KUBECONFIG", o.adoptArgs("deploy/wayward")...)
	o.refuses(1, "other-twin", o.adoptArgs("deploy/twin")...)
	o.refuses(1, "--preset", "adopt", "-n", o.name, "deploy/operator")
	o.refuses(1, "none of the operator's kinds", "adopt", "-n", o.name, "deploy/operator", "--preset=eck")
	o.refuses(1, "there is no ShardRules", "upgrade", "begin", o.name)
	o.refuses(1, "there is no ShardRules", "remove", o.name)
	if objects, _ := o.printed(o.adoptArgs("deploy/crowded", "--container=operator")...); len(objects) == 0 {
		t.Error("with --container, adopt printed nothing")
	}

	objects, result := o.printed(o.adoptArgs("deploy/second")...)
	var printed rules.ShardRules
	harness.Check(t, manifest.Decode(objects[len(objects)-1], &printed))
	if got := printed.Spec.Pods[0].Key(); got != "app=second,!batch.kubernetes.io/job-name,component=manager" || !strings.Contains(result.Stderr, "the label component") {
		t.Errorf("beside a sibling, the selector is %s and the notes are %q", got, result.Stderr)
	}

	if limit := printed.Spec.MaxMovesPerEdit; limit == nil || *limit != 10 {
		t.Errorf("adopt sets maxMovesPerEdit to %v, want 10", limit)
	}

	t.Log("A role of the user's has the name that adopt would give its own")
	foreign := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "shardgate:controller:" + o.name}}
	o.Create(t, foreign)
	o.refuses(1, "this command did not create it", o.adoptArgs()...)
	harness.Check(t, o.Client.Delete(t.Context(), foreign))

	t.Log("The units are held unless a Pod of the workload is seen to lead")
	const hold = "Hold all units"
	if result := o.unchangedBy(o.adoptArgs("--dry-run")...); !strings.Contains(result.Stdout, hold) {
		t.Errorf("with no leader, the plan is %+v", result)
	}
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.name, Name: o.kind.Lease()},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(o.podOf("component", "manager") + "_1234"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
	}
	o.Create(t, lease)
	if result := o.unchangedBy(o.adoptArgs("deploy/second", "--dry-run")...); result.ExitCode != 0 || strings.Contains(result.Stdout, hold) {
		t.Errorf("with a leader, the plan is %+v", result)
	}
	o.refuses(1, "name all the operator's workloads", o.adoptArgs()...)
	t.Log("A sibling's Pod is not the workload's, though its selector matches")
	o.Patch(t, lease, fmt.Sprintf(`{"spec": {"holderIdentity": %q}}`, o.podOf("component", "webhook")))
	o.refuses(1, "name all the operator's workloads", o.adoptArgs("deploy/second")...)
}

func (o *operator) podOf(label, value string) (name string) {
	harness.Eventually(o.t, value+" has a Pod", func() error {
		var pods corev1.PodList
		if err := o.Client.List(o.t.Context(), &pods, client.InNamespace(o.name), client.MatchingLabels{label: value}); err != nil || len(pods.Items) == 0 {
			return fmt.Errorf("it has none (%w)", err)
		}
		name = pods.Items[0].Name
		return nil
	})
	return name
}

func testOutOfOrder(t *testing.T, cluster *harness.Cluster) {
	o := newOperator(t, cluster, true)
	o.start()
	begin, finish, cancel := []string{"upgrade", "begin", o.name}, []string{"upgrade", "finish", o.name}, []string{"upgrade", "cancel", o.name}
	start := func(steps string) []string {
		return []string{"rollout", "start", o.name, "--manual", "--min-healthy=0s", "--steps=" + steps}
	}

	o.run(o.adoptArgs()...)
	o.refuses(1, "has already adopted", o.adoptArgs()...)
	o.refuses(1, "has already adopted", o.adoptArgs("--name=another")...)
	for _, args := range [][]string{start("100%"), finish, cancel} {
		o.refuses(1, "no upgrade of "+o.name+" is in progress", args...)
	}
	o.refuses(1, "choose another name", append(begin, "--shard=v1-0-0")...)
	o.refuses(1, "no such Secret", append(begin, "--freeze-secret=absent")...)
	o.refuses(1, "not a glob", append(begin, "--image=a b")...)

	left := &rules.ShardRollout{ObjectMeta: metav1.ObjectMeta{Name: o.name}, Spec: rules.ShardRolloutSpec{ShardRules: o.name, From: "v1-0-0", To: "next", Steps: []rules.Step{{Percent: 100}}}}
	o.Create(t, left)
	o.refuses(1, "is left from earlier", begin...)
	harness.Check(t, o.Client.Delete(t.Context(), left))
	o.waitGone(left)

	t.Log("With no kubelet at work, the command waits until it is stopped")
	if result := o.Shardgate(t, append(begin, "--image=*/operator:2.*", "--timeout=10s")...); result.ExitCode != 1 || !strings.Contains(result.Stderr, "again to go on") {
		t.Fatalf("a begin that cannot end gave %+v", result)
	}
	o.refuses(1, "`shardgate upgrade begin` has not finished", start("100%")...)
	o.run(append(begin, "--image=*/operator:2.*")...)
	o.expectShards("v1-0-0 []", "v2 [*/operator:2.* */operator:1.0.0]")
	o.refuses(1, "has already begun", begin...)
	o.refuses(1, "the new version does not run yet", start("100%")...)
	o.refuses(1, "still has 2 units", finish...)
	o.refuses(1, "is in progress", "remove", o.name)
	o.setVersion("3.0.0")
	o.refuses(1, "which shard v2 does not take", start("100%")...)
	o.setVersion("2.0.0")
	o.refuses(1, "names namespace stagign", start("ns:stagign,100%")...)

	t.Log("The upgrade is rolled back while the command waits for the new Pod")
	waiting := harness.StartProgram(t, "start", harness.Build(t, "cmd/shardgate"), start("1,100%"), "KUBECONFIG="+o.Kubeconfig)
	waiting.WaitLog(t, "waiting for")
	o.setVersion("1.0.0")
	if code := o.await(waiting); code != 1 || !strings.Contains(waiting.Log(), "has not changed since") {
		t.Fatalf("it exited with %d:\n%s", code, waiting.Log())
	}
	o.setVersion("2.0.0")

	o.run(start("1,100%")...)
	o.run(start("1,100%")...)
	o.refuses(1, "has already started, with other settings", start("100%")...)
	if result := o.Shardgate(t, "rollout", "status", o.name, "--wait"); result.ExitCode != 3 {
		t.Fatalf("the rollout did not reach its gate: %+v", result)
	}
	o.refuses(1, "still has 1 unit", finish...)

	o.refuses(1, "not safe to apply yet", append(cancel, "--print")...)

	t.Log("The copy is deleted by mistake")
	frozen := &appsv1.Deployment{ObjectMeta: o.metadata("operator-v1-0-0")}
	harness.Check(t, o.Client.Delete(t.Context(), frozen))
	o.refuses(1, "to make it again", cancel...)
	o.refuses(1, "--use-current-config", begin...)
	o.run(append(begin, "--use-current-config")...)

	t.Log("A rollback that leaves the new configuration does not get the units unasked")
	o.run(cancel...)
	o.setVersion("1.0.0")
	o.setSettings("new")
	if result := o.unchangedBy(cancel...); !strings.Contains(result.Stdout, "--accept-changes") {
		t.Errorf("cancel gave %+v", result)
	}
	if result := o.run(append(cancel, "--accept-changes")...); !strings.Contains(result.Stdout, "Stop the copy first") {
		t.Errorf("a configuration that may not elect was started beside the copy:\n%s", result.Stdout)
	}
	o.expectShards("v1-0-0 [*/operator:1.0.0]")
	o.waitVersion("1.0.0")

	t.Log("The operator is upgraded before begin")
	o.setVersion("2.0.0")
	o.refuses(1, "would take every unit at once", "remove", o.name)
	o.refuses(1, "--use-current-config", begin...)
	o.run(append(begin, "--use-current-config")...)
	o.waitVersion("1.0.0")
}

// testFailedAdoption leaves no room for another Pod, so that adopt cannot try the webhook out.
func testFailedAdoption(t *testing.T, cluster *harness.Cluster) {
	o := newOperator(t, cluster, false)
	o.start()
	before, pod := o.inventory(), o.podOf("app", "operator")
	quota := &corev1.ResourceQuota{ObjectMeta: o.metadata("pods"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}}}
	o.Create(t, quota)
	quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: quota.Spec.Hard}
	harness.Check(t, o.Client.Status().Update(t.Context(), quota))

	adopt := harness.StartProgram(t, "adopt", harness.Build(t, "cmd/shardgate"), o.adoptArgs(), "KUBECONFIG="+o.Kubeconfig)
	adopt.WaitLog(t, "exceeded quota")
	if code := adopt.Stop(t); code != 1 {
		t.Errorf("the interrupted adopt exited with %d", code)
	}

	t.Log("The ShardRules vanishes, and is created again")
	vanishing := o.rules()
	harness.Eventually(t, "it is gone", func() error {
		harness.Check(t, client.IgnoreNotFound(o.Client.Delete(t.Context(), vanishing)))
		err := o.Client.Patch(t.Context(), vanishing, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`)))
		if !apierrors.IsNotFound(err) {
			return fmt.Errorf("it is still there (%w)", err)
		}
		return nil
	})
	o.refuses(1, "has vanished", "remove", o.name)
	adopt = harness.StartProgram(t, "adopt", harness.Build(t, "cmd/shardgate"), o.adoptArgs(), "KUBECONFIG="+o.Kubeconfig)
	adopt.WaitLog(t, "exceeded quota")
	adopt.Stop(t)

	o.run("remove", o.name)
	o.expectObjects(before)
	o.expectNoTrace()
	if now := o.podOf("app", "operator"); now != pod {
		t.Errorf("Pod %s was replaced by %s", pod, now)
	}
}
