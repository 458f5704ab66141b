package cluster

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
)

const (
	pageSize     = 500
	watchTimeout = 5 * time.Minute
	retryEvery   = time.Second
)

// Source is a collection that can be listed and watched.
type Source struct {
	list  func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Typed returns the objects that fill a list of this type.
func (c *Cluster) Typed(empty client.ObjectList, selection ...client.ListOption) Source {
	options := func(raw metav1.ListOptions) *client.ListOptions {
		return (&client.ListOptions{Raw: &raw, Limit: raw.Limit, Continue: raw.Continue}).ApplyOptions(selection)
	}
	return Source{
		list: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			list := empty.DeepCopyObject().(client.ObjectList)
			return list, c.List(ctx, list, options(raw))
		},
		watch: func(ctx context.Context, raw metav1.ListOptions) (watch.Interface, error) {
			return c.Watch(ctx, empty.DeepCopyObject().(client.ObjectList), options(raw))
		},
	}
}

// Unstructured returns a resource's objects in all namespaces.
func (c *Cluster) Unstructured(resource Resource) Source {
	objects := c.dynamic.Resource(resource.GroupVersionResource)
	return Source{
		list: func(ctx context.Context, raw metav1.ListOptions) (runtime.Object, error) {
			return objects.List(ctx, raw)
		},
		watch: objects.Watch,
	}
}

// List makes a consistent read, a page at a time, and returns what keep makes of each object.
func List[Object runtime.Object, Kept any](ctx context.Context, source Source, keep func(Object) (Kept, error)) (all []Kept, version string, err error) {
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		pageCtx, cancel := context.WithTimeout(ctx, 2*RequestTimeout)
		page, err := source.list(pageCtx, options)
		cancel()
		if err != nil {
			return nil, "", err
		}
		err = meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
			kept, err := keep(object.(Object))
			all = append(all, kept)
			return err
		})
		if err != nil {
			return nil, "", err
		}
		list := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return all, list.GetResourceVersion(), nil
		}
	}
}

// Revision returns the resourceVersion that a consistent read has now.
func (s Source) Revision(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	page, err := s.list(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return 0, err
	}
	return resourceversion.Parse(page.(metav1.ListInterface).GetResourceVersion()), nil
}

// Whole keeps all of an object but its managedFields.
func Whole[Object client.Object](object Object) (Object, error) {
	object.SetManagedFields(nil)
	return object, nil
}

// Feed keeps a copy of a Source current. Unlike an informer it never starts from a stale list,
// says when it is failing, and retries within a second: absence from it is acted on.
type Feed[Object client.Object, Kept any] struct {
	Source
	Keep    func(Object) (Kept, error)
	Replace func(all []Kept, version uint64)
	Put     func(Kept)
	Delete  func(Kept)
	// Health gets each failure, and nil each time that a watch has begun.
	Health func(error)
}

// Run returns when ctx ends, or the API server no longer has the resource.
func (f Feed[Object, Kept]) Run(ctx context.Context) {
	for version := ""; ctx.Err() == nil; {
		began := time.Now()
		var err error
		if version == "" {
			var all []Kept
			if all, version, err = List(ctx, f.Source, f.Keep); err == nil {
				f.Replace(all, resourceversion.Parse(version))
			}
		}
		if err == nil {
			version, err = f.follow(ctx, version)
		}
		if err != nil && ctx.Err() == nil {
			f.Health(Remedy(err))
		}
		if apierrors.IsNotFound(err) {
			return
		}
		pause.For(ctx, retryEvery-time.Since(began))
	}
}

// follow runs one watch, and returns the version to resume from, or none if a list is needed.
func (f Feed[Object, Kept]) follow(ctx context.Context, version string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+RequestTimeout)
	defer cancel()
	watcher, err := f.watch(ctx, metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true, TimeoutSeconds: new(int64(watchTimeout.Seconds()))})
	switch {
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		return "", nil
	case resourceversion.ServerWasDown(err):
		return "", err
	case err != nil:
		return version, err
	}
	defer watcher.Stop()
	f.Health(nil)
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(Object)
		if !ok || event.Type == watch.Error {
			return "", nil
		}
		version = object.GetResourceVersion()
		if event.Type == watch.Bookmark {
			continue
		}
		kept, err := f.Keep(object)
		switch {
		case err != nil:
			return "", err
		case event.Type == watch.Deleted:
			f.Delete(kept)
		default:
			f.Put(kept)
		}
	}
	return version, nil
}
