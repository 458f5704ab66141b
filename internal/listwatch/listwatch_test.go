package listwatch_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/internal/listwatch"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/internal/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func nameOf[O listwatch.Object](object O) (string, error) { return object.GetName(), nil }

// noting returns a feed that describes each callback to note.
func noting[O listwatch.Object](source listwatch.Source, note func(string)) listwatch.Feed[O, string] {
	return listwatch.Feed[O, string]{
		Source:      source,
		Keep:        nameOf[O],
		Replace:     func(all []string, _ uint64) { note(fmt.Sprint("replace ", all)) },
		Put:         func(name string) { note("put " + name) },
		Delete:      func(name string) { note("delete " + name) },
		Interrupted: func(error) { note("interrupted") },
		Health: func(err error) {
			if err != nil {
				note("failing")
			} else {
				note("healthy")
			}
		},
	}
}

func TestAListIsConsistentAndReadPageByPage(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	namespace := c.Namespace(t, "pages")
	create := func(name string) {
		c.Create(t, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})
	}
	for _, name := range []string{"a", "b", "c"} {
		create(name)
	}
	client := c.Kube.CoreV1().ConfigMaps(namespace)
	var steps []string
	source := listwatch.NewSource(func(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
		if options.ResourceVersion != "" || options.Limit == 0 {
			t.Errorf("listed with %+v, want pages of a consistent read", options)
		}
		if options.Continue != "" {
			create("late")
		}
		steps, options.Limit = append(steps, "page"), 2
		return client.List(ctx, options)
	}, client.Watch)

	names, version, err := listwatch.List(t.Context(), source, func(object *corev1.ConfigMap) (string, error) {
		steps = append(steps, object.Name)
		return object.Name, nil
	})
	harness.Check(t, err)
	if diff := cmp.Diff([]string{"page", "a", "b", "page", "c"}, steps); diff != "" || !slices.Equal(names, []string{"a", "b", "c"}) {
		t.Errorf("got %v, with these steps (-want +got):\n%s", names, diff)
	}
	if now, err := source.Revision(t.Context()); err != nil || now <= resourceversion.Parse(version) {
		t.Errorf("the revision is %d (%v), want one past the list's %s", now, err, version)
	}
}

func TestAListWithoutPagesCountsOnlyIfItIsWhole(t *testing.T) {
	t.Parallel()
	for want, failure := range map[string]error{"[a] 9": nil, "[] 10": errors.New("connection reset")} {
		source := scripted(nil, []string{"10"}).Selecting("mine").Preferring(func(_ context.Context, options metav1.ListOptions, each func(runtime.Object) error) (string, error) {
			if options.LabelSelector != "mine" || options.ResourceVersion != "" {
				t.Errorf("listed with %+v, want a consistent read of the selected objects", options)
			}
			return "9", errors.Join(each(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}), failure)
		})
		names, version, err := listwatch.List(t.Context(), source, nameOf[*corev1.ConfigMap])
		if got := fmt.Sprint(names, " ", version); got != want || err != nil {
			t.Errorf("got %s and %v, want %s", got, err, want)
		}
	}
}

func TestAFeedFollowsAResourceUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	c := harness.Shared(t)
	kind, namespace := c.NewKind(t, "Widget"), c.Namespace(t, "feed")
	selected := func(name string) *unstructured.Unstructured {
		object := kind.New(namespace, name)
		object.SetLabels(map[string]string{"selected": "yes"})
		return object
	}
	first, second := selected("first"), selected("second")
	c.Create(t, first, kind.New(namespace, "unselected"))

	notes, ended := make(chan string, 1000), make(chan error, 1)
	expect := func(want ...string) {
		t.Helper()
		for _, want := range want {
			select {
			case got := <-notes:
				if got != want {
					t.Fatalf("got %q, want %q", got, want)
				}
			case <-time.After(harness.Timeout):
				t.Fatalf("gave up waiting for %q", want)
			}
		}
	}
	client := c.Dynamic.Resource(kind.GVR())
	source := listwatch.NewSource(client.List, client.Watch).Selecting("selected=yes")
	feed := noting[*unstructured.Unstructured](source, func(note string) { notes <- note })
	feed.Health = nil // A watch cache that is still starting refuses a watch now and then.
	// The first resourceVersion of the cluster is from before the kind was installed, so the API server answers 410.
	go func() { ended <- feed.Follow(t.Context(), "1", apierrors.IsNotFound) }()
	expect("interrupted", "replace [first]")

	c.Create(t, kind.New(namespace, "also-unselected"), second)
	harness.Check(t, c.Client.Delete(t.Context(), first))
	expect("put second", "delete first")

	harness.Check(t, c.Client.Delete(t.Context(), kind.CRD()))
	select {
	case err := <-ended:
		if !apierrors.IsNotFound(err) {
			t.Errorf("the feed ended with %v, want NotFound", err)
		}
	case <-time.After(harness.Timeout):
		t.Error("the feed outlived its resource")
	}
}

