// Package upgrade tests adopt, upgrade begin, rollout start, upgrade finish, upgrade cancel and remove against a real
// API server, with the real workload controllers. Pods run as processes here, and as containers in test/pods.
package upgrade

import (
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestCommands(t *testing.T) {
	cluster := harness.Shared(t)
	binary, err := binaries.ControllerManager.Path()
	harness.Check(t, err)
	harness.StartProgram(t, "controller-manager", binary, []string{
		"--kubeconfig=" + cluster.Kubeconfig, "--secure-port=0", "--leader-elect=false",
		"--controllers=deployment,replicaset,statefulset,garbagecollector",
	})
	t.Run("without Shardgate", func(t *testing.T) { testWithoutShardgate(t, cluster) })

	port, err := controlplane.FreePort(t.Context())
	harness.Check(t, err)
	cluster.StartController(t, "--leader-elect-lease-duration=3m", "--proxy-image=example.com/shardgate:dev",
		"--webhook-listen=127.0.0.1:"+port, "--webhook-url=https://127.0.0.1:"+port)

	for name, test := range map[string]func(*testing.T, *harness.Cluster){
		"bad workloads are not adopted":                  testBadWorkloads,
		"an adoption that failed is undone":              testFailedAdoption,
		"the copy is frozen":                             testFrozenCopy,
		"ConfigMaps read through the API are frozen":     testSnapshot,
		"commands out of order are refused":              testOutOfOrder,
		"units that are set aside, and a limit on moves": testSetAside,
		"the manifests can be applied first":             testManifestsFirst,
		"interrupted after each write, with an election": func(t *testing.T, c *harness.Cluster) { testInterruptions(t, c, true) },
		"interrupted after each write, with no election": func(t *testing.T, c *harness.Cluster) { testInterruptions(t, c, false) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, cluster)
		})
	}
}

func testWithoutShardgate(t *testing.T, cluster *harness.Cluster) {
	result := cluster.Shardgate(t, "upgrade", "begin", "eck")
	if result.ExitCode != 1 || !strings.Contains(result.Stderr, "shardgate install --image") {
		t.Errorf("with no CRDs: %+v", result)
	}
	cluster.Install(t)
	o := newOperator(t, cluster, true)
	o.install()
	o.refuses(1, "no controller is running", o.adoptArgs()...)
}
