package preview

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/internal/preview/sandbox"
	"shardgate.dev/shardgate/rules"
)

// trial is one run of one version, against an overlay of its own.
type trial struct {
	fleet   *fleet
	options Options
	overlay *overlay.Overlay
	owners  *owners
	record  *record

	// deadline ends the operator after the timeout. The first request, which sets called, starts it again.
	deadline *time.Timer
	called   atomic.Bool

	// gate is held for reading during each write, so whoever locks it knows that none is in flight. It guards ended.
	gate  sync.RWMutex
	ended bool
}

var errTimeout = errors.New("the time is up")

func runTrial(ctx context.Context, fleet *fleet, options Options, version Version, running bool) (*outcome, error) {
	t, err := newTrial(fleet, options)
	if err != nil {
		return nil, err
	}
	for _, object := range version.Applied {
		if err := t.assume(ctx, object); err != nil {
			return nil, fmt.Errorf("%s %s of the manifests: %w", object.GetKind(), object.GetName(), err)
		}
	}
	// A version that has waited for its turn does not start once the other has failed.
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	runCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	t.deadline = time.AfterFunc(options.Timeout, func() { stop(errTimeout) })
	defer t.deadline.Stop()
	exited := make(chan error, 1)
	go func() {
		exited <- version.Sandbox.Run(runCtx, t)
		stop(nil)
	}()

	end, err := t.awaitRest(runCtx, Progress{Version: version.Name, Running: running})
	stop(nil)
	failure := <-exited
	exit, crashed := errors.AsType[*sandbox.ExitError](failure)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case failure != nil && !crashed:
		return nil, failure
	case crashed:
		end.reason = exit.Error()
	case errors.Is(context.Cause(runCtx), errTimeout):
		end = t.endOfTime(end.at)
	case err != nil:
		return nil, fmt.Errorf("the preview ended early: %w", err)
	}
	t.closeIf(func() bool { return true })
	return t.outcome(ctx, end)
}

func newTrial(fleet *fleet, options Options) (t *trial, err error) {
	t = &trial{fleet: fleet, options: options, record: newRecord(fleet)}
	t.overlay, err = overlay.New(options.Config, overlay.Options{
		Hide: fleet.hides,
		Disguise: func(key overlay.Key) func(*unstructured.Unstructured) {
			if fleet.rootAt(key) == nil {
				return nil
			}
			return disguise
		},
		Read: t.record.read,
		Wrote: func(ctx context.Context, write overlay.Write) {
			if write.Err != nil && ctx.Err() != nil {
				return // The operator has hung up, or has been stopped. Nobody refused the write.
			}
			if fleet.isHousekeeping(write.Key) {
				t.record.housekeeping(write)
				return
			}
			// An owner that cannot be read now is read again for the result, where a failure counts.
			place, _ := t.owners.placeOf(ctx, write.Key, write.Before, write.After)
			t.record.wrote(write, place)
		},
		Refused: func(_ context.Context, refusal overlay.Refusal) { t.record.refused(refusal) },
	})
	t.owners = &owners{fleet: fleet, overlay: t.overlay}
	return t, err
}

func (t *trial) assume(ctx context.Context, object *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	resource, err := t.fleet.kinds.ByKind(ctx, rules.GroupKind(kind.GroupKind()), time.Hour)
	switch {
	case err != nil:
		return err
	case resource == nil:
		return errors.New("the cluster has no such kind")
	case resource.Namespaced && object.GetNamespace() == "":
		return errors.New("it has no namespace: set metadata.namespace")
	}
	if resource.GroupResource() == secrets {
		object = object.DeepCopy()
		if err := unstructured.SetNestedStringMap(object.Object, dataOf(object), "data"); err != nil {
			return err
		}
		delete(object.Object, "stringData")
	}
	return t.overlay.Assume(ctx, resource.GroupResource().WithVersion(kind.Version), object)
}

// ServeHTTP implements http.Handler.
func (t *trial) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !t.called.Swap(true) {
		t.deadline.Reset(t.options.Timeout)
	}
	if r.Method != http.MethodGet {
		t.gate.RLock()
		defer t.gate.RUnlock()
		// What an operator writes as it shuts down is no part of an upgrade.
		if t.ended {
			http.Error(w, "the preview has ended", http.StatusGone)
			return
		}
	}
	t.overlay.ServeHTTP(w, r)
}

// closeIf waits for the writes in flight. If the condition then holds, it refuses all later ones.
func (t *trial) closeIf(condition func() bool) (closed bool) {
	t.gate.Lock()
	defer t.gate.Unlock()
	t.ended = t.ended || condition()
	return t.ended
}
