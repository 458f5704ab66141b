// Package inject adds the proxy to an operator's manifests, and takes it out again. It needs no cluster.
// The changes to the Pod come from package sidecar, and the roles from package grants. Start at Add.
package inject

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"shardgate.dev/shardgate/internal/cli/grants"
	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// Options say which proxy goes into which workloads.
type Options struct {
	Rules, Shard, Image string
	SystemNamespace     string
	// Port and AdminPort are where the proxy listens inside the Pod.
	Port, AdminPort int32
	// AnyPort ignores Port, so that with InCluster the proxy can take the port of the kubernetes Service.
	AnyPort bool
	// Resources are the sidecar's. Nil means the default.
	Resources *corev1.ResourceRequirements

	// Workloads names the operator's Deployments or StatefulSets. Empty means the obvious ones.
	Workloads []string
	// Container names the operator's container. Empty means the obvious one.
	Container string
	// Namespace is the namespace of workloads that name none.
	Namespace string

	// InCluster replaces the operator's token, which also redirects clients that ignore KUBECONFIG.
	InCluster bool
	// RestartOperator lets the proxy end the operator's process, which `handover: Restart` needs.
	RestartOperator bool
	// Rename makes a copy that can run beside the original.
	Rename bool
	// KeepUser sets no user ID, for platforms that give one to all containers of a Pod.
	KeepUser bool
	// AlsoRead are resources that the proxy must look up and the operator's own roles do not mention.
	AlsoRead []schema.GroupResource
	// Webhook describes the operator's webhook server. Unlike in a ShardRules, an empty Routing leaves it alone.
	Webhook rules.WebhookServer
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
		o.validateWebhook(),
	)
	switch {
	case err != nil:
		return err
	case o.Image == "" || strings.ContainsAny(o.Image, " \t\r\n"):
		return fmt.Errorf("--image %q: not an image reference", o.Image)
	case o.Port == o.AdminPort:
		return errors.New("--port and --admin-port must differ")
	}
	return o.settings().Sidecar.Validate()
}

// settings returns the options as the entry of spec.pods that has the same effect.
func (o Options) settings() rules.OperatorPods {
	if o.AnyPort {
		o.Port = 0
	}
	return rules.OperatorPods{
		Container: o.Container, KeepToken: !o.InCluster, KeepUser: o.KeepUser, Webhook: o.Webhook,
		Sidecar: rules.Sidecar{Port: o.Port, AdminPort: o.AdminPort, Resources: o.Resources},
	}
}

// Result is the changed manifests, with notes for the user.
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
	accounts := make([]*grants.Account, len(workloads))
	for i, w := range workloads {
		if err := undo(stream, w); err != nil {
			return Result{}, fmt.Errorf("%s: %w", w, err)
		}
		if accounts[i], err = w.account(stream, options.Namespace); err != nil {
			return Result{}, fmt.Errorf("%s: %w", w, err)
		}
	}
	var notes []string
	for i, w := range workloads {
		name := w.String() // before any renaming
		added, err := addTo(stream, w, accounts[i], accounts, options)
		if err != nil {
			return Result{}, fmt.Errorf("%s: %w", name, err)
		}
		for _, note := range added {
			notes = append(notes, w.String()+": "+note)
		}
	}
	return stream.result(notes)
}

// addTo adds the proxy to one workload, and its roles to the stream.
func addTo(stream *stream, w workload, account *grants.Account, chain []*grants.Account, options Options) (notes []string, err error) {
	spec, err := w.spec()
	if err != nil {
		return nil, err
	}
	operator, err := sidecar.OperatorContainer(&spec.Template, options.Container)
	if err != nil {
		return nil, err
	}
	routeAs, notes, err := admissionName(w, account.Namespace, &spec.Template, options)
	if err != nil {
		return nil, err
	}
	r := record{Empty: w.emptyFields(operator.Name)}
	if options.Rename {
		if r.Renamed, err = rename(w, spec.Selector, options.Shard); err != nil {
			return nil, err
		}
	}
	proxy := sidecar.Proxy{Rules: options.Rules, Shard: options.Shard, SystemNamespace: options.SystemNamespace, Image: options.Image, Restarts: options.RestartOperator}
	if r.Changes, err = sidecar.Add(w.template(), proxy, options.settings(), routeAs); err != nil {
		return nil, err
	}
	r.RBAC = "shardgate:" + account.Namespace + ":" + w.GetName()
	if err := w.writeRecord(r, proxy.Labels()); err != nil {
		return nil, err
	}
	needed := grants.ForProxy(account, chain, grants.Options{
		SystemNamespace: options.SystemNamespace, Shards: []string{options.Shard}, AlsoRead: options.AlsoRead, RoutesAdmission: options.routesAdmission(),
	})
	roles, err := needed.Objects(r.RBAC, account.Namespace, account.Name, proxy.Labels())
	if err != nil {
		return nil, err
	}
	stream.insertBefore(w.Unstructured, roles)

	notes = append(notes, sidecar.Notes(&spec.Template, r.Changes)...)
	if !account.HasRoles() {
		notes = append(notes, fmt.Sprintf("the input binds no role to service account %s, so the proxy may read workloads in every "+
			"namespace, and no renamed lease is granted. Include the operator's RBAC, or run `shardgate doctor` afterwards", account.Name))
	}
	return notes, nil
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
			return Result{}, fmt.Errorf("%s: %w", w, err)
		}
	}
	return stream.result(nil)
}

func undo(stream *stream, w workload) error {
	if !w.injected() {
		return nil
	}
	r, shard, err := w.readRecord()
	if err != nil {
		return err
	}
	if err := sidecar.Remove(w.template(), r.Changes); err != nil {
		return err
	}
	w.deleteRecord()
	w.restoreEmptyFields(r)
	stream.markChanged(w.Unstructured)
	stream.deleteRBAC(r.RBAC)
	if len(r.Renamed) > 0 {
		unrename(w, shard, r.Renamed)
	}
	return nil
}
