package conformance_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

// aggregate puts a stand-in extension server behind the real API server. Like most real ones, it speaks
// JSON only and ignores requests for metadata or a Table. It returns the path of its namespaced resources.
func (f *fleet) aggregate(t *testing.T, group string, resources *http.ServeMux) string {
	t.Helper()
	base := "/apis/" + group + "/v1"
	prefix := base + "/namespaces/" + f.namespace
	mux := http.NewServeMux()
	mux.Handle(prefix+"/", http.StripPrefix(prefix, resources))
	mux.HandleFunc(base, answerJSON(encode(metav1.APIResourceList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: group + "/v1",
		APIResources: []metav1.APIResource{{Name: "readings", Kind: "Reading", Namespaced: true, Verbs: []string{"get", "list", "watch", "patch"}}},
	})))
	port := portOf(serve(t, mux))

	const services = "/apis/apiregistration.k8s.io/v1/apiservices"
	f.Create(t, &corev1.Service{ObjectMeta: f.meta("extension", ""), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"}})
	f.direct.expect(t, post(services, fmt.Sprintf(`{"metadata":{"name":"v1.%s"},"spec":{"group":%[1]q,"version":"v1","groupPriorityMinimum":100,"versionPriority":1,
		"insecureSkipTLSVerify":true,"service":{"namespace":%q,"name":"extension","port":%d}}}`, group, f.namespace, port)), http.StatusCreated)
	t.Cleanup(func() {
		harness.Check(t, f.direct.answers(context.WithoutCancel(t.Context()), remove(services+"/v1."+group), http.StatusOK))
	})
	harness.Eventually(t, "the extension is served", func() error { return f.direct.answers(t.Context(), get(base), http.StatusOK) })
	return prefix
}

func answerJSON(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", asJSON)
		_, _ = io.WriteString(w, body)
	}
}

func TestAnAggregatedAPI(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.pair(t)
	group := harness.UniqueGroup()
	// As in metrics.k8s.io, nothing has a resourceVersion or a UID.
	reading := func(name string) string {
		return encode(metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: group + "/v1", Kind: "Reading"}, ObjectMeta: f.meta(name, name)})
	}
	var hiddenWrites atomic.Int32
	resources := http.NewServeMux()
	resources.HandleFunc("/readings", answerJSON(`{"kind":"ReadingList","apiVersion":"`+group+`/v1","metadata":{},"items":[`+reading("theirs")+","+reading("mine")+"]}"))
	resources.HandleFunc("/readings/{name}", func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.PathValue("name") == "theirs" {
			hiddenWrites.Add(1)
		}
		answerJSON(reading(r.PathValue("name")))(w, r)
	})
	resources.HandleFunc("/texts", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "all about theirs") })
	prefix := f.aggregate(t, group, resources)
	readings := prefix + "/readings"

	checkEqual(t, f.direct.read(t, get(readings)).names(), "theirs", "mine")
	for _, accept := range []string{asJSON, asTable + "," + asJSON} {
		checkEqual(t, f.stable.read(t, get(readings).as(accept)).names(), "mine")
		checkEqual(t, f.canary.read(t, get(readings).as(accept)).names(), "theirs")
	}
	for _, r := range []func(string) request{get, remove, func(path string) request { return patch(path, mergePatch, "{}") }} {
		f.stable.expect(t, r(readings+"/mine"), http.StatusOK)
		f.stable.refuses(t, r(readings+"/theirs"), http.StatusNotFound)
	}
	if hiddenWrites.Load() > 0 {
		t.Error("a write to a hidden object reached the extension")
	}

	f.direct.expect(t, get(prefix+"/texts"), http.StatusOK)
	if answer := f.stable.do(t, get(prefix+"/texts")); answer.code < http.StatusBadRequest || strings.Contains(string(answer.body), "theirs") {
		t.Errorf("a list that cannot be filtered gives %d: %s", answer.code, answer.body)
	}
}

func TestAWatchOfAnAggregatedAPIFollowsAMove(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	_, theirs := f.pair(t)
	group := harness.UniqueGroup()
	resources := http.NewServeMux()
	resources.HandleFunc("/readings", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		w.Header().Set("Content-Type", asJSON)
		list := metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: group + "/v1", Kind: "ReadingList"}, ListMeta: metav1.ListMeta{ResourceVersion: "2"}}
		for i, name := range []string{"theirs", "mine"} {
			reading := metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: group + "/v1", Kind: "Reading"}, ObjectMeta: f.meta(name, name)}
			reading.ResourceVersion = strconv.Itoa(i + 1)
			list.Items = append(list.Items, reading)
			if selector := query.Get("fieldSelector"); query.Has("watch") && query.Get("resourceVersion") < reading.ResourceVersion && (selector == "" || selector == "metadata.name="+name) {
				_, _ = fmt.Fprintf(w, `{"type":"ADDED","object":%s}`+"\n", encode(reading))
			}
		}
		if !query.Has("watch") {
			_, _ = io.WriteString(w, encode(list))
			return
		}
		_ = http.NewResponseController(w).Flush()
		timeout, err := time.ParseDuration(query.Get("timeoutSeconds") + "s")
		if err != nil {
			timeout = time.Hour
		}
		select {
		case <-r.Context().Done():
		case <-time.After(timeout):
		}
	})
	readings := f.stable.watch(t, watchOf(f.aggregate(t, group, resources)+"/readings"))
	readings.expect(t, "ADDED mine")

	f.move(t, theirs, harness.Stable)
	readings.expect(t, "ADDED theirs")
	f.move(t, theirs, harness.Canary)
	readings.expect(t, "DELETED theirs")
}
