package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

// watchRoots opens a WatchList of roots, reads past its initial events, and then yields when each event came.
// It resumes when the proxy ends the response to take a receipt.
func (f *fleet) watchRoots(t harness.T, r route, selector string) <-chan time.Time {
	path := f.rootsPath() + "?watch=true&allowWatchBookmarks=true&" + selector
	body := r.open(t, http.MethodGet, path+"&sendInitialEvents=true&resourceVersionMatch=NotOlderThan", "application/json", nil)
	events := bufio.NewScanner(body)
	var last []byte
	next := func() (isBookmark, more bool) {
		if more = events.Scan(); more {
			last = append(last[:0], events.Bytes()...)
		}
		return bytes.HasPrefix(last, []byte(`{"type":"BOOKMARK"`)), more
	}
	for synced := false; !synced; {
		var more bool
		if synced, more = next(); !more {
			t.Fatalf("the watch through %s ended: %v", r.name, events.Err())
		}
	}
	arrivals := make(chan time.Time, 1<<16)
	go func() {
		defer close(arrivals)
		for body != nil { // The end of t's context ends the request.
			if isBookmark, more := next(); !more {
				_ = body.Close()
				body = r.resume(t.Context(), path, last)
				events = bufio.NewScanner(body)
			} else if !isBookmark {
				arrivals <- time.Now()
			}
		}
	}()
	return arrivals
}

// resume opens a watch again after its last event. It returns nil if it cannot.
func (r route) resume(ctx context.Context, path string, last []byte) io.ReadCloser {
	var event struct{ Object metav1.PartialObjectMetadata }
	if json.Unmarshal(last, &event) != nil || event.Object.ResourceVersion == "" {
		return nil
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.host+path+"&resourceVersion="+event.Object.ResourceVersion, nil)
	if err != nil {
		return nil
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil
	}
	return response.Body
}

func nextArrival(t harness.T, arrivals <-chan time.Time) time.Time {
	select {
	case at, open := <-arrivals:
		if open {
			return at
		}
	case <-time.After(harness.Timeout):
	}
	t.Fatalf("an event did not come")
	return time.Time{}
}

var firstSetting = regexp.MustCompile(`setting\.number\.00=\w+`)

func (f *fleet) measureLatency(t harness.T) {
	const repeats = 2000
	routes := f.routes(t)
	// Each route has a root of the first shard to itself, and a watch that carries no other's events.
	var arrivals []<-chan time.Time
	for i, r := range routes {
		arrivals = append(arrivals, f.watchRoots(t, r, "fieldSelector=metadata.name%3D"+nameOf(i*len(shards))))
	}
	direct := routes[viaShardgate+2]
	get, update, event := make([][]float64, len(routes)), make([][]float64, len(routes)), make([][]float64, len(routes))
	changed := func(object []byte) []byte {
		return firstSetting.ReplaceAll(object, fmt.Appendf(nil, "setting.number.00=%025d", rand.Int64()))
	}
	readsBefore := f.rootReads(t, direct)
	for range repeats {
		for _, i := range rand.Perm(len(routes)) {
			path, began := f.rootPath(i*len(shards)), time.Now()
			object := routes[i].do(t, http.MethodGet, path, nil)
			get[i] = append(get[i], milliseconds(began))

			object, began = changed(object), time.Now()
			object = routes[i].do(t, http.MethodPut, path, object)
			update[i] = append(update[i], milliseconds(began))
			nextArrival(t, arrivals[i])

			object, began = changed(object), time.Now()
			direct.do(t, http.MethodPut, path, object)
			event[i] = append(event[i], nextArrival(t, arrivals[i]).Sub(began).Seconds()*1000)
		}
	}
	table("Latency", names("ms", routes)...)
	for _, measure := range []struct {
		name    string
		samples [][]float64
	}{{"get", get}, {"update", update}, {"write to watch event", event}} {
		for _, share := range []float64{0.5, 0.99} {
			compare(fmt.Sprintf("%s, p%.0f", measure.name, share*100), percentiles(measure.samples, share))
		}
	}
	fmt.Printf("\nReads of roots that the API server counted beyond the benchmark's own, over %d updates through Shardgate: %.0f\n",
		repeats, f.rootReads(t, direct)-readsBefore-float64(repeats*len(routes)))
}

var rootReadCount = regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="widgets".*verb="(?:GET|LIST)".*\} (\S+)$`)

func (f *fleet) rootReads(t harness.T, direct route) (reads float64) {
	for _, series := range rootReadCount.FindAllSubmatch(direct.do(t, http.MethodGet, "/metrics", nil), -1) {
		reads += number(t, string(series[1]))
	}
	return reads
}
