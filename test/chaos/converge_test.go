package chaos

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

// disagreements returns the objects on which the operator's cache is not what the state says it should be.
func (o *operator) disagreements(s state) map[key]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	found := map[key]string{}
	for k, object := range s.objects {
		switch cached, has := o.cached(k); {
		case !s.shows(o.shard, object):
		case !has:
			found[k] = "is missing"
		case cached.version != object.revision:
			found[k] = fmt.Sprintf("has version %d, not %d", cached.version, object.revision)
		}
	}
	for k := range o.received {
		object, exists := s.objects[k]
		if _, has := o.cached(k); has && (!exists || !s.shows(o.shard, object)) {
			found[k] = "should be gone"
		}
	}
	return found
}

// awaitViews checks guarantee 3 while writes go on: each object in each cache must be exactly right at some
// moment from now on. Once nothing changes, that is the whole cache at once.
func (w *world) awaitViews(t *testing.T) {
	t.Helper()
	for _, o := range w.operators {
		var wrong map[key]string
		harness.Eventually(t, "guarantee 3 holds for the cache of "+o.name, func() error {
			return w.record.inspect(func(s state) error {
				now := o.disagreements(s)
				maps.DeleteFunc(now, func(k key, _ string) bool { return wrong != nil && wrong[k] == "" })
				wrong = now
				for k, how := range wrong {
					return fmt.Errorf("%s %s, with the assignment %+v; %d objects are wrong", k, how, s.assignments[s.objects[k].root].assignment, len(wrong))
				}
				return nil
			})
		})
	}
}

// isIn returns an error unless every root of a unit rests in a shard, or is held if that is empty.
func (s state) isIn(u *unit, shard string) error {
	for _, root := range u.roots() {
		if placement, assigned := s.placement(root); !assigned || placement.Draining || placement.Shard != shard {
			return fmt.Errorf("%s should be in %q, but has the assignment %+v", root, shard, s.assignments[root].assignment)
		}
	}
	return nil
}

func (w *world) awaitShard(t *testing.T, u *unit, shard string) {
	t.Helper()
	harness.Eventually(t, "guarantee 2 holds", func() error { return w.record.inspect(func(s state) error { return s.isIn(u, shard) }) })
}

// awaitDrain waits until a shard has been told to let go of a unit.
func (w *world) awaitDrain(t *testing.T, u *unit, shard string) {
	t.Helper()
	harness.Eventually(t, shard+" is told to let go of "+u.name, func() error {
		return w.record.inspect(func(s state) error {
			if s.isIn(u, shard) == nil {
				return fmt.Errorf("%s rests there", u.lead())
			}
			return nil
		})
	})
}

// awaitRecord waits until the record has every version that the API server lists.
func (w *world) awaitRecord(t *testing.T) {
	t.Helper()
	for _, resource := range watched {
		harness.Eventually(t, "the record of "+resource+" is complete", func() error {
			list, err := w.cluster.Dynamic.Resource(w.gvr(resource)).List(t.Context(), metav1.ListOptions{})
			if err != nil {
				return err
			}
			for _, item := range list.Items {
				recorded, _ := w.record.object(key{resource, item.GetNamespace(), item.GetName()})
				if strings.HasPrefix(item.GetNamespace(), w.name) && strconv.FormatUint(recorded.revision, 10) != item.GetResourceVersion() {
					return fmt.Errorf("%s is at %s, and recorded at %d", item.GetName(), item.GetResourceVersion(), recorded.revision)
				}
			}
			return nil
		})
	}
}

// awaitWrite tries a write until it is accepted.
func (o *operator) awaitWrite(t *testing.T, k key) {
	t.Helper()
	harness.Eventually(t, o.name+" may write "+k.String(), func() error { return o.patch(t.Context(), k) })
}
