package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

const routeLabel = "bench.example.com/admission"

// measureAdmission has the API server call one webhook directly, through the proxy of the object's own shard,
// and through the proxy of another shard, which adds a hop. The webhook only decodes the object, so no real one is quicker.
func (f *fleet) measureAdmission(t harness.T) {
	const repeats = 1000
	certFile, keyFile, caBundle := writeCertificate(t)
	var lastReview atomic.Pointer[[]byte]
	webhook := startWebhook(t, certFile, keyFile, &lastReview)
	urls := []string{webhook.URL}
	for _, shard := range shards[:2] {
		port, err := controlplane.FreePort(t.Context())
		harness.Check(t, err)
		f.startProxy(t, shard, "--admission-name=bench", "--admission-listen=127.0.0.1:"+port, "--admission-advertise=127.0.0.1",
			"--admission-operator="+webhook.Listener.Addr().String(), "--admission-cert-file="+certFile, "--admission-key-file="+keyFile)
		urls = append(urls, "https://127.0.0.1:"+port)
	}
	f.registerWebhooks(t, urls, caBundle)

	apiServer := newRoute(t, "direct", f.Config, 0)
	update := func(i int) float64 {
		var root unstructured.Unstructured
		path := f.rootPath(i * len(shards))
		harness.Check(t, root.UnmarshalJSON(apiServer.do(t, http.MethodGet, path, nil)))
		metadata := root.GetLabels()
		metadata[routeLabel], metadata["change"] = fmt.Sprint(i), fmt.Sprint(rand.Int64())
		root.SetLabels(metadata)
		body, err := root.MarshalJSON()
		harness.Check(t, err)
		began := time.Now()
		apiServer.do(t, http.MethodPut, path, body)
		return milliseconds(began)
	}
	harness.Eventually(t, "the API server calls the webhooks", func() error {
		if update(0); lastReview.Load() == nil {
			return errors.New("it has not yet")
		}
		return nil
	})

	var callers []route
	for _, url := range urls {
		callers = append(callers, newRoute(t, url, &rest.Config{Host: url, TLSClientConfig: rest.TLSClientConfig{CAData: caBundle}}, 0))
	}
	updates, calls := make([][]float64, len(urls)), make([][]float64, len(urls))
	for range repeats {
		for _, i := range rand.Perm(len(urls)) {
			updates[i] = append(updates[i], update(i))
			began := time.Now()
			callers[i].do(t, http.MethodPost, "/", *lastReview.Load())
			calls[i] = append(calls[i], milliseconds(began))
		}
	}
	table("Admission", "ms", "direct", "through the owner's proxy", "through another shard's proxy")
	for _, share := range []float64{0.5, 0.99} {
		compare(fmt.Sprintf("update that calls the webhook, p%.0f", share*100), percentiles(updates, share))
		compare(fmt.Sprintf("the call alone, p%.0f", share*100), percentiles(calls, share))
	}
}

func writeCertificate(t harness.T) (certFile, keyFile string, certificate []byte) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Check(t, err)
	dir := t.TempDir()
	certFile, keyFile = filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	harness.Check(t, os.WriteFile(certFile, certificate, 0o600))
	harness.Check(t, os.WriteFile(keyFile, key, 0o600))
	return certFile, keyFile, certificate
}

// startWebhook serves controller-runtime's handler, and keeps the last body that it got.
func startWebhook(t harness.T, certFile, keyFile string, last *atomic.Pointer[[]byte]) *httptest.Server {
	ctrllog.SetLogger(logr.Discard())
	handler := &admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
		if err := json.Unmarshal(request.Object.Raw, &unstructured.Unstructured{}); err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		return admission.Allowed("")
	})}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // The handler reports a body that was cut short.
		last.Store(&body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		handler.ServeHTTP(w, r)
	}))
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	harness.Check(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// registerWebhooks sends the updates of a root to the URL whose index is in its routeLabel.
func (f *fleet) registerWebhooks(t harness.T, urls []string, caBundle []byte) {
	configuration := &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "bench"}}
	for i, url := range urls {
		configuration.Webhooks = append(configuration.Webhooks, admissionregistrationv1.ValidatingWebhook{
			Name:           fmt.Sprint("route", i, ".bench.example.com"),
			ClientConfig:   admissionregistrationv1.WebhookClientConfig{URL: &url, CABundle: caBundle},
			ObjectSelector: &metav1.LabelSelector{MatchLabels: map[string]string{routeLabel: fmt.Sprint(i)}},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Update},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{f.kind.Group}, APIVersions: []string{"v1"}, Resources: []string{"widgets"}},
			}},
			AdmissionReviewVersions: []string{"v1"},
			SideEffects:             new(admissionregistrationv1.SideEffectClassNone),
		})
	}
	f.Create(t, configuration)
	t.Cleanup(func() { harness.Check(t, f.Client.Delete(context.WithoutCancel(t.Context()), configuration)) })
}
