package pods_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
)

// The proxy ends a process in another container with no privilege, and the kubelet starts that again.
func TestHandoverByRestart(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "restart", shape{})
	o.run(t, "kubectl", "label", "namespace", o.name, "pod-security.kubernetes.io/enforce=restricted")
	installer := helm{o}
	installer.deploy(t, v1)
	f := newFleet(t, o, o.name+"-staging", v1)
	rulesFile := o.rulesFile(t)
	described, err := os.ReadFile(rulesFile)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(rulesFile, append(described, "  handover: Restart\n"...), 0o600))
	o.run(t, "shardgate", "adopt", o.workloads()[0], "-n", o.name, "--name", o.name, "--rules-file", rulesFile)

	expectRestarts := func(r release, want int32) {
		t.Helper()
		pod := o.waitReconciling(t, r)[0]
		log, err := o.try(t.Context(), "kubectl", "logs", "-n", o.name, pod.Name, "-c", "shardgate")
		harness.Check(t, err)
		// On a busy machine the proxy's Lease can lapse, and the proxy then rightly restarts an operator whose write it refused.
		want += int32(strings.Count(log, "was refused while every fence was shut"))
		if operator, proxy := pod.Status.ContainerStatuses[0].RestartCount, pod.Status.InitContainerStatuses[0].RestartCount; operator != want || proxy != 0 {
			t.Errorf("%s was restarted %d times and its proxy %d times, want %d and 0", r, operator, proxy, want)
		}
	}
	f.upgradeStaging(t, installer, v1, v2)
	expectRestarts(v1, 1)
	expectRestarts(v2, 0)

	o.shardgate(t, "rollout abort")
	f.expectAll(t, v1)
	eventually(t, "the new version has been restarted", func() error {
		if o.waitReconciling(t, v2)[0].Status.ContainerStatuses[0].RestartCount == 0 {
			return errors.New("it has not")
		}
		return nil
	})
	expectRestarts(v1, 1)
	expectRestarts(v2, 1)
}
