// Package cluster is how the controller, explain and plan read the API server. Cluster holds the clients,
// sources.go names the collections that are listed and watched, and a Tracer looks up owners and children.
package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/rules"
)

// RequestTimeout bounds every request that is not a watch.
const RequestTimeout = 30 * time.Second

// Cluster is a set of clients that cache no object.
type Cluster struct {
	client.WithWatch
	*kinds.Client

	names   meta.RESTMapper
	dynamic dynamic.Interface
	raw     rest.Interface
}

// New makes no request.
func New(config *rest.Config) (*Cluster, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), rules.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	c := &Cluster{}
	var discoveryClient discovery.DiscoveryInterface
	var errs [5]error
	c.WithWatch, errs[0] = client.NewWithWatch(config, client.Options{Scheme: scheme})
	discoveryClient, errs[1] = discovery.NewDiscoveryClientForConfig(config)
	c.dynamic, errs[2] = dynamic.NewForConfig(config)
	c.Client, errs[3] = kinds.NewClient(config, RequestTimeout)
	c.raw, errs[4] = rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(discoveryClient)
	c.names = restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(cached), cached, nil)
	return c, nil
}

// Named finds a resource by any name that kubectl takes, such as pods, Pod, sts, statefulsets.apps or statefulsets.v1.apps.
func (c *Cluster) Named(name string) (kinds.Resource, error) {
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
		return kinds.Resource{}, fmt.Errorf("the cluster has no resource called %q: see `kubectl api-resources`", name)
	} else if err != nil {
		return kinds.Resource{}, err
	}
	mapping, err := c.names.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return kinds.Resource{}, err
	}
	return kinds.Resource{
		GroupVersionResource: mapping.Resource,
		Kind:                 rules.GroupKind(kind.GroupKind()),
		Namespaced:           mapping.Scope.Name() == meta.RESTScopeNameNamespace,
	}, nil
}

// Remedy tells the user what to do about a Forbidden error, whose own text names the user, the verb and the resource.
func Remedy(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w: grant that permission", err)
	}
	return err
}
