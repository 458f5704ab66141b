package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
)

// attempt is one write, as its operator knows it.
type attempt struct {
	// mark is how the write shows in the record: the stamp that it sets, or the UID that it deletes.
	mark           string
	sent, answered time.Time
	outcome        outcome
}

type outcome int

const (
	unknown outcome = iota
	accepted
	refused
)

// try sends one write, and keeps it in the operator's log. A stamp is made up unless the write deletes a UID.
func (o *operator) try(k key, deletes types.UID, send func(api dynamic.ResourceInterface, stamp string) error) error {
	o.mu.Lock()
	index := len(o.attempts)
	mark := string(deletes)
	if mark == "" {
		mark = fmt.Sprintf("%s/%d", o.name, index)
	}
	o.attempts = append(o.attempts, attempt{mark: mark, sent: time.Now()})
	o.mu.Unlock()

	err := send(o.clients.Dynamic.Resource(o.world.gvr(k.resource)).Namespace(k.namespace), mark)

	o.mu.Lock()
	defer o.mu.Unlock()
	a := &o.attempts[index]
	switch a.answered = time.Now(); {
	case err == nil:
		a.outcome = accepted
	case isRefusal(err):
		a.outcome = refused
	}
	return err
}

func isRefusal(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err)
}

func (o *operator) patch(ctx context.Context, k key) error {
	return o.try(k, "", func(api dynamic.ResourceInterface, stamp string) error {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, stampAnnotation, stamp)
		_, err := api.Patch(ctx, k.name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

// put creates a ConfigMap of a unit, or updates it if given a version.
func (o *operator) put(ctx context.Context, u *unit, k key, version uint64) error {
	return o.try(k, "", func(api dynamic.ResourceInterface, stamp string) (err error) {
		object := o.world.labelled(k, u.lead())
		annotate(object, stampAnnotation, stamp)
		if version == 0 {
			_, err = api.Create(ctx, object, metav1.CreateOptions{})
			return err
		}
		object.SetResourceVersion(strconv.FormatUint(version, 10))
		_, err = api.Update(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

func (o *operator) delete(ctx context.Context, object change) error {
	return o.try(object.key, object.uid, func(api dynamic.ResourceInterface, _ string) error {
		return api.Delete(ctx, object.name, *metav1.NewPreconditionDeleteOptions(string(object.uid)))
	})
}

// writeOnce makes one write to a unit. It goes by the record and not by the cache, so that only the fence can stop it.
func (o *operator) writeOnce(ctx context.Context, u *unit, dice uint) error {
	switch targets := u.written(); dice % 4 {
	case 0:
		if scratch, exists := o.world.record.object(u.scratch()); exists {
			return o.delete(ctx, scratch)
		}
		return o.put(ctx, u, u.scratch(), 0)
	case 1:
		if config, exists := o.world.record.object(u.config()); exists {
			return o.put(ctx, u, u.config(), config.revision)
		}
		fallthrough
	default:
		return o.patch(ctx, targets[dice/4%uint(len(targets))])
	}
}

const writesInFlight = 8

// keepWriting writes at a steady pace, whatever the answers, until the returned function is called.
func (o *operator) keepWriting(t *testing.T, every time.Duration, random *rand.Rand) (stop func()) {
	writing, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		var writes errgroup.Group
		writes.SetLimit(writesInFlight)
		for ; writing.Err() == nil; pause.For(writing, every) {
			u, dice := o.choose(random), random.Uint()
			writes.TryGo(func() error {
				ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
				defer cancel()
				return o.writeOnce(ctx, u, dice)
			})
		}
		_ = writes.Wait() // The operator's log has every outcome.
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// choose favours the units that have just come or gone, and then those that the operator has.
func (o *operator) choose(random *rand.Rand) *unit {
	units := o.world.allUnits()
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.recent) > 0 && random.IntN(3) == 0 {
		k := pick(random, o.recent)
		for _, u := range units {
			if u.covers(k) {
				return u
			}
		}
	}
	u := pick(random, units)
	for range 2 {
		if _, has := o.cached(u.lead()); !has {
			u = pick(random, units)
		}
	}
	return u
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }
