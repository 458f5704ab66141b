package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"

	"shardgate.dev/shardgate/internal/pause"
)

const timerInterval = 100 * time.Millisecond

// operator handles one event at a time.
type operator struct {
	version            string
	cleansUp, likeKopf bool
	databases          dynamic.NamespaceableResourceInterface
	journal            *os.File
	timers             map[string]context.CancelFunc
}

func (o *operator) run(ctx context.Context) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: &unstructured.Unstructured{},
		ListerWatcher: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return o.databases.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return o.databases.Watch(ctx, options)
			},
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { o.handle(ctx, object.(*unstructured.Unstructured)) },
			UpdateFunc: func(_, object any) { o.handle(ctx, object.(*unstructured.Unstructured)) },
			DeleteFunc: func(object any) {
				if name, err := cache.DeletionHandlingObjectToName(object); err == nil && o.cleansUp {
					o.record("delete", name.Name)
				}
			},
		},
	})
	informer.RunWithContext(ctx)
}

func (o *operator) handle(ctx context.Context, database *unstructured.Unstructured) {
	name := database.GetName()
	handledBy, _, _ := unstructured.NestedString(database.Object, "status", "operatorVersion")
	switch {
	case database.GetDeletionTimestamp() != nil:
		if stop := o.timers[name]; stop != nil {
			stop()
		}
		o.record("delete", name)
		o.patch(ctx, database, `{"metadata": {"finalizers": null}}`)
	case o.likeKopf && len(database.GetFinalizers()) == 0:
		o.patch(ctx, database, `{"metadata": {"finalizers": ["example.com/handlers"]}}`)
	default:
		if handledBy == "" {
			o.record("create", name)
		}
		if handledBy != o.version {
			o.patch(ctx, database, fmt.Sprintf(`{"status": {"operatorVersion": %q, "conditions": [{"type": "Ready", "status": "True", "observedGeneration": %d}]}}`,
				o.version, database.GetGeneration()), "status")
		}
		if o.likeKopf && o.timers[name] == nil {
			o.timers[name] = o.startTimer(ctx, name)
		}
	}
}

func (o *operator) startTimer(ctx context.Context, name string) context.CancelFunc {
	ctx, stop := context.WithCancel(ctx)
	go func() {
		for pause.For(ctx, timerInterval) {
			o.record("tick", name)
		}
	}()
	return stop
}

// patch makes one attempt. If that fails, the Database is not looked at again until it changes.
func (o *operator) patch(ctx context.Context, database *unstructured.Unstructured, body string, subresource ...string) {
	_, err := o.databases.Namespace(database.GetNamespace()).Patch(ctx, database.GetName(), types.MergePatchType, []byte(body), metav1.PatchOptions{}, subresource...)
	if err != nil {
		log.Printf("giving up on %s: %v", database.GetName(), err)
	}
}

// record appends with one write, so the lines of all processes are in the order in which they acted.
func (o *operator) record(action, name string) {
	_, err := fmt.Fprintln(o.journal, o.version, action, name)
	check(err)
}
