package admission

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/internal/placement"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// recorder takes the place of an operator's webhook server. It answers with its shard's name, and keeps what it gets.
type recorder struct {
	server *http.Server

	mu     sync.Mutex // guards the fields below
	calls  []recordedCall
	onCall func()
}

type recordedCall struct{ uri, authorization, body string }

func (f *fleet) startRecorder(t *testing.T, shard string) *recorder {
	t.Helper()
	r := &recorder{}
	r.server = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		var review admissionv1.AdmissionReview
		_ = json.Unmarshal(body, &review)
		r.mu.Lock()
		r.calls = append(r.calls, recordedCall{request.RequestURI, request.Header.Get("Authorization"), string(body)})
		onCall := r.onCall
		r.mu.Unlock()
		if onCall != nil {
			onCall()
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answerOf(shard, string(review.Request.UID)))
	})}
	certificate, err := tls.LoadX509KeyPair(filepath.Join(f.certDir, "tls.crt"), filepath.Join(f.certDir, "tls.key"))
	harness.Check(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+f.shards[shard].webhookPort)
	harness.Check(t, err)
	go func() {
		_ = r.server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}))
	}()
	t.Cleanup(func() { _ = r.server.Close() })
	f.shards[shard].proxy.StandIn(t)
	return r
}

// answerOf has odd spacing and an unknown field, which would not survive being decoded and encoded again.
func answerOf(shard, uid string) string {
	return fmt.Sprintf(`{ "apiVersion":"admission.k8s.io/v1",  "kind":"AdmissionReview", "judge": %q, "response":{"uid":%q,"allowed":true} }`, shard, uid)
}

func (r *recorder) take() (calls []recordedCall) {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls, r.calls = r.calls, nil
	return calls
}

// reviewOf returns an AdmissionReview of an update from old to updated, which are the JSON of two objects' metadata.
func reviewOf(kind, old, updated string) []byte {
	return fmt.Appendf(nil, `{"kind":"AdmissionReview", "apiVersion":"admission.k8s.io/v1", "future": [1e0], "request":{"uid":"u","operation":"UPDATE",
		"kind":{"version":"v1","kind":%q},"oldObject":{"metadata":%s},"object":{"metadata":%s}}}`, kind, old, updated)
}

// expectJudge sends a call through both proxies. It must reach the shard's operator as it was sent, and so must the answer the caller.
func (f *fleet) expectJudge(t *testing.T, recorders map[string]*recorder, what string, body []byte, shard string) {
	t.Helper()
	const path = "/some%2Fpath//x?timeout=30s"
	for entry := range f.shards {
		if status, answer := f.post(t, entry, path, body); status != http.StatusOK || answer != answerOf(shard, "u") {
			t.Errorf("%s, sent to %s: got %d %s, want the answer of %s", what, entry, status, answer, shard)
		}
		for name, r := range recorders {
			calls := r.take()
			if want := (recordedCall{path, "Bearer of-the-api-server", string(body)}); name == shard && (len(calls) != 1 || calls[0] != want) || name != shard && len(calls) > 0 {
				t.Errorf("%s, sent to %s: the operator of %s got %+v", what, entry, name, calls)
			}
		}
	}
}

func (f *fleet) startRecorders(t *testing.T) map[string]*recorder {
	t.Helper()
	return map[string]*recorder{stable: f.startRecorder(t, stable), canary: f.startRecorder(t, canary)}
}

// waitForPeers waits until each proxy has the Lease of the other, and both have the assignment of a Database of the canary.
func (f *fleet) waitForPeers(t *testing.T, recorders map[string]*recorder, database *unstructured.Unstructured) {
	t.Helper()
	shared := `{"namespace": "default", "name": "x"}`
	child := fmt.Sprintf(`{"namespace": %q, "name": "x", "labels": {%q: "orders"}}`, database.GetNamespace(), f.databases.ChildLabel())
	harness.Eventually(t, "the proxies reach each other", func() error {
		for entry, metadata := range map[string]string{canary: shared, stable: child} {
			if status, answer := f.post(t, entry, "/", reviewOf("Secret", metadata, metadata)); status != http.StatusOK {
				return fmt.Errorf("%s answers %d %s", entry, status, answer)
			}
		}
		return nil
	})
	for _, r := range recorders {
		r.take()
	}
}

