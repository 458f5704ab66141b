package rules_test

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"shardgate.dev/shardgate/rules"
)

func presetTraits(t *testing.T, preset, kind, fields string) rules.Traits {
	t.Helper()
	root := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{kind: "+kind+", metadata: {namespace: shop, generation: 2}, "+fields+"}"), &root.Object); err != nil {
		t.Fatal(err)
	}
	policy := compile(t, "preset: ["+preset+"]")
	for _, described := range policy.Operator.Roots {
		if described.Kind == kind {
			return policy.Traits(described.GroupKind, root)
		}
	}
	t.Fatalf("%s has no root kind %s", preset, kind)
	return rules.Traits{}
}

// An expression that fails counts as busy, so such a root would never move.
func TestARootWithNoStatusIsNotBusy(t *testing.T) {
	for _, preset := range rules.Presets() {
		for _, root := range compile(t, "preset: ["+preset+"]").Operator.Roots {
			for _, fields := range []string{"", "status: {}"} {
				if got := presetTraits(t, preset, root.Kind, fields); got.Busy {
					t.Errorf("%s: a %s with {%s} is busy: %v", preset, root.Kind, fields, got.BusyError)
				}
			}
		}
	}
}

func TestPresetsTellWhenARootIsBusy(t *testing.T) {
	for _, c := range []struct{ preset, kind, busy, idle string }{
		{"eck", "Elasticsearch", "phase: MigratingData", "phase: ApplyingChanges"},
		{"cass-operator", "CassandraDatacenter", "conditions: [{type: ScalingDown, status: 'True'}]", "conditions: [{type: ScalingDown, status: 'False'}, {type: Updating, status: 'True'}]"},
		{"cass-operator", "CassandraTask", "active: 1", "succeeded: 3"},
		{"k8ssandra", "MedusaRestoreJob", "startTime: now, finishTime: null", "startTime: then, finishTime: now"},
		{"extendeddaemonset", "ExtendedDaemonSet", "state: Canary", "state: Canary Failed"},
		{"cloudnative-pg", "Cluster", "phase: Failing over", "phase: Upgrading cluster"},
		{"cloudnative-pg", "Backup", "phase: running", "phase: failed"},
		{"zalando-postgres", "postgresql", "PostgresClusterStatus: Updating", "PostgresClusterStatus: UpdateFailed"},
	} {
		for status, want := range map[string]bool{c.busy: true, c.idle: false} {
			if got := presetTraits(t, c.preset, c.kind, "status: {"+status+"}"); got.Busy != want || got.BusyError != nil {
				t.Errorf("a %s with {%s}: busy is %v (%v), want %v", c.kind, status, got.Busy, got.BusyError, want)
			}
		}
	}
}

func TestAnExtendedDaemonSetIsHealthyDespiteAFewUnresponsiveNodes(t *testing.T) {
	for counts, want := range map[string]bool{
		"ready: 10, upToDate: 10, ignoredUnresponsiveNodes: 0": true,
		"ready: 9, upToDate: 9, ignoredUnresponsiveNodes: 1":   true,
		"ready: 8, upToDate: 9, ignoredUnresponsiveNodes: 1":   false,
		"ready: 9, upToDate: 8, ignoredUnresponsiveNodes: 1":   false,
		"ready: 0, upToDate: 0, ignoredUnresponsiveNodes: 10":  false,
	} {
		if got := presetTraits(t, "extendeddaemonset", "ExtendedDaemonSet", "status: {state: Running, desired: 10, "+counts+"}"); got.Healthy != want {
			t.Errorf("with %s, healthy is %v", counts, got.Healthy)
		}
	}
}

func TestPresetsGroupRootsThatShareAnObject(t *testing.T) {
	for _, c := range []struct{ preset, kind, fields, want string }{
		{"cert-manager", "Certificate", "spec: {secretName: shop-tls}", "shop-tls"},
		{"extendeddaemonset", "ExtendedDaemonsetSetting", "", "shop"},
		{"prometheus-operator", "Alertmanager", "", "Alertmanager"},
	} {
		if got := presetTraits(t, c.preset, c.kind, c.fields).Group; got != c.want {
			t.Errorf("the group of a %s is %q, want %q", c.kind, got, c.want)
		}
	}
}
