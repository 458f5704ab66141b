package watcher

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

// The pause between lists doubles, because a list of a large fleet is costly and does not help while the watch is behind.
const minRereadPause, maxRereadPause = time.Second, 30 * time.Second

var errAllRead = errors.New("no root is left to read")

// reread lists a kind whenever some of its objects were read for less than is wanted, until ctx ends.
func (w *Watcher) reread(ctx context.Context, kind *inventory.Kind) {
	activity := inventory.Activity("reading the roots of kind " + schema.GroupKind(kind.GroupKind).String() + " again")
	defer w.inventory.Failures.Report(activity, nil)
	for pause := minRereadPause; ctx.Err() == nil; {
		var err error
		if kind.Unread() {
			err = w.listAgain(ctx, kind)
		}
		var retry <-chan time.Time
		if kind.Unread() {
			retry, pause = time.After(pause), min(2*pause, maxRereadPause)
		} else {
			err, pause = nil, minRereadPause
		}
		w.inventory.Failures.Report(activity, cluster.Remedy(err))
		select {
		case <-ctx.Done():
		case <-kind.UnreadChanged():
		case <-retry:
		}
	}
}

// listAgain reads the API version that the watch follows, which may no longer be the preferred one. In another version the
// expressions of the rules in force could have other results, and move units that nobody has changed.
func (w *Watcher) listAgain(ctx context.Context, kind *inventory.Kind) error {
	resource := w.inventory.Roots.Kinds()[kind.GroupKind].Resource
	if resource == nil {
		return nil // The kind has gone, and its roots are about to.
	}
	source, keep := cluster.Streamed(w.cluster, *resource, func(object *unstructured.Unstructured) (struct{}, error) {
		if kind.Reread(object); !kind.Unread() { // The edit may also have been undone.
			return struct{}{}, errAllRead
		}
		return struct{}{}, nil
	})
	if _, _, err := listwatch.List(ctx, source, keep); !errors.Is(err, errAllRead) {
		return err
	}
	return nil
}
