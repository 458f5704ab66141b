package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/rules"
)

// scratch is the namespace in which the exercise takes place.
type scratch struct {
	name    string
	client  client.Client
	dynamic dynamic.Interface
	// resources are those whose objects are stored in a namespace.
	resources []kinds.Resource
	// created is the Namespace, if this run has made it.
	created *corev1.Namespace
}

func newScratch(config *rest.Config, cluster client.Client, name string) (*scratch, error) {
	s := &scratch{name: name, client: cluster}
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	lists, err := server.ServerPreferredNamespacedResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // A group whose server is down cannot be written either.
		return nil, fmt.Errorf("listing the cluster's resources: %w", err)
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch", "delete"}}, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, served := range list.APIResources {
			s.resources = append(s.resources, kinds.Resource{
				GroupVersionResource: version.WithResource(served.Name), Kind: rules.GroupKind{Group: version.Group, Kind: served.Kind}, Namespaced: true,
			})
		}
	}
	s.dynamic, err = dynamic.NewForConfig(config)
	return s, err
}

func (s *scratch) groupResources() sets.Set[schema.GroupResource] {
	all := sets.New[schema.GroupResource]()
	for _, resource := range s.resources {
		all.Insert(resource.GroupResource())
	}
	return all
}

func (s *scratch) source(resource kinds.Resource) listwatch.Source {
	in := s.dynamic.Resource(resource.GroupVersionResource).Namespace(s.name)
	return listwatch.NewSource(in.List, in.Watch)
}

// list reads all that is in the namespace, apart from Events and from what Kubernetes puts in every namespace.
func (s *scratch) list(ctx context.Context) ([]*unstructured.Unstructured, error) {
	found := make([][]*unstructured.Unstructured, len(s.resources))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, resource := range s.resources {
		if resource.Kind.Kind == "Event" {
			continue
		}
		group.Go(func() (err error) {
			found[i], _, err = listwatch.List(ctx, s.source(resource), func(whole *unstructured.Unstructured) (*unstructured.Unstructured, error) { return whole, nil })
			return client.IgnoreNotFound(err) // A CRD has been removed.
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("reading namespace %s: %w", s.name, err)
	}
	return slices.DeleteFunc(slices.Concat(found...), func(whole *unstructured.Unstructured) bool {
		return slices.Contains(givenToEveryNamespace, nameOf(whole))
	}), nil
}

// claim creates the namespace, or else makes sure that it is empty. Only then is all that appears in it this run's to delete.
func (s *scratch) claim(ctx context.Context) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}
	switch err := s.client.Get(ctx, client.ObjectKeyFromObject(namespace), namespace); {
	case apierrors.IsNotFound(err):
		if err := s.client.Create(ctx, namespace); err != nil {
			return fmt.Errorf("creating the scratch namespace: %w: name an empty one that exists", err)
		}
		s.created = namespace
		return nil
	case err != nil:
		return err
	case namespace.DeletionTimestamp != nil:
		return fmt.Errorf("namespace %s is being deleted: wait until it is gone, or name another", s.name)
	}
	found, err := s.list(ctx)
	if err != nil || len(found) == 0 {
		return err
	}
	return fmt.Errorf("namespace %s is not empty, and verify deletes all that is in its scratch namespace. It has %s: name an empty namespace, or one that does not exist",
		s.name, someNames(found))
}

// empty deletes all that is in the namespace, and fails while anything is left. The operators must have stopped.
func (s *scratch) empty(ctx context.Context) error {
	found, err := s.list(ctx)
	if err != nil || len(found) == 0 {
		return err
	}
	errs := []error{fmt.Errorf("namespace %s still has %s", s.name, someNames(found))}
	for _, whole := range found {
		if whole.GetDeletionTimestamp() == nil {
			errs = append(errs, client.IgnoreNotFound(s.client.Delete(ctx, whole, client.PropagationPolicy(metav1.DeletePropagationBackground))))
		} else if nameOf(whole).GroupKind != claimKind { // A claim's finalizer keeps the volume while a Pod still uses it.
			errs = append(errs, client.IgnoreNotFound(s.client.Patch(ctx, whole, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))))
		}
	}
	return errors.Join(errs...)
}

// release deletes the namespace if this run has made it.
func (s *scratch) release(ctx context.Context) error {
	if s.created == nil {
		return nil
	}
	return client.IgnoreNotFound(s.client.Delete(ctx, s.created, client.Preconditions{UID: &s.created.UID}))
}

func someNames(found []*unstructured.Unstructured) string {
	var names []string
	for _, whole := range found {
		names = append(names, nameOf(whole).String())
	}
	return someOf(names)
}

// someOf names the first few items, and counts the rest.
func someOf(items []string) string {
	const most = 5
	slices.Sort(items)
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}
