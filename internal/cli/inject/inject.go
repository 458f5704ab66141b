// Package inject adds the proxy to an operator's manifests, and takes it out again. It needs no cluster.
package inject

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"shardgate.dev/shardgate/internal/cli/manifest"
)

// Options say which proxy goes into which workloads.
type Options struct {
	Rules, Shard, Image string
	SystemNamespace     string
	// Port and AdminPort are where the proxy listens inside the Pod.
	Port, AdminPort int32

	// Workloads names the operator's Deployments or StatefulSets. Empty means the obvious ones.
	Workloads []string
	// Container names the operator's container. Empty means the obvious one.
	Container string
	// Namespace stands in where a workload names none.
	Namespace string

	// InCluster also redirects clients that ignore KUBECONFIG.
	InCluster bool
	// Rename makes a copy that can run beside the original.
	Rename bool
	// KeepUser sets no user ID, for platforms that give one to all containers of a Pod.
	KeepUser bool
	// AlsoRead are resources that the proxy must look up and the operator's own roles do not mention.
	AlsoRead []schema.GroupResource
}

// Validate refuses options that would give manifests that the API server rejects.
func (o Options) Validate() error {
	invalid := func(flag, value string, problems []string) error {
		if len(problems) == 0 {
			return nil
		}
		return fmt.Errorf("--%s %q: %s", flag, value, problems[0])
	}
	err := errors.Join(
		invalid("rules", o.Rules, append(validation.IsDNS1123Subdomain(o.Rules), validation.IsValidLabelValue(o.Rules)...)),
		invalid("shard", o.Shard, validation.IsDNS1123Label(o.Shard)),
		invalid("system-namespace", o.SystemNamespace, validation.IsDNS1123Label(o.SystemNamespace)),
		invalid("port", fmt.Sprint(o.Port), validation.IsValidPortNum(int(o.Port))),
		invalid("admin-port", fmt.Sprint(o.AdminPort), validation.IsValidPortNum(int(o.AdminPort))),
	)
	switch {
	case err != nil:
		return err
	case o.Image == "" || strings.ContainsAny(o.Image, " \t\r\n"):
		return fmt.Errorf("--image %q: not an image reference", o.Image)
	case o.Port == o.AdminPort:
		return errors.New("--port and --admin-port must differ")
	}
	return nil
}

// Result is the output, with what its user should know about it.
type Result struct {
	// Manifests is a stream of YAML documents, and List has the same objects.
	Manifests []byte
	List      *unstructured.UnstructuredList
	Notes     []string
}

// Add returns the documents with the proxy and its RBAC. It replaces what an earlier Add did.
func Add(documents []manifest.Document, options Options) (Result, error) {
	stream := newStream(documents)
	workloads, err := chooseWorkloads(stream, options.Workloads)
	if err != nil {
		return Result{}, err
	}

	var notes []string
	accounts := make([]*account, len(workloads))
	for i, w := range workloads {
		if err := undo(stream, w); err != nil {
			return Result{}, err
		}
		if accounts[i], err = findAccount(stream, w, options.Namespace); err != nil {
			return Result{}, fmt.Errorf("%s: %w", w, err)
		}
	}
	for i, w := range workloads {
		original := w.String()
		done := record{}
		if options.Rename {
			if done.Renamed, err = rename(w, options.Shard); err != nil {
				return Result{}, fmt.Errorf("%s: %w", original, err)
			}
		}
		sidecarNotes, err := addSidecar(w, options, &done)
		if err != nil {
			return Result{}, fmt.Errorf("%s: %w", original, err)
		}
		notes = append(notes, sidecarNotes...)
		done.RBAC = "shardgate:" + accounts[i].namespace + ":" + w.GetName()
		if err := done.write(w, options); err != nil {
			return Result{}, fmt.Errorf("%s: %w", original, err)
		}
		roles, err := proxyGrants(accounts[i], accounts, options).objects(done.RBAC, accounts[i], options)
		if err != nil {
			return Result{}, err
		}
		stream.insertBefore(w.Unstructured, roles)

		if done.SetUser {
			notes = append(notes, fmt.Sprintf("%s: container %s now runs as user %d, so that it can read the proxy's kubeconfig. "+
				"Set its runAsUser to choose another, or pass --keep-user on OpenShift", w, done.Container, defaultUser))
		}
		if len(accounts[i].bindings) == 0 {
			notes = append(notes, fmt.Sprintf("%s: the input binds no role to service account %s, so the proxy may read workloads in every "+
				"namespace, and no renamed lease is granted. Include the operator's RBAC, or run `shardgate doctor` afterwards", w, accounts[i].name))
		}
	}
	return stream.result(notes)
}

// Remove returns the documents as they were before Add, for the named workloads or for all.
func Remove(documents []manifest.Document, names []string) (Result, error) {
	stream := newStream(documents)
	workloads := allWorkloads(stream)
	if len(names) > 0 {
		var err error
		if workloads, err = chooseWorkloads(stream, names); err != nil {
			return Result{}, err
		}
	}
	for _, w := range workloads {
		if err := undo(stream, w); err != nil {
			return Result{}, err
		}
	}
	return stream.result(nil)
}

func undo(stream *stream, w workload) error {
	if !w.injected() {
		return nil
	}
	done, shard, err := takeRecord(w)
	if err != nil {
		return fmt.Errorf("%s: %w", w, err)
	}
	stream.touch(w.Unstructured)
	stream.deleteRBAC(done.RBAC)
	if err := removeSidecar(w, done); err != nil {
		return fmt.Errorf("%s: %w", w, err)
	}
	if len(done.Renamed) > 0 {
		return unrename(w, shard, done.Renamed)
	}
	return nil
}