// answer is what a scripted server does with one watch request.
type answer struct {
	err    error
	events []watch.Event
}

// scripted lists at the given resourceVersions, and answers watches, in order. After those it keeps a watch open.
func scripted(note func(string), versions []string, answers ...answer) listwatch.Source {
	return listwatch.NewSource(func(context.Context, metav1.ListOptions) (*corev1.ConfigMapList, error) {
		list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: versions[0]}}
		versions = versions[1:]
		return list, nil
	}, func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		note("watch " + options.ResourceVersion)
		watcher := watch.NewRaceFreeFake()
		if len(answers) == 0 {
			context.AfterFunc(ctx, watcher.Stop)
			return watcher, nil
		}
		next := answers[0]
		answers = answers[1:]
		for _, event := range next.events {
			if event.Type != watch.Bookmark || options.AllowWatchBookmarks {
				watcher.Action(event.Type, event.Object)
			}
		}
		watcher.Stop()
		return watcher, next.err
	})
}

func sends(eventType watch.EventType, version string) answer {
	return answer{events: []watch.Event{{Type: eventType, Object: &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a", ResourceVersion: version}}}}}
}

func TestWhatFollowsTheEndOfAWatch(t *testing.T) {
	t.Parallel()
	var (
		expired   = apierrors.NewResourceExpired("too old")
		forbidden = apierrors.NewForbidden(corev1.Resource("configmaps"), "", errors.New("no"))
		resumes   = []string{"failing", "watch 10"}
		relists   = []string{"failing", "interrupted", "replace []", "watch 20"}
	)
	for name, test := range map[string]struct {
		answer  answer
		highest *resourceversion.Highest
		want    []string
	}{
		"an event":                   {answer: sends(watch.Modified, "11"), want: []string{"healthy", "put a", "watch 11"}},
		"a bookmark":                 {answer: sends(watch.Bookmark, "12"), want: []string{"healthy", "watch 12"}},
		"410 at once":                {answer: answer{err: expired}, want: relists[1:]},
		"410 in the stream":          {answer: answer{events: []watch.Event{{Type: watch.Error, Object: &expired.ErrStatus}}}, want: slices.Concat([]string{"healthy"}, relists[1:])},
		"no connection":              {answer: answer{err: errors.New("connection refused")}, want: relists},
		"503":                        {answer: answer{err: apierrors.NewServiceUnavailable("starting")}, want: relists},
		"403":                        {answer: answer{err: forbidden}, want: resumes},
		"403, looking for a restore": {answer: answer{err: forbidden}, highest: new(resourceversion.Highest), want: relists},
		"429, looking for a restore": {answer: answer{err: apierrors.NewTooManyRequests("busy", 1)}, highest: new(resourceversion.Highest), want: resumes},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var got []string
				note := func(note string) { got = append(got, note) }
				feed := noting[*corev1.ConfigMap](scripted(note, []string{"10", "20"}, test.answer), note)
				feed.Highest = test.highest
				ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
				defer cancel()
				feed.Run(ctx)
				if diff := cmp.Diff(slices.Concat([]string{"replace []", "watch 10"}, test.want, []string{"healthy"}), got); diff != "" {
					t.Errorf("(-want +got):\n%s", diff)
				}
			})
		})
	}
}

func TestAListThatGoesBackIsNotPassedOn(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var got []string
		// The second list is past the first, and behind the event between them.
		source := scripted(func(string) {}, []string{"10", "15"}, sends(watch.Added, "16"), answer{err: errors.New("connection refused")})
		feed := noting[*corev1.ConfigMap](source, func(note string) { got = append(got, note) })
		feed.Highest, feed.Health = new(resourceversion.Highest), nil
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		isRestored := func(err error) bool { return errors.Is(err, resourceversion.ErrRestored) }
		if err := feed.Follow(ctx, "", isRestored); !isRestored(err) {
			t.Errorf("the feed ended with %v, want ErrRestored", err)
		}
		if diff := cmp.Diff([]string{"replace []", "put a", "interrupted"}, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}
