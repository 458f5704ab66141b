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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// RequestTimeout bounds every request that is not a watch.
const RequestTimeout = 30 * time.Second

// Cluster is a set of clients that cache no object.
type Cluster struct {
	client.WithWatch
	Discovery discovery.DiscoveryInterface
	dynamic   dynamic.Interface
	metadata  metadata.Interface
}

// New does no request.
func New(config *rest.Config) (*Cluster, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), rules.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	c := &Cluster{}
	var errs [4]error
	c.WithWatch, errs[0] = client.NewWithWatch(config, client.Options{Scheme: scheme})
	c.Discovery, errs[1] = discovery.NewDiscoveryClientForConfig(config)
	c.dynamic, errs[2] = dynamic.NewForConfig(config)
	c.metadata, errs[3] = metadata.NewForConfig(config)
	return c, cmp.Or(errs[:]...)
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
		return client.IgnoreNotFound(c.Discovery.RESTClient().Get().AbsPath(path...).Timeout(RequestTimeout).Do(ctx).Into(into))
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
