package harness

import (
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/rules"
)

// Kind is a custom kind with version v1, a status subresource and any fields.
type Kind struct {
	Group, Kind   string
	ClusterScoped bool
}

// UniqueGroup returns an API group that no other test has.
func UniqueGroup() string { return UniqueName("test") + ".example.com" }

// NewKind installs a namespaced kind in a group of its own.
func (c *Cluster) NewKind(t T, name string) Kind {
	t.Helper()
	kind := Kind{Group: UniqueGroup(), Kind: name}
	c.InstallCRD(t, kind.CRD())
	return kind
}

// InstallCRD creates a CRD, and waits until discovery lists it.
func (c *Cluster) InstallCRD(t T, crd *apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	c.Create(t, crd)
	Eventually(t, crd.Name+" is served", func() error {
		// Clients read the aggregated discovery document, which is updated later than the group's own.
		_, lists, _ := c.Kube.Discovery().ServerGroupsAndResources() // Another group's failure does not matter.
		for _, list := range lists {
			if strings.HasPrefix(list.GroupVersion, crd.Spec.Group+"/") &&
				slices.ContainsFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Name == crd.Spec.Names.Plural }) {
				return nil
			}
		}
		return fmt.Errorf("discovery lacks %s", crd.Name)
	})
}

// CRD returns the kind's definition.
func (k Kind) CRD() *apiextensionsv1.CustomResourceDefinition {
	scope := apiextensionsv1.NamespaceScoped
	if k.ClusterScoped {
		scope = apiextensionsv1.ClusterScoped
	}
	return &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: k.GVR().GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: k.Group,
			Scope: scope,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: k.Kind, Plural: k.GVR().Resource},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: k.GVK().Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
				},
			}},
		},
	}
}

// GVK names the kind.
func (k Kind) GVK() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.Group, Version: "v1", Kind: k.Kind}
}

// GVR names the kind's resource.
func (k Kind) GVR() schema.GroupVersionResource {
	return k.GVK().GroupVersion().WithResource(strings.ToLower(k.Kind) + "s")
}

// ChildLabel is the key of the label that links a child to a root of this kind.
func (k Kind) ChildLabel() string { return k.Group + "/" + strings.ToLower(k.Kind) }

// Root describes the kind, with its ChildLabel, for a ShardRules.
func (k Kind) Root() rules.Root {
	return rules.Root{
		GroupKind:   rules.GroupKind{Group: k.Group, Kind: k.Kind},
		ChildLabels: []rules.ChildLabel{{Name: k.ChildLabel()}},
	}
}

// New returns an object of the kind, not yet created.
func (k Kind) New(namespace, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(k.GVK())
	object.SetNamespace(namespace)
	object.SetName(name)
	return object
}

// OwnedBy returns the ownerReferences of an object's child. The owner must carry its kind and UID.
func OwnedBy(owner *unstructured.Unstructured) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID()}}
}
