package upgrade

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/snapshot"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// testSnapshot begins and cancels an upgrade that changes only a ConfigMap which the operator lists by its label.
func testSnapshot(t *testing.T, cluster *harness.Cluster) {
	o := newOperator(t, cluster, true)
	images := &corev1.ConfigMap{ObjectMeta: o.metadata("images"), Data: map[string]string{"database": "old"}}
	images.Labels["config"] = "image"
	o.Create(t, images)
	o.start()
	o.run(o.adoptArgs()...)
	o.EditRules(t, o.name, func(spec *rules.ShardRulesSpec) {
		spec.ConfigMaps = []rules.ConfigMapSelector{{MatchLabels: map[string]string{"config": "image"}}, {Name: "overrides"}}
	})
	o.run("upgrade", "begin", o.name)
	o.refuses(1, "has not changed", "rollout", "start", o.name, "--steps=100%")
	o.Patch(t, images, `{"data": {"database": "new"}}`)

	var stored corev1.ConfigMap
	key := client.ObjectKey{Namespace: o.name, Name: "operator-snapshot-v1-0-0"}
	harness.Check(t, o.Client.Get(t.Context(), key, &stored))
	taken, err := snapshot.Parse([]byte(stored.Data[snapshot.Key]))
	harness.Check(t, err)
	if !*stored.Immutable || stored.Labels["config"] != "" || len(taken.ConfigMaps) != 1 || taken.ConfigMaps[0].Data["database"] != "old" ||
		!taken.Selects("images-2", taken.ConfigMaps[0].Labels) || !taken.Selects("overrides", nil) {
		t.Errorf("the snapshot is %+v", stored)
	}
	var frozen []string
	for _, pod := range o.pods() {
		proxy := pod.Spec.InitContainers[0]
		for _, volume := range pod.Spec.Volumes {
			i := slices.IndexFunc(proxy.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume.Name })
			if i >= 0 && volume.ConfigMap != nil && volume.ConfigMap.Name == key.Name && volume.ConfigMap.Optional == nil &&
				slices.Contains(proxy.Args, "--frozen-configmaps="+proxy.VolumeMounts[i].MountPath+"/"+snapshot.Key) {
				frozen = append(frozen, pod.Labels[rules.ShardLabel])
			}
		}
	}
	if !slices.Equal(frozen, []string{"v1-0-0"}) {
		t.Errorf("the proxies of shards %q read the snapshot, want only the copy's", frozen)
	}

	// The change counts as an upgrade, so the copy stays until it has been rolled back.
	if plan := o.unchangedBy("rollout", "start", o.name, "--steps=100%", "--dry-run"); plan.ExitCode != 0 || !strings.Contains(plan.Stdout, "its configuration changed") {
		t.Errorf("rollout start gave %+v", plan)
	}
	o.run("upgrade", "cancel", o.name)
	harness.Check(t, o.Client.Get(t.Context(), key, &stored))
	o.Patch(t, images, `{"data": {"database": "old"}}`)
	o.run("upgrade", "cancel", o.name)
	if err := o.Client.Get(t.Context(), key, &stored); !apierrors.IsNotFound(err) {
		t.Errorf("the snapshot has outlasted the copy: %v", err)
	}
}
