package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// roles are the programs that the benchmark starts itself as, so that each has a process to measure.
var roles = map[string]func(args []string) error{"baseline": runBaseline, "operator": runOperator}

// runBaseline is a reverse proxy that filters nothing. Its arguments are a kubeconfig and the upstream protocol.
func runBaseline(args []string) error {
	config, err := clientcmd.BuildConfigFromFlags("", args[0])
	if err != nil {
		return err
	}
	config.DisableCompression = true
	if args[1] == "http/1.1" {
		config.NextProtos = []string{args[1]}
	}
	target, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	if proxy.Transport, err = rest.TransportFor(config); err != nil {
		return err
	}
	server := httptest.NewUnstartedServer(http.Handler(proxy))
	server.EnableHTTP2 = true
	server.StartTLS()
	fmt.Println("serving on", server.URL)
	select {}
}

// runOperator holds the informers of an operator. Its arguments are a kubeconfig, the group of
// the roots, and the resource of the children.
func runOperator(args []string) error {
	config, err := clientcmd.BuildConfigFromFlags("", args[0])
	if err != nil {
		return err
	}
	config.DisableCompression = true
	roots := dynamicinformer.NewDynamicSharedInformerFactory(dynamic.NewForConfigOrDie(config), 0).
		ForResource(schema.GroupVersionResource{Group: args[1], Version: "v1", Resource: "widgets"})
	children, err := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(config), 0).
		ForResource(schema.GroupVersionResource{Version: "v1", Resource: args[2]})
	if err != nil {
		return err
	}
	ctx, began := context.Background(), time.Now()
	go roots.Informer().RunWithContext(ctx)
	go children.Informer().RunWithContext(ctx)
	cache.WaitFor(ctx, "", roots.Informer().HasSyncedChecker(), children.Informer().HasSyncedChecker())
	took := time.Since(began)
	runtime.GC()
	runtime.GC() // the second empties the pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	fmt.Println(len(children.Informer().GetStore().ListKeys()), "children")
	fmt.Println("synced", took.Seconds(), memory.HeapAlloc, len(roots.Informer().GetStore().ListKeys()))
	select {}
}