func TestCallsReachTheirOwnerByteForByte(t *testing.T) {
	t.Parallel()
	f := newFleet(t) // The canary is the last shard of the spec, though the first by name.
	recorders := f.startRecorders(t)
	database := f.newDatabase(t, canary)
	namespace := database.GetNamespace()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "member", OwnerReferences: harness.OwnedBy(database)},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "example.com/database"}}},
	}
	f.Create(t, pod)
	f.waitForPeers(t, recorders, database)

	metadata := func(more string) string { return fmt.Sprintf(`{"namespace": %q, "name": "x" %s}`, namespace, more) }
	childOf := func(root string) string {
		return metadata(fmt.Sprintf(`, "labels": {%q: %q}`, f.databases.ChildLabel(), root))
	}
	shared, child, orphan := metadata(""), childOf("orders"), childOf("gone")
	grandchild := metadata(`, "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "member"}]`)
	eviction := fmt.Appendf(nil, `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"uid":"u","operation":"CREATE","namespace":%q,"name":"member",
		"kind":{"group":"policy","version":"v1","kind":"Eviction"},"resource":{"version":"v1","resource":"pods"},"subResource":"eviction","object":{}}}`, namespace)
	conversion := []byte(`{"kind":"ConversionReview","apiVersion":"apiextensions.k8s.io/v1","request":{"uid":"u","objects":[]}}`)

	f.expectJudge(t, recorders, "a child", reviewOf("Secret", child, child), canary)
	f.expectJudge(t, recorders, "a child's child", reviewOf("Secret", grandchild, grandchild), canary)
	f.expectJudge(t, recorders, "a child that leaves its unit", reviewOf("Secret", child, shared), canary)
	f.expectJudge(t, recorders, "an object that joins a unit", reviewOf("Secret", shared, child), canary)
	f.expectJudge(t, recorders, "the eviction of a child", eviction, canary)
	f.expectJudge(t, recorders, "a shared object", reviewOf("Secret", shared, shared), stable)
	f.expectJudge(t, recorders, "an orphan", reviewOf("Secret", orphan, orphan), stable)
	f.expectJudge(t, recorders, "a conversion", conversion, canary)
	// Were this group put into a request's path, the proxy would read a list of Secrets and fail on it.
	madeUp := bytes.Replace(eviction, []byte(`"resource":{`), []byte(`"resource":{"group":"../api/v1/secrets",`), 1)
	f.expectJudge(t, recorders, "a subresource of a made-up group", madeUp, stable)

	for range 3 {
		stalled, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}).DialContext(t.Context(), "tcp", strings.TrimPrefix(f.shards[stable].url, "https://"))
		harness.Check(t, err)
		defer stalled.Close()
		_, err = fmt.Fprintf(stalled, "POST / HTTP/1.1\r\nHost: webhook\r\nContent-Length: %d\r\n\r\n", 64<<20)
		harness.Check(t, err)
	}
	large := append(bytes.Repeat([]byte(" "), 1<<20), reviewOf("Secret", child, child)...)
	f.expectJudge(t, recorders, "a large call while others have announced bodies and sent none", large, canary)

	f.rotateCertificate(t)
	f.expectJudge(t, recorders, "a call after the certificate has rotated", reviewOf("Secret", child, child), canary)

	harness.Check(t, recorders[canary].server.Close())
	f.expectJudge(t, recorders, "a conversion while the newest version is down", conversion, stable)
	f.shards[canary].proxy.Kill()
	if status, answer := f.post(t, stable, "/", reviewOf("Secret", child, child)); status != http.StatusInternalServerError || len(recorders[stable].take()) > 0 {
		t.Errorf("with the owner's proxy killed the answer is %d %s", status, answer)
	}
}

func TestAVersionWithNoWebhookRefusesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	database := f.newDatabase(t, canary)
	child := fmt.Sprintf(`{"namespace": %q, "name": "x", "labels": {%q: "orders"}}`, database.GetNamespace(), f.databases.ChildLabel())
	f.shards[canary].proxy.Stop(t)
	expect := func(what string, status int, part string, flags ...string) {
		t.Helper()
		proxy := f.StartProxy(t, f.rules, canary, flags...)
		harness.Eventually(t, what, func() error {
			if got, answer := f.post(t, stable, "/", reviewOf("Secret", child, child)); got != status || !strings.Contains(answer, part) {
				return fmt.Errorf("the answer is %d %s", got, answer)
			}
			return nil
		})
		proxy.Stop(t)
	}
	expect("a version that has no webhook allows the write", http.StatusOK, `"allowed":true`, "--admission-name=databases")
	expect("a proxy that does not route fails the call", http.StatusInternalServerError, "no proxy that routes")
	expect("another workload's proxy does not speak for this one", http.StatusInternalServerError, "no proxy that routes", "--admission-name=other")
}

func TestWhatIsNoReviewReachesNoOperator(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	recorders := f.startRecorders(t)
	const secret = "hunter2"
	shared := `{"namespace": "default", "name": "x"}`
	valid := reviewOf("Secret", shared, shared)
	for what, c := range map[string]struct {
		body   []byte
		status int
		part   string
	}{
		"nothing":         {nil, http.StatusBadRequest, "not the JSON"},
		"text":            {[]byte("password: " + secret), http.StatusBadRequest, "not the JSON"},
		"half a review":   {valid[:len(valid)/2], http.StatusBadRequest, "not the JSON"},
		"another kind":    {[]byte(`{"apiVersion": "v1", "kind": "Secret", "stringData": {"password": "` + secret + `"}}`), http.StatusBadRequest, "another kind"},
		"no request":      {[]byte(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}`), http.StatusBadRequest, "lacks a uid"},
		"two requests":    {bytes.Replace(valid, []byte(`"future"`), []byte(`"request": {}, "x"`), 1), http.StatusBadRequest, "not the JSON"},
		"too many owners": {reviewOf("Secret", shared, `{"ownerReferences": [`+strings.Repeat("{},", 1<<20)+`{}]}`), http.StatusRequestEntityTooLarge, "128 KiB"},
		"over the limit":  {append(bytes.Repeat([]byte(" "), 7<<20), valid...), http.StatusRequestEntityTooLarge, "7 MiB"},
	} {
		if status, answer := f.post(t, stable, "/validate", c.body); status != c.status || !strings.Contains(answer, c.part) || strings.Contains(answer, secret) {
			t.Errorf("%s: got %d %s, want %d with %q", what, status, answer, c.status, c.part)
		}
	}

	stranger, err := peer.NewIdentity()
	harness.Check(t, err)
	defer stranger.Close()
	asPeer := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		ServerName: peer.ServerName, InsecureSkipVerify: true, Certificates: stranger.ServerConfig().Certificates,
	}}
	if status, answer := send(t, asPeer, f.shards[canary].url+"/validate", valid); status == http.StatusOK || !strings.Contains(answer, "no proxy Lease") {
		t.Errorf("a caller that has no Lease got %d %s", status, answer)
	}
	harness.Eventually(t, "the controller has published its endpoint", func() error {
		return f.Client.Get(t.Context(), client.ObjectKey{Namespace: harness.SystemNamespace, Name: placement.LeaseName}, &coordinationv1.Lease{})
	})
	controller := placement.Client{Identity: stranger, Leases: f.Kube.CoordinationV1().Leases(harness.SystemNamespace), Rules: f.rules}
	_, err = controller.Ask(t.Context(), []byte("{}"))
	expectError(t, err, "no proxy Lease")

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.shards[canary].url, nil)
	harness.Check(t, err)
	response, err := stranger.Transport(stranger.At("")).RoundTrip(request)
	if err == nil {
		_ = response.Body.Close()
	}
	expectError(t, err, "another process has this address")

	for shard, r := range recorders {
		if calls := r.take(); len(calls) > 0 {
			t.Errorf("the operator of %s was called %d times", shard, len(calls))
		}
		if strings.Contains(f.shards[shard].proxy.FullLog(), secret) {
			t.Errorf("the proxy of %s has logged a body", shard)
		}
	}
}

// The handover waits for the operator's write, and the write for its webhook. So the webhook must not wait for the handover.
func TestTheOperatorsOwnWriteDoesNotDeadlockAHandover(t *testing.T) {
	t.Parallel()
	f := newFleet(t, func(spec *rules.ShardRulesSpec) {
		spec.Roots[0].References = []rules.Reference{{Path: "spec.peer", Kind: "Database"}}
	})
	recorders := f.startRecorders(t)
	f.waitForPeers(t, recorders, f.newDatabase(t, canary))
	database := f.newDatabase(t, stable)
	updates := f.databaseRule("databases")
	updates[0].Operations = []admissionregistrationv1.OperationType{admissionregistrationv1.Update}
	f.register(t, canary, "v1", updates, "/validate")
	harness.Eventually(t, "the API server calls the webhook", func() error {
		if _, err := f.try(t, database, shrink); err != nil || len(recorders[stable].take()) == 0 {
			return fmt.Errorf("it has not: %w", err)
		}
		return nil
	})

	// The old version is still judging both writes when the unit starts to leave.
	judging, leaving := make(chan struct{}, 2), make(chan struct{})
	release := sync.OnceFunc(func() { close(leaving) })
	defer release()
	recorders[stable].mu.Lock()
	recorders[stable].onCall = func() { judging <- struct{}{}; <-leaving }
	recorders[stable].mu.Unlock()
	write := func(through client.Client, patch string) <-chan error {
		result := make(chan error, 1)
		go func() {
			result <- through.Patch(t.Context(), database.DeepCopy(), client.RawPatch(client.Merge.Type(), []byte(patch)))
		}()
		select {
		case <-judging:
		case err := <-result:
			t.Fatalf("the write was answered before it was judged: %v", err)
		}
		return result
	}
	operators, users := write(f.shards[stable].proxy.Client, `{"spec": {"by": "operator"}}`), write(f.Client, `{"spec": {"by": "user"}}`)
	f.EditRules(t, f.rules, func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{harness.NamespacesTo(canary, database.GetNamespace())}
	})
	f.shards[stable].proxy.WaitLog(t, `lost a root.*`+database.GetNamespace())
	// A new root that joins the unit now must wait too, for a version that has the unit.
	joining := f.databases.New(database.GetNamespace(), "joining")
	joining.Object["spec"] = map[string]any{"peer": database.GetName()}
	object, err := joining.MarshalJSON()
	harness.Check(t, err)
	creation := fmt.Appendf(nil, `{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"uid":"u","operation":"CREATE",
		"kind":{"group":%q,"version":"v1","kind":"Database"},"object":%s}}`, f.databases.Group, object)
	if status, answer := f.post(t, canary, "/validate?timeout=2s", creation); status != http.StatusInternalServerError {
		t.Errorf("a root that joins a unit in handover got %d %s", status, answer)
	}
	release()

	if err := <-operators; !apierrors.IsConflict(err) || !strings.Contains(err.Error(), "handing this object's unit over") {
		t.Errorf("the operator's write got %v, want a conflict", err)
	}
	harness.Check(t, <-users)
	f.WaitShard(t, f.rules, database, canary)
	if calls := recorders[canary].take(); len(calls) != 1 || !strings.Contains(calls[0].body, `"by":"user"`) {
		t.Errorf("the new version judged %d writes, want only the user's", len(calls))
	}
}
