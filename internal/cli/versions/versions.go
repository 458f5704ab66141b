// Package versions works out which two versions of an operator `shardgate preview` compares, and gives each a sandbox.
// Start at Find.
package versions

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	next = r.local(r.Command)
	next.Applied = r.configMaps(r.Namespace)
	return next, running, nil
}

// configMaps returns those of the manifests, for an operator that reads its configuration through the API.
// One that names no namespace gets the given one.
func (r Request) configMaps(namespace string) (found []*unstructured.Unstructured) {
	for _, object := range r.Manifests {
		if object.GroupVersionKind() == corev1.SchemeGroupVersion.WithKind("ConfigMap") {
			object = object.DeepCopy()
			object.SetNamespace(cmp.Or(object.GetNamespace(), namespace))
			found = append(found, object)
		}
	}
	return found
}

// local names a version by its program alone, because arguments may hold credentials and the name goes into reports.
func (r Request) local(command []string) preview.Version {
	return preview.Version{
		Name:    filepath.Clean(command[0]),
		Sandbox: sandbox.Local{Command: command, Namespace: r.Namespace, AllowNetwork: r.AllowNetwork, Log: r.Log},
	}
}
