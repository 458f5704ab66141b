// Package listwatch lists and then watches a resource without keeping its objects.
// Unlike a reflector it always starts from a consistent read, which joining depends on.
package listwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/resourceversion"
)

const pageSize = 500

// Source is a resource whose objects have type T. R is what is kept of one.
type Source[T runtime.Object, R any] struct {
	From   *cache.ListWatch
	Reduce func(T) R
	// Replace receives the result of each list.
	Replace func(all []R, version string)
	// Apply receives each change after that.
	Apply func(changed R, deleted bool)
	// Highest, if set, guards against a restore of etcd. A list that goes back in time then fails with
	// resourceversion.ErrRestored, and a watch is not resumed once the API server has been down.
	Highest *resourceversion.Highest
	// Interrupted, if set, is called whenever a watch has ended that only a new list can follow.
	Interrupted func()
}

// List reads everything, and returns the version to watch from.
func (s Source[T, R]) List(ctx context.Context) (string, error) {
	var all []R
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := s.From.ListWithContext(ctx, options)
		if err != nil {
			return "", err
		}
		list, accessErr := meta.ListAccessor(page)
		if err := errors.Join(accessErr, meta.EachListItem(page, func(item runtime.Object) error {
			reduced, err := s.reduce(item)
			all = append(all, reduced)
			return err
		})); err != nil {
			return "", err
		}
		if options.Continue = list.GetContinue(); options.Continue != "" {
			continue
		}
		if s.Highest != nil {
			if err := s.Highest.Check(list.GetResourceVersion()); err != nil {
				return "", err
			}
		}
		s.Replace(all, list.GetResourceVersion())
		return list.GetResourceVersion(), nil
	}
}

func (s Source[T, R]) reduce(object runtime.Object) (reduced R, err error) {
	typed, isT := object.(T)
	if !isT {
		return reduced, fmt.Errorf("the API server sent an unexpected %T", object)
	}
	return s.Reduce(typed), nil
}

// watch applies changes after version until ctx ends, or until the watch cannot go on without a new list.
func (s Source[T, R]) watch(ctx context.Context, version string) error {
	if s.Interrupted != nil {
		defer s.Interrupted()
	}
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, version, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			opened, err := s.From.WatchWithContext(ctx, options)
			if s.Highest != nil && resourceversion.ServerWasDown(err) {
				giveUp(err)
			}
			return opened, err
		},
	})
	if err != nil {
		return err
	}
	defer func() {
		watcher.Stop()
		<-watcher.Done()
	}()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		reduced, err := s.reduce(event.Object)
		if err != nil {
			return err
		}
		if object, isObject := event.Object.(metav1.Object); isObject && s.Highest != nil {
			s.Highest.Raise(object.GetResourceVersion())
		}
		s.Apply(reduced, event.Type == watch.Deleted)
	}
	return errors.Join(errors.New("the watch ended"), context.Cause(ctx))
}

// Keep watches from version, and lists again whenever it must, until ctx ends or an error is final.
func (s Source[T, R]) Keep(ctx context.Context, version string, final func(error) bool, log *slog.Logger) error {
	err := s.watch(ctx, version)
	for !final(err) && pause.For(ctx, time.Second) {
		log.Info("reading afresh", "cause", err)
		if version, err = s.List(ctx); err == nil {
			err = s.watch(ctx, version)
		}
	}
	return err
}
