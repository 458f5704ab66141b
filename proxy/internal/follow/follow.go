// Package follow lists and then watches a resource without keeping its objects.
// Unlike a reflector it always starts from a consistent read, which joining depends on.
package follow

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
		if options.Continue = list.GetContinue(); options.Continue == "" {
			s.Replace(all, list.GetResourceVersion())
			return list.GetResourceVersion(), nil
		}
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
	watcher, err := watchtools.NewRetryWatcherWithContext(ctx, version, s.From)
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
		s.Apply(reduced, event.Type == watch.Deleted)
	}
	return errors.Join(errors.New("the watch ended"), ctx.Err())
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
