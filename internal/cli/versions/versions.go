// Package versions works out which two versions of an operator `shardgate preview` compares, and gives each a sandbox.
// Start at Find.
package versions

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/internal/preview"
	"shardgate.dev/shardgate/internal/preview/sandbox"
)

// Request is what the user has said about the versions.
type Request struct {
	// Command is the next version as a local program, and RunningCommand the running one.
	Command, RunningCommand []string
	// Manifests are those of the next version.
	Manifests []*unstructured.Unstructured
	// Image replaces that of the operator's container in the next version.
	Image string
	// Rules names the ShardRules whose spec.pods selects the operator's workloads. It may be empty.
	Rules string
	// Workloads chooses among the workloads of the manifests or the rules, or names workloads in Namespace.
	Workloads []upgrade.WorkloadName
	Container string
	// Namespace is the operator's, unless its workload has one.
	Namespace    string
	ProxyImage   string
	AllowNetwork bool
	Timeout      time.Duration
	// Log receives the operators' output, if it is set.
	Log io.Writer
}

// Find returns the next version, and the running one if it can be found.
func (r Request) Find(ctx context.Context, config *rest.Config, cluster upgrade.Cluster) (next preview.Version, running *preview.Version, err error) {
	if len(r.Command) == 0 {
		return r.inPods(ctx, config, cluster)
	}
	if len(r.RunningCommand) > 0 {
		running = new(r.local(r.RunningCommand))
	}
	return r.local(r.Command), running, nil
}

// local names a version by its program alone, because arguments may hold credentials and the name goes into reports.
func (r Request) local(command []string) preview.Version {
	return preview.Version{
		Name:    strings.TrimPrefix(filepath.ToSlash(command[0]), "./"),
		Sandbox: sandbox.Local{Command: command, Namespace: r.Namespace, AllowNetwork: r.AllowNetwork, Log: r.Log},
	}
}
