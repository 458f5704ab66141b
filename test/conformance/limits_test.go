package conformance_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// The limits as the manual states them.
const (
	maxRequestBody = 3 << 20
	maxObject      = 32 << 20
)

func (s *shard) exceeded(t *testing.T, limit string) float64 {
	t.Helper()
	return s.Metric(t, "shardgate_limit_exceeded_total", harness.Labels{"limit": limit})
}

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.root(t, "mine", f.stable)

	t.Run("request body", func(t *testing.T) {
		object := f.configMap("large", "mine")
		object.Data = map[string]string{"a": strings.Repeat("x", 1000<<10)}
		f.stable.expect(t, post(f.configMaps(), encode(object)), http.StatusCreated)
		checkMentions(t, f.stable.refuses(t, post(f.configMaps(), strings.Repeat(" ", maxRequestBody+1)), http.StatusRequestEntityTooLarge), "3 MiB")
		if count := f.stable.exceeded(t, "request_body"); count != 1 {
			t.Errorf("counted %v times", count)
		}
	})

	t.Run("object and event", func(t *testing.T) {
		// Only an extension server can send an object this large.
		resources := http.NewServeMux()
		object := `{"metadata":{"name":"huge"},"data":"` + strings.Repeat("x", maxObject) + `"}`
		resources.HandleFunc("/readings/huge", answerJSON(object))
		resources.HandleFunc("/readings", func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("watch") {
				answerJSON(`{"type":"ADDED","object":`+object+"}\n")(w, r)
			} else {
				answerJSON(`{"kind":"ReadingList","items":[`+object+`]}`)(w, r)
			}
		})
		readings := f.aggregate(t, harness.UniqueGroup(), resources) + "/readings"
		f.stable.refuses(t, get(readings+"/huge"), http.StatusInternalServerError)
		checkMentions(t, f.stable.refuses(t, get(readings), http.StatusInternalServerError), "32 MiB")
		checkEqual(t, f.stable.watch(t, watchOf(readings)).rest(t), "ERROR 500")
		if count := f.stable.exceeded(t, "object_size"); count != 3 {
			t.Errorf("counted %v times", count)
		}
	})
}

func TestOwnerDepthAndCycles(t *testing.T) {
	t.Parallel()
	link := harness.Shared(t).NewKind(t, "Link")
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Owners = []rules.GroupKind{link.Root().GroupKind} })
	owner := f.root(t, "theirs", f.canary)
	extend := func(name string) {
		next := link.New(f.namespace, name)
		next.SetOwnerReferences(harness.OwnedBy(owner))
		f.Create(t, next)
		owner = next
	}
	child := func(name string) *corev1.ConfigMap {
		object := f.configMap(name, "")
		object.OwnerReferences = harness.OwnedBy(owner)
		f.Create(t, object)
		return object
	}
	for i := range ownership.MaxDepth {
		extend(fmt.Sprint("link-", i))
	}
	atLimit := child("at-limit")
	extend("one-more")
	tooDeep := child("too-deep")

	owner = link.New(f.namespace, "loop-start")
	f.Create(t, owner)
	start := owner
	extend("loop-end")
	f.Patch(t, start, `{"metadata":{"ownerReferences":`+encode(harness.OwnedBy(owner))+`}}`)
	inCycle := child("in-cycle")

	// One such object must not stop a list.
	checkEqual(t, f.canary.read(t, get(f.configMaps())).names(), "at-limit", "in-cycle")
	checkEqual(t, f.stable.watch(t, watchOf(f.configMaps()).where(watchList)).initial(t), "in-cycle")
	for _, s := range []*shard{f.stable, f.canary} {
		checkMentions(t, s.refuses(t, get(f.configMaps("too-deep")), http.StatusInternalServerError), "owners")
		f.checkRefused(t, s, tooDeep, http.StatusInternalServerError, http.StatusInternalServerError)
		if s.exceeded(t, "owner_depth") == 0 {
			t.Error("the limit was not counted")
		}
	}
	f.checkWritable(t, f.canary, atLimit)
	f.checkWritable(t, f.stable, inCycle)
}

func TestAClientThatStopsReading(t *testing.T) {
	t.Parallel()
	f := newFleet(t, withLeaderLease)
	f.root(t, "mine", f.stable)
	f.stable.Create(t, f.lease("leader", "me"))
	f.Create(t, f.configMap("before", "mine"))
	idle := f.stable.watch(t, watchOf(f.configMaps()))
	idle.expect(t, "ADDED before")

	// That is more than the buffers of a loopback socket hold.
	const count, size = 16, 1000 << 10
	for i := range count {
		f.Create(t, &corev1.Secret{ObjectMeta: f.meta(fmt.Sprint("large-", i), "mine"), Data: map[string][]byte{"a": make([]byte, size)}})
	}
	secrets := get(f.core("secrets")).as(asProtobuf)
	list, err := f.stable.open(t.Context(), secrets)
	harness.Check(t, err)
	defer list.Body.Close()
	watch, err := f.stable.open(t.Context(), secrets.where("watch=true"))
	harness.Check(t, err)
	defer watch.Body.Close()

	f.stable.expect(t, patch(f.leases("leader"), mergePatch, `{"spec":{"leaseTransitions":1}}`), http.StatusOK)
	if f.stable.exceeded(t, "slow_watcher") > 0 {
		t.Error("the leader lease was renewed only after the list had been given up")
	}

	harness.Eventually(t, "the list and the watch are given up", func() error {
		if f.stable.exceeded(t, "slow_watcher") < 2 || f.stable.Metric(t, "shardgate_open_watches", harness.Labels{"resource": "secrets"}) > 0 {
			return errors.New("one is still open")
		}
		return nil
	})
	for _, stalled := range []*http.Response{list, watch} {
		if read, err := io.Copy(io.Discard, stalled.Body); err == nil || read >= count*size {
			t.Errorf("%s ended after %d bytes with %v", stalled.Request.URL, read, err)
		}
	}

	// A watch that was silent for as long is not slow.
	f.Create(t, f.configMap("after", "mine"))
	idle.expect(t, "ADDED after")
}
