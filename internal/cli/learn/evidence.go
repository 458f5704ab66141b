package learn

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// evidence is what has been read from the cluster.
type evidence struct {
	client client.Client
	// installed are all the custom kinds.
	installed []*kind
	// kinds are those that may be roots, and created the other custom kinds that may be children.
	kinds, created []*kind
	// objects are the live objects of all those kinds and of childKinds.
	objects []*object
	byUID   map[types.UID]*object
	// managers are the names under which the API server records the operator's writes.
	managers sets.Set[string]
	locks    []Line[string]
	doubts   []string
}

// kind is a custom resource, in the version in which it is stored.
type kind struct {
	rules.GroupKind
	crd     *apiextensionsv1.CustomResourceDefinition
	version *apiextensionsv1.CustomResourceDefinitionVersion
	// granted says how RBAC shows that the operator reconciles it. It is empty if RBAC only lets it watch.
	granted string
	objects map[types.NamespacedName]*object
}

// object is a live object. Only a root has more than its metadata, so the contents of Secrets are never read.
type object struct {
	rules.RootReference
	labels   map[string]string
	owners   []metav1.OwnerReference
	managers []string
	// root and fields are set for an object of a root kind.
	root   *kind
	fields *unstructured.Unstructured
}

// childKinds are the built-in kinds that operators commonly create.
var childKinds = map[string][]string{
	"v1":                           {"ConfigMap", "PersistentVolumeClaim", "Pod", "Secret", "Service", "ServiceAccount"},
	"apps/v1":                      {"DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"},
	"batch/v1":                     {"CronJob", "Job"},
	"networking.k8s.io/v1":         {"Ingress", "NetworkPolicy"},
	"policy/v1":                    {"PodDisruptionBudget"},
	"rbac.authorization.k8s.io/v1": {"Role", "RoleBinding"},
}

func (e *evidence) doubt(format string, args ...any) {
	e.doubts = append(e.doubts, fmt.Sprintf(format, args...))
}

func (e *evidence) readKinds(ctx context.Context) error {
	var crds apiextensionsv1.CustomResourceDefinitionList
	if err := e.client.List(ctx, &crds); err != nil {
		return missing("CustomResourceDefinitions", err)
	}
	for i := range crds.Items {
		crd := &crds.Items[i]
		served := slices.DeleteFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return !v.Served })
		if len(served) > 0 && crd.Spec.Group != rules.GroupVersion.Group {
			stored := max(0, slices.IndexFunc(served, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage }))
			e.installed = append(e.installed, &kind{GroupKind: rules.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, crd: crd, version: &served[stored]})
		}
	}
	return nil
}

func missing(what string, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("you must be allowed to list %s: %w", what, err)
	}
	return fmt.Errorf("listing %s: %w", what, err)
}

// readObjects reads the roots whole, and the metadata of whatever may be their children.
func (e *evidence) readObjects(ctx context.Context) error {
	e.byUID = map[types.UID]*object{}
	for _, k := range e.kinds {
		k.objects = map[types.NamespacedName]*object{}
		if err := e.each(ctx, k.gvk(), &unstructured.UnstructuredList{}, func(item client.Object) { e.addRoot(k, item.(*unstructured.Unstructured)) }); err != nil {
			return missing(k.crd.Name+" in all namespaces", err)
		}
	}
	var others []schema.GroupVersionKind
	for _, apiVersion := range sets.List(sets.KeySet(childKinds)) {
		for _, name := range childKinds[apiVersion] {
			others = append(others, schema.FromAPIVersionAndKind(apiVersion, name))
		}
	}
	for _, k := range e.created {
		others = append(others, k.gvk())
	}
	var unread []string
	for _, gvk := range others {
		err := e.each(ctx, gvk, &metav1.PartialObjectMetadataList{}, func(item client.Object) { e.add(rules.GroupKind(gvk.GroupKind()), item) })
		if apierrors.IsForbidden(err) {
			unread = append(unread, gvk.Kind)
		} else if err != nil {
			return missing(gvk.Kind, err)
		}
	}
	if len(unread) > 0 {
		e.doubt("You may not list %s in all namespaces, so child labels that only those have are missing.", strings.Join(unread, ", "))
	}
	return nil
}

func (e *evidence) each(ctx context.Context, gvk schema.GroupVersionKind, empty client.ObjectList, visit func(client.Object)) error {
	empty.GetObjectKind().SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
	return pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		return page, e.client.List(ctx, page, client.Limit(options.Limit), client.Continue(options.Continue))
	}).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(client.Object))
		return nil
	})
}

func (e *evidence) add(kind rules.GroupKind, item client.Object) *object {
	o := &object{RootReference: rules.RootReference{GroupKind: kind, Namespace: item.GetNamespace(), Name: item.GetName()}, labels: item.GetLabels(), owners: item.GetOwnerReferences()}
	for _, entry := range item.GetManagedFields() {
		o.managers = append(o.managers, entry.Manager)
	}
	e.objects, e.byUID[item.GetUID()] = append(e.objects, o), o
	return o
}

func (e *evidence) addRoot(k *kind, item *unstructured.Unstructured) {
	o := e.add(k.GroupKind, item)
	for _, entry := range item.GetManagedFields() {
		if entry.Subresource == "status" {
			e.managers = e.managers.Union(sets.New(entry.Manager))
		}
	}
	item.SetManagedFields(nil)
	o.root, o.fields, k.objects[client.ObjectKeyFromObject(item)] = k, item, o
}

func (k *kind) gvk() schema.GroupVersionKind {
	return schema.GroupKind(k.GroupKind).WithVersion(k.version.Name)
}

func (k *kind) namespaced() bool { return k.crd.Spec.Scope == apiextensionsv1.NamespaceScoped }

// find returns the live object of that name, or nil.
func (k *kind) find(namespace, name string) *object {
	if !k.namespaced() {
		namespace = ""
	}
	return k.objects[types.NamespacedName{Namespace: namespace, Name: name}]
}

// schemaOf returns the schema of a field of the object itself, such as spec. It is empty if there is none.
func (k *kind) schemaOf(field string) (_ apiextensionsv1.JSONSchemaProps, found bool) {
	if k.version.Schema == nil || k.version.Schema.OpenAPIV3Schema == nil {
		return apiextensionsv1.JSONSchemaProps{}, false
	}
	props, found := k.version.Schema.OpenAPIV3Schema.Properties[field]
	return props, found
}

// ownerChain returns the objects that an object's first ownerReferences lead through, and the root at their end, if any.
func (e *evidence) ownerChain(o *object) (between []*object, root *object) {
	for len(o.owners) > 0 && len(between) < ownership.MaxDepth {
		if o = e.byUID[o.owners[0].UID]; o == nil {
			break
		} else if o.root != nil {
			return between, o
		}
		between = append(between, o)
	}
	return nil, nil
}

func (e *evidence) owningRoot(o *object) *object {
	_, root := e.ownerChain(o)
	return root
}

// madeByOperator tells the operator's objects from those that a user has labelled alike.
func (e *evidence) madeByOperator(o *object) bool {
	return e.owningRoot(o) != nil || e.managers.HasAny(o.managers...)
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
