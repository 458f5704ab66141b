// Package cluster reads from the API server what units are judged by.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// RequestTimeout bounds every request that is not a watch.
const RequestTimeout = 30 * time.Second

// Cluster is a set of clients that cache no object.
type Cluster struct {
	client.WithWatch
	// Restored is for whoever finds that etcd has been restored from a snapshot. In the controller it ends the process.
	Restored func(error)

	discovery discovery.DiscoveryInterface
	names     meta.RESTMapper
	dynamic   dynamic.Interface
	metadata  metadata.Interface
}

// New does no request.
func New(config *rest.Config) (*Cluster, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), rules.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	c := &Cluster{Restored: func(error) {}}
	var errs [4]error
	c.WithWatch, errs[0] = client.NewWithWatch(config, client.Options{Scheme: scheme})
	c.discovery, errs[1] = discovery.NewDiscoveryClientForConfig(config)
	c.dynamic, errs[2] = dynamic.NewForConfig(config)
	c.metadata, errs[3] = metadata.NewForConfig(config)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(c.discovery)
	c.names = restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(cached), cached, nil)
	return c, nil
}

// Resource is how the API server serves a kind.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
}

// ErrNotInstalled is the API server's own word that it has no such kind, as opposed to a failure to ask.
var ErrNotInstalled = errors.New("not installed")

// Find returns a kind's resource, in the most preferred version that has it. It asks afresh each time.
func (c *Cluster) Find(ctx context.Context, kind rules.GroupKind) (Resource, error) {
	get := func(into runtime.Object, path ...string) error {
		return client.IgnoreNotFound(c.discovery.RESTClient().Get().AbsPath(path...).Timeout(RequestTimeout).Do(ctx).Into(into))
	}
	prefix, versions := "/api", []string{"v1"}
	if kind.Group != "" {
		var group metav1.APIGroup
		prefix, versions = "/apis/"+kind.Group, nil
		if err := get(&group, prefix); err != nil {
			return Resource{}, err
		}
		for _, version := range group.Versions {
			versions = append(versions, version.Version)
		}
	}
	for _, version := range versions {
		var list metav1.APIResourceList
		if err := get(&list, prefix, version); err != nil {
			return Resource{}, err
		}
		i := slices.IndexFunc(list.APIResources, func(r metav1.APIResource) bool { return r.Kind == kind.Kind && !strings.Contains(r.Name, "/") })
		if i >= 0 {
			found := list.APIResources[i]
			return Resource{schema.GroupVersionResource{Group: kind.Group, Version: version, Resource: found.Name}, found.Namespaced}, nil
		}
	}
	return Resource{}, ErrNotInstalled
}

// Named takes a name as kubectl does, such as pods, Pod, sts, statefulsets.apps or statefulsets.v1.apps.
func (c *Cluster) Named(name string) (rules.GroupKind, Resource, error) {
	find := func() (schema.GroupVersionKind, error) {
		versioned, plain := schema.ParseResourceArg(strings.ToLower(name))
		if versioned != nil {
			if kind, err := c.names.KindFor(*versioned); err == nil {
				return kind, nil
			}
		}
		return c.names.KindFor(plain.WithVersion(""))
	}
	kind, err := find()
	if meta.IsNoMatchError(err) {
		meta.MaybeResetRESTMapper(c.names)
		kind, err = find()
	}
	if meta.IsNoMatchError(err) {
		return rules.GroupKind{}, Resource{}, fmt.Errorf("the cluster has no resource called %q: see `kubectl api-resources`", name)
	} else if err != nil {
		return rules.GroupKind{}, Resource{}, err
	}
	mapping, err := c.names.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return rules.GroupKind{}, Resource{}, err
	}
	return rules.GroupKind(kind.GroupKind()), Resource{mapping.Resource, mapping.Scope.Name() == meta.RESTScopeNameNamespace}, nil
}

// Metadata reads an object's metadata live. It returns nil if there is no such object.
func (c *Cluster) Metadata(ctx context.Context, resource Resource, namespace, name string) (*metav1.PartialObjectMetadata, error) {
	if !resource.Namespaced {
		namespace = ""
	} else if namespace == "" {
		return nil, nil
	}
	if len(rest.IsValidPathSegmentName(name)) > 0 || len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	object, err := c.metadata.Resource(resource.GroupVersionResource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}

// Remedy adds the remedy to a refusal, whose own text names the user, the verb and the resource.
func Remedy(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w: grant that permission", err)
	}
	return err
}
