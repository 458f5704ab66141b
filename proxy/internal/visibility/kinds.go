package visibility

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/rules"
)

// served is how the API server serves a kind.
type served struct {
	kind       rules.GroupKind
	resource   schema.GroupVersionResource
	namespaced bool
}

// kinds discovers one API group at a time, and again on a miss: a root kind may be installed at any moment.
type kinds struct {
	api rest.Interface

	mu         sync.RWMutex // guards the maps
	byKind     map[rules.GroupKind]served
	byResource map[schema.GroupResource]served
	discovered map[string]time.Time
}

func newKinds(api rest.Interface) *kinds {
	return &kinds{api: api, byKind: map[rules.GroupKind]served{}, byResource: map[schema.GroupResource]served{}, discovered: map[string]time.Time{}}
}

// ofKind trusts a miss only if the group was discovered after since.
func (k *kinds) ofKind(ctx context.Context, kind rules.GroupKind, since time.Time) (served, bool, error) {
	return find(ctx, k, k.byKind, kind, kind.Group, since)
}

func (k *kinds) ofResource(ctx context.Context, resource schema.GroupResource) (served, bool, error) {
	return find(ctx, k, k.byResource, resource, resource.Group, time.Now())
}

func find[K comparable](ctx context.Context, k *kinds, index map[K]served, key K, group string, since time.Time) (served, bool, error) {
	k.mu.RLock()
	found, installed := index[key]
	fresh := installed || k.discovered[group].After(since)
	k.mu.RUnlock()
	if fresh {
		return found, installed, nil
	}
	if err := k.discover(ctx, group); err != nil {
		return served{}, false, err
	}
	k.mu.RLock()
	defer k.mu.RUnlock()
	found, installed = index[key]
	return found, installed, nil
}

func (k *kinds) discover(ctx context.Context, group string) error {
	began := time.Now()
	prefix, versions := "/api", []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	if group != "" {
		prefix = "/apis/" + group
		found, err := readDiscovery[metav1.APIGroup](ctx, k.api, prefix)
		if err != nil {
			return err
		}
		versions = found.Versions
	}
	var all []served
	for _, version := range slices.Backward(versions) { // the preferred one is first, and must win
		list, err := readDiscovery[metav1.APIResourceList](ctx, k.api, path.Join(prefix, version.Version))
		if err != nil {
			return err
		}
		for _, resource := range list.APIResources {
			if !strings.Contains(resource.Name, "/") {
				all = append(all, served{
					kind:       rules.GroupKind{Group: group, Kind: resource.Kind},
					resource:   schema.GroupVersionResource{Group: group, Version: version.Version, Resource: resource.Name},
					namespaced: resource.Namespaced,
				})
			}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for kind, old := range k.byKind {
		if kind.Group == group {
			delete(k.byKind, kind)
			delete(k.byResource, old.resource.GroupResource())
		}
	}
	for _, one := range all {
		k.byKind[one.kind], k.byResource[one.resource.GroupResource()] = one, one
	}
	k.discovered[group] = began
	return nil
}

// readDiscovery gives the zero value for a path that is not served.
func readDiscovery[T metav1.APIGroup | metav1.APIResourceList](ctx context.Context, api rest.Interface, path string) (T, error) {
	var document T
	body, err := api.Get().AbsPath(path).SetHeader("Accept", "application/json").Timeout(lookupTimeout).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &document)
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return document, lookupFailed(fmt.Sprintf("the kinds at %s", path), err)
	}
	return document, nil
}
