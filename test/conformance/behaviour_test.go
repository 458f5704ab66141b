package conformance_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

type step struct {
	request
	code int
}

// behaviour is an operator's life with the root "mine". The codes keep a mistake in a request from
// passing as two equal failures.
func (f *fleet) behaviour(t *testing.T) []step {
	const ok, created, notFound, conflict = http.StatusOK, http.StatusCreated, http.StatusNotFound, http.StatusConflict
	all, one := f.configMaps(), f.configMaps("a")
	child := func(name string, edit func(*corev1.ConfigMap)) *corev1.ConfigMap {
		object := f.configMap(name, "mine")
		edit(object)
		return object
	}
	plain := func(*corev1.ConfigMap) {}
	pod, leader := f.core("pods", "p"), f.leases("leader")
	const lease = `{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"name":"leader"},"spec":{"holderIdentity":"me"}}`
	steps := []step{
		{get("/version"), ok},
		{get("/api/v1"), ok},
		{get("/apis/" + f.kind.Group + "/v1"), ok},
		{get("/openapi/v3/apis/coordination.k8s.io"), ok},
		{get(f.core("nothings")), notFound},
		{get(f.core("nothings", "a")), notFound},
		{post("/apis/authentication.k8s.io/v1/selfsubjectreviews", `{}`), created},

		{get(all), ok},
		{get(one), notFound},
		{post(all, encode(child("a", plain))), created},
		{post(all, encode(child("a", plain))), conflict},
		{post(all, "").carrying(asProtobuf, encodeProtobuf(t, child("b", plain))).as(asProtobuf), created},
		{post(all, "").carrying("application/yaml", "metadata: {name: c}"), created},
		{post(all, encode(child("dry", plain))).where("dryRun=All"), created},
		{post(all, `{"metadata":{"name":"warned"},"unknown":1}`), created},
		{post(all, `{"metadata":{"name":"strict"},"unknown":1}`).where("fieldValidation=Strict"), http.StatusBadRequest},
		{post(all, encode(child("Not valid", plain))), http.StatusUnprocessableEntity},

		{put(one, encode(child("a", func(c *corev1.ConfigMap) { c.Data = map[string]string{"put": "<é\u2028>"} }))), ok},
		{put(one, encode(child("a", func(c *corev1.ConfigMap) { c.ResourceVersion = "1" }))), conflict},
		{put(f.configMaps("absent"), encode(child("absent", plain))), notFound},
		{patch(one, mergePatch, `{"data":{"merge":"1"}}`), ok},
		{patch(one, strategicPatch, `{"data":{"strategic":"1"}}`), ok},
		{patch(one, jsonPatch, `[{"op":"add","path":"/data/json","value":"1"}]`), ok},
		{patch(one, jsonPatch, `[{"op":"test","path":"/data/json","value":"2"}]`), http.StatusUnprocessableEntity},
		{patch(f.configMaps("absent"), mergePatch, `{}`), notFound},
		{apply(one, "apiVersion: v1\nkind: ConfigMap\ndata: {applied: 'yes'}\n"), ok},
		{patch(one, applyPatch, "apiVersion: v1\nkind: ConfigMap\ndata: {applied: 'no'}\n").where("fieldManager=other"), conflict},
		{apply(f.configMaps("applied"), encode(child("applied", plain))), created},

		{patch(f.widgets("mine"), mergePatch, `{"data":{"metadata":"decoy"},"spec":{"large":9007199254740993}}`), ok},
		{patch(f.widgets("mine", "status"), mergePatch, `{"status":{"phase":"Ready"}}`), ok},
		{get(f.widgets("mine", "status")), ok},
		{post(f.core("pods"), encode(f.pod("p", "mine"))), created},
		{patch(pod+"/status", strategicPatch, `{"status":{"message":"hello"}}`), ok},
		{post(pod+"/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"p"}}`), created},
		{post(f.leases(), lease), created},
		{patch(leader, mergePatch, `{"spec":{"holderIdentity":"you"}}`), ok},

		{get(all).where("limit=2"), ok},
		{get(all).where("labelSelector=" + f.kind.ChildLabel()), ok},
		{get(all).where("fieldSelector=metadata.name%3Db"), ok},
		{get(all).where("labelSelector=%21%21"), http.StatusBadRequest},
		{get(all).where("continue=nonsense&limit=1"), http.StatusBadRequest},
		{get(all).where("pretty=true"), ok},
		{get(one).where("watch=1"), ok},
		{get(one).as(asProtobuf + metadataOnly), ok},
	}
	for _, path := range []string{all, one, f.widgets(), f.widgets("mine")} {
		steps = append(steps, step{get(path), ok}, step{get(path).as(asProtobuf + "," + asJSON), ok})
		for _, include := range []string{"None", "Metadata", "Object"} {
			steps = append(steps, step{get(path).as(asTable).where("includeObject=" + include), ok})
		}
	}
	return append(steps,
		step{get(all).as(asJSON + metadataListOnly), ok},
		step{get(f.widgets()).as(asProtobuf + metadataListOnly), ok},
		step{get(all).as(asProtobuf + metadataListOnly + "beta1"), ok},

		step{remove(one).carrying(asJSON, `{"preconditions":{"uid":"another"}}`), conflict},
		step{remove(one).carrying(asJSON, `{"preconditions":{"resourceVersion":"1"}}`), conflict},
		step{remove(one).where("dryRun=All"), ok},
		step{remove(one).carrying(asJSON, `{"dryRun":["All"]}`), ok},
		step{remove(one).carrying(asProtobuf, encodeProtobuf(t, &metav1.DeleteOptions{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "DeleteOptions"}})), ok},
		step{remove(one), notFound},
		step{remove(f.configMaps("b")).where("propagationPolicy=Foreground"), ok},
		step{patch(f.configMaps("b"), mergePatch, `{"metadata":{"finalizers":null}}`), ok},
		step{remove(all).where("dryRun=All"), ok},
		step{remove(all).where("labelSelector=" + f.kind.ChildLabel()), ok},
		step{get(all), ok},
		step{post(all, encode(child("last", plain))), created},
	)
}

// incidental is what two runs directly against the API server would differ in, too.
var incidental = regexp.MustCompile(`"(resourceVersion|uid|continue)": "[^"]+"|\d{4}-\d\d-\d\dT[\d:.]+Z|"(\d+[ms])+"|` +
	`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|in record \(\d+\)|in object meta: \d+`)

// managedFields are sorted by their time in seconds, so their order is incidental as well.
func (f *fleet) normalize(t *testing.T, body []byte) string {
	t.Helper()
	read, err := decode(body)
	if err != nil {
		return string(body)
	}
	decoder := json.NewDecoder(bytes.NewReader(read.json))
	decoder.UseNumber()
	var tree any
	harness.Check(t, decoder.Decode(&tree))
	indented, err := json.MarshalIndent(settle(tree), "", " ")
	harness.Check(t, err)
	return incidental.ReplaceAllString(strings.ReplaceAll(string(indented), f.namespace, "NAMESPACE"), "$1*")
}

// settle sorts managedFields, and drops remainingItemCount, which the proxy never gives.
func settle(tree any) any {
	switch node := tree.(type) {
	case []any:
		for _, element := range node {
			settle(element)
		}
	case map[string]any:
		delete(node, "remainingItemCount")
		if entries, found := node["managedFields"].([]any); found {
			var texts []string
			for _, entry := range entries {
				texts = append(texts, encode(entry))
			}
			node["managedFields"] = sorted(texts)
		}
		for _, member := range node {
			settle(member)
		}
	}
	return tree
}

// transcript runs the behaviour in the fleet's namespace, and returns all that a client saw.
func (f *fleet) transcript(t *testing.T, e *endpoint) (lines []string) {
	start := e.read(t, get(f.configMaps())).Metadata.ResourceVersion
	all := watchOf(f.configMaps()).from(start)
	watches := []*stream{
		e.watch(t, all),
		e.watch(t, all.as(asProtobuf)),
		e.watch(t, all.as(asProtobuf+metadataOnly)),
		e.watch(t, all.as(asTable)),
		e.watch(t, all.as(asTable).where("includeObject=None")),
		e.watch(t, all.where("labelSelector="+f.kind.ChildLabel())),
		e.watchWebSocket(t, all),
	}
	for _, step := range f.behaviour(t) {
		answer := e.expect(t, step.request, step.code)
		lines = append(lines, fmt.Sprintf("%s %s\n%s %q\n%s", step.method, strings.ReplaceAll(step.path, f.namespace, "NAMESPACE"),
			answer.header.Get("Content-Type"), answer.header["Warning"], f.normalize(t, answer.body)))
	}
	for i, watch := range watches {
		for last := false; !last; {
			e := watch.next(t)
			lines = append(lines, fmt.Sprintf("watch %d: %v\n%s", i, e, f.normalize(t, e.json)))
			last = e.String() == "ADDED last"
		}
	}
	return lines
}

func TestAShardThatHasEverythingBehavesAsTheAPIServer(t *testing.T) {
	t.Parallel()
	proxied := newFleet(t)
	direct := *proxied
	direct.namespace = proxied.Namespace(t, "direct")
	proxied.root(t, "mine", proxied.stable)
	direct.root(t, "mine", proxied.stable)

	want, got := direct.transcript(t, direct.direct), proxied.transcript(t, proxied.stable.endpoint)
	for i := range min(len(want), len(got)) {
		if diff := cmp.Diff(want[i], got[i]); diff != "" {
			title, _, _ := strings.Cut(want[i], "\n")
			t.Errorf("%s (-direct +proxied):\n%s", title, diff)
		}
	}
	if len(got) != len(want) {
		t.Errorf("%d answers and events through the proxy, %d directly", len(got), len(want))
	}

	t.Run("byte for byte", func(t *testing.T) {
		exactly := "resourceVersionMatch=Exact&resourceVersion=" + proxied.direct.read(t, get(proxied.configMaps())).Metadata.ResourceVersion
		for _, r := range []request{
			get(proxied.widgets("mine")), get(proxied.configMaps("last")), get(proxied.widgets()).where(exactly), get(proxied.configMaps()).where(exactly),
		} {
			for _, r := range []request{r, r.as(asProtobuf + "," + asJSON), r.where("pretty=true")} {
				if want, got := proxied.direct.expect(t, r, http.StatusOK).body, proxied.stable.do(t, r).body; !bytes.Equal(got, want) {
					t.Errorf("%s:\n got %q\nwant %q", r, got, want)
				}
			}
		}
	})
}
