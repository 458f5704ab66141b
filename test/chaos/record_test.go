package chaos

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// key names an object.
type key struct{ resource, namespace, name string }

func (k key) String() string { return path.Join(k.resource, k.namespace, k.name) }

// change is one committed write. If it is to an assignment, key is the root's.
type change struct {
	key
	revision uint64 // which is the resourceVersion
	seen     time.Time
	deleted  bool

	assignment *rules.ShardAssignmentSpec

	uid   types.UID
	root  key // the object itself if it is a root, and zero if it is shared
	stamp string
	// data is a Secret's.
	data map[string][]byte
	// reconciledBy is the shard whose sample operator last wrote a Database's status.
	reconciledBy string
}

// state is the latest change of each object and of each root's assignment.
type state struct{ objects, assignments map[key]change }

func newState() state { return state{objects: map[key]change{}, assignments: map[key]change{}} }

func (s state) apply(c change) {
	latest := s.objects
	if c.assignment != nil {
		latest = s.assignments
	}
	if latest[c.key] = c; c.deleted {
		delete(latest, c.key)
	}
}

// placement returns the assignment of a root, if there is one for the root that exists now.
func (s state) placement(root key) (rules.ShardAssignmentSpec, bool) {
	assignment := s.assignments[root].assignment
	if assignment == nil || assignment.UID != s.objects[root].uid || assignment.Deleted != nil {
		return rules.ShardAssignmentSpec{}, false
	}
	return *assignment, true
}

// shows says whether a shard's view should have an object.
func (s state) shows(shard string, object change) bool {
	if _, rooted := s.objects[object.root]; !rooted {
		return true
	}
	placement, _ := s.placement(object.root)
	return placement.Shard == shard && !placement.Draining
}

// record is the API server's history. It is watched in etcd, because a watch of the API server
// cannot be resumed across a restart, and the audit log misses what commits just before a SIGKILL.
type record struct {
	mu sync.Mutex // guards all
	state
	history []change
	// moves counts the times that a unit's lead went from one shard to another.
	moves int
}

// etcdEvents is a message of etcd's JSON gateway.
type etcdEvents struct {
	Result struct {
		Created bool
		Events  []struct {
			Type     string
			KV       etcdValue
			Previous etcdValue `json:"prev_kv"`
		}
	}
}

type etcdValue struct {
	Value    []byte
	Revision uint64 `json:"mod_revision,string"`
}

// follow records the changes to a resource's keys with a prefix, from now until the test ends.
func (r *record) follow(t *testing.T, c *harness.Cluster, resource, prefix string) {
	t.Helper()
	end := []byte(prefix)
	end[len(end)-1]++
	body, err := json.Marshal(map[string]any{"create_request": map[string]any{"key": []byte(prefix), "range_end": end, "prev_kv": true}})
	harness.Check(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, c.EtcdURL+"/v3/watch", bytes.NewReader(body))
	harness.Check(t, err)
	response, err := http.DefaultClient.Do(request)
	harness.Check(t, err)
	messages := json.NewDecoder(response.Body)
	var first etcdEvents
	if err := messages.Decode(&first); err != nil || !first.Result.Created {
		t.Fatalf("etcd answered %s to a watch of %s: %v", response.Status, prefix, err)
	}
	background(t, func() {
		defer response.Body.Close()
		if err := r.read(resource, messages); t.Context().Err() == nil {
			t.Errorf("the record of %s has a gap: %v", resource, err)
		}
	})
}

func (r *record) read(resource string, messages *json.Decoder) error {
	for {
		var message etcdEvents
		if err := messages.Decode(&message); err != nil {
			return err
		}
		if len(message.Result.Events) == 0 {
			return errors.New("etcd ended the watch")
		}
		for _, event := range message.Result.Events {
			c, stored := change{revision: event.KV.Revision, seen: time.Now(), deleted: event.Type == "DELETE"}, event.KV.Value
			if c.deleted {
				stored = event.Previous.Value
			}
			if err := c.decode(resource, stored); err != nil {
				return fmt.Errorf("revision %d: %w", c.revision, err)
			}
			r.add(c)
		}
	}
}

func (c *change) decode(resource string, stored []byte) error {
	var object metav1.Object
	switch resource {
	case assignments:
		var assignment rules.ShardAssignment
		err := json.Unmarshal(stored, &assignment)
		root := assignment.Spec.Root
		c.key, c.assignment = key{strings.ToLower(root.Kind) + "s", root.Namespace, root.Name}, &assignment.Spec
		return err
	case configMaps, secrets:
		decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(stored, nil, nil)
		if err != nil {
			return err
		}
		object = decoded.(metav1.Object)
		if secret, is := decoded.(*corev1.Secret); is {
			c.data = secret.Data
		}
	default:
		var root struct {
			Metadata metav1.ObjectMeta
			Status   harness.DatabaseStatus
		}
		if err := json.Unmarshal(stored, &root); err != nil {
			return err
		}
		object, c.reconciledBy = &root.Metadata, root.Status.OperatorVersion
	}
	c.key, c.uid, c.stamp = key{resource, object.GetNamespace(), object.GetName()}, object.GetUID(), object.GetAnnotations()[stampAnnotation]
	if resource, name, linked := strings.Cut(object.GetAnnotations()[rootAnnotation], "/"); linked {
		c.root = key{resource, c.namespace, name}
	} else if c.isPassword() { // The sample operator does not annotate what it makes.
		c.root = key{databases, c.namespace, strings.TrimSuffix(c.name, passwordSuffix)}
	}
	return nil
}

func (r *record) add(c change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if from, to := r.assignments[c.key].assignment, c.assignment; from != nil && to != nil && c.resource == databases &&
		from.Shard != to.Shard && from.Shard != "" && to.Shard != "" {
		r.moves++
	}
	r.apply(c)
	r.history = append(r.history, c)
}

// inspect calls look with the latest state.
func (r *record) inspect(look func(state) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return look(r.state)
}

func (r *record) object(k key) (change, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	object, exists := r.objects[k]
	return object, exists
}

func (r *record) moved() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.moves
}

// inOrder returns the history in the order of its commits.
func (r *record) inOrder() []change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.SortedFunc(slices.Values(r.history), func(a, b change) int { return cmp.Compare(a.revision, b.revision) })
}

// background runs a function that returns once the test's context has ended, and has the test wait for it.
func background(t *testing.T, run func()) {
	var running sync.WaitGroup
	running.Go(run)
	t.Cleanup(running.Wait)
}
