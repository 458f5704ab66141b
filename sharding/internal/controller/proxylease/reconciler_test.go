package proxylease

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// server has some Leases, and assignments up to a resourceVersion.
type server struct {
	client.WithWatch
	leases      []coordinationv1.Lease
	version     string
	duringList  func()
	deleted     int
	annotations map[string]string
}

func (s *server) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.SetResourceVersion(s.version)
	if leases, ok := list.(*coordinationv1.LeaseList); ok {
		leases.Items = s.leases
	}
	if s.duringList != nil {
		s.duringList()
	}
	return nil
}

func (*server) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return nil
}

func (s *server) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	s.annotations = object.GetAnnotations()
	return nil
}

func (s *server) Delete(context.Context, client.Object, ...client.DeleteOption) error {
	s.deleted++
	return nil
}

func lease(t *testing.T, name, shard string, reached uint64) coordinationv1.Lease {
	lease := coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{proxylease.ShardLabel: shard}}}
	if err := (proxylease.Report{Reached: reached}).Write(&lease); err != nil {
		t.Fatal(err)
	}
	return lease
}

// newReconciler returns one whose watch has delivered all of the server's Leases.
func newReconciler(t *testing.T, s *server) *Reconciler {
	log := slog.New(slog.DiscardHandler)
	r := New(inventory.New("widgets", log), Options{Cluster: &cluster.Cluster{WithWatch: s}, Log: log})
	t.Cleanup(r.queue.ShutDown)
	for _, lease := range s.leases {
		proxy, _ := proxies.Read(&lease)
		r.inventory.Proxies.Put(proxy)
	}
	return r
}

// drain starts to take a root from shard a.
func drain(r *Reconciler, name, version string) *rules.ShardAssignment {
	root := rules.RootReference{Name: name}
	assignment := &rules.ShardAssignment{
		ObjectMeta: metav1.ObjectMeta{Name: rules.AssignmentName("widgets", root), ResourceVersion: version},
		Spec:       rules.ShardAssignmentSpec{Root: root, Shard: "a", Draining: true},
	}
	r.inventory.Assignments.Put(assignment)
	return assignment
}

func run(t *testing.T, r *Reconciler, tasks ...task) {
	t.Helper()
	r.lists.Now()
	for _, task := range tasks {
		if _, err := r.Reconcile(t.Context(), task); err != nil {
			t.Fatal(err)
		}
	}
}

func TestWhatReleasesADrain(t *testing.T) {
	behind, drained, other := lease(t, "behind", "a", 9), lease(t, "drained", "a", 10), lease(t, "other", "b", 0)
	for name, c := range map[string]struct {
		leases          []coordinationv1.Lease
		byWatch, byList bool
	}{
		"no Lease, which in a watch may be lag": {[]coordinationv1.Lease{other}, false, true},
		"one of two proxies":                    {[]coordinationv1.Lease{drained, behind}, false, false},
		"a report from before a restore":        {[]coordinationv1.Lease{lease(t, "ahead", "a", 11)}, false, false},
		"every proxy of the shard":              {[]coordinationv1.Lease{drained, other}, true, true},
	} {
		for task, want := range map[task]bool{releaseFromWatch: c.byWatch, releaseFromList: c.byList} {
			r := newReconciler(t, &server{leases: c.leases})
			assignment := drain(r, "w", "10")
			if run(t, r, task); r.inventory.Drains.Released(assignment) != want {
				t.Errorf("%s: after %s, released is %v", name, task, !want)
			}
		}
	}
}

func TestOnlyAListThatBeganAfterADrainReleasesIt(t *testing.T) {
	s := &server{}
	r := newReconciler(t, s)
	early := drain(r, "early", "10")
	var late *rules.ShardAssignment
	s.duringList = func() { late, s.duringList = drain(r, "late", "11"), nil }
	if run(t, r, releaseFromList); !r.inventory.Drains.Released(early) || r.inventory.Drains.Released(late) {
		t.Error("a list must release the drain from before it, and not one for which it may have missed a proxy")
	}
	if run(t, r, releaseFromList); !r.inventory.Drains.Released(late) {
		t.Error("the next list has not released it")
	}
}

func TestAReportThatIsAheadCountsOnlyIfTheAPIServerIsToo(t *testing.T) {
	for version, sound := range map[string]bool{"20": true, "19": false} {
		s := &server{leases: []coordinationv1.Lease{lease(t, "ahead", "a", 20)}, version: version}
		r := newReconciler(t, s)
		run(t, r, checkReports)
		drain(r, "later", "30") // By now the resourceVersions have caught up with the report.
		assignment := drain(r, "w", "15")
		run(t, r, releaseFromWatch, releaseFromList)
		if _, marked := s.annotations[proxies.OutdatedAnnotation]; r.inventory.Drains.Released(assignment) != sound || marked == sound {
			t.Errorf("with the API server at %s: released is %v, and marked is %v", version, r.inventory.Drains.Released(assignment), marked)
		}
	}
}

func TestASilentProxyIsFirstNotLiveAndLaterDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{leases: []coordinationv1.Lease{lease(t, "silent", "a", 0)}}
		r := newReconciler(t, s)
		time.Sleep(proxylease.WaitOut - time.Millisecond)
		if run(t, r, deleteSilent); len(r.inventory.Proxies.State().Live) > 0 || s.deleted > 0 {
			t.Error("it is still live, or has been deleted while a write of its may commit")
		}
		time.Sleep(time.Millisecond)
		if run(t, r, deleteSilent); s.deleted != 1 {
			t.Error("it has not been deleted")
		}
	})
}
