// Package pods_test runs Shardgate's image and the sample operator in real Pods, on the test node, with only the
// permissions that they ship with. Start reading at upgrade_test.go.
//
// The tests share one node. Each has its own namespaces, API group and ShardRules. Those that call t.Parallel share
// one installation of the chart. The others run before them, and must leave the cluster without Shardgate.
// For that reason, repeat the tests with a loop in the shell and not with -count.
package pods_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/node"
	"shardgate.dev/shardgate/internal/test/testenv"
)

const checkout = "../.."

// patience bounds each wait for Pods. They start slowly when other packages' tests have the CPU.
const patience = 4 * time.Minute

// versions are those of the sample operator that have images.
var versions = []string{"1.0.0", "2.0.0", "3.0.0"}

// auditPolicy records every write. It includes the body of an update by a service account, which is how
// the operator writes a status.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  resources: [{group: coordination.k8s.io}]
- level: Request
  userGroups: ["system:serviceaccounts"]
  verbs: [update]
- level: Metadata
  verbs: [create, update, patch, delete, deletecollection]
`

var keep = flag.Bool("keep", false, "after a failure, keep the node running until this process is interrupted")

// sharedNode is nil until a test has asked for it.
var sharedNode *node.Node

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // These tests mostly wait. -parallel still overrides this.
	ctrllog.SetLogger(logr.Discard())
	rest.SetDefaultWarningHandler(rest.NoWarnings{}) // Listing everything includes deprecated kinds.
	code := m.Run()
	if sharedNode == nil {
		os.Exit(code)
	}
	if err := sharedNode.Err(); err != nil {
		fmt.Println("FAIL:", err)
		code = 1
	}
	if code != 0 && *keep {
		waitForInterrupt()
	}
	sharedNode.Stop()
	os.Exit(code)
}

func waitForInterrupt() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Printf("The node is kept until process %d is interrupted: export KUBECONFIG=%s\n", os.Getpid(), sharedNode.ControlPlane.Kubeconfig)
	<-ctx.Done()
}

var startNode = sync.OnceValue(func() (err error) {
	ctx := context.Background()
	if sharedNode, err = node.Start(ctx, auditPolicy); err != nil {
		return err
	}
	if err := sharedNode.ImportShardgate(ctx); err != nil {
		return err
	}
	return importSampleOperator(ctx)
})

func importSampleOperator(ctx context.Context) error {
	operator, err := binaries.Static("test/operator")
	if err != nil {
		return err
	}
	for _, version := range versions {
		if err := errors.Join(
			sharedNode.ImportProgram(ctx, "example.com/database-operator:"+version, operator, "--version="+version),
			sharedNode.ImportProgram(ctx, "example.com/password-operator:"+version, operator, "--version="+version),
			sharedNode.ImportPause(ctx, "example.com/database:"+version),
		); err != nil {
			return err
		}
	}
	return nil
}

// cluster is one test's access to the node.
type cluster struct {
	*harness.Cluster
	// env is added to the environment of the programs that the test runs.
	env []string
}

// bareCluster returns the node, on which the test must install Shardgate itself.
func bareCluster(t *testing.T) *cluster {
	t.Helper()
	if err := node.Available(); err != nil {
		testenv.Lacks(t, err.Error())
	}
	for _, program := range []string{"bash", "helm", "kubectl"} {
		testenv.Program(t, program)
	}
	harness.Check(t, startNode())
	home := t.TempDir()
	return &cluster{Cluster: harness.Connect(t, sharedNode.ControlPlane), env: []string{
		"PATH=" + filepath.Dir(harness.Build(t, "cmd/shardgate")) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"KUBECONFIG=" + sharedNode.ControlPlane.Kubeconfig, "KUBECACHEDIR=" + home,
		"HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home,
		"GORACE=atexit_sleep_ms=0",
	}}
}

var chartInstallation struct {
	once sync.Once
	err  error
}

// clusterWithChart makes the test parallel, and returns the node with Shardgate installed from its chart.
func clusterWithChart(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	c := bareCluster(t)
	chartInstallation.once.Do(func() {
		_, chartInstallation.err = c.try(t.Context(), "helm", "install", "shardgate", checkout+"/deploy/chart",
			"--namespace", harness.SystemNamespace, "--create-namespace", "--wait", "--timeout", patience.String(),
			"--set", "image.repository="+node.ShardgateRepository+",image.tag="+node.ShardgateTag)
	})
	harness.Check(t, chartInstallation.err)
	c.describeOnFailure(t, harness.SystemNamespace)
	return c
}
