package rollout

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
	"shardgate.dev/shardgate/rules"
)

func TestPrometheusJudgesTheProxiesMetrics(t *testing.T) {
	binary := testenv.Program(t, "prometheus")
	f := newFleet(t, sharedCluster(t), `{}`)
	address := startPrometheus(t, binary, f.serve(harness.Stable, v1), f.serve(harness.Canary, v2))
	f.create(v1, "a", "b")
	check := func(query, pass string, retries int) string {
		return fmt.Sprintf(`{"analysis":[{"name":"writes","retries":%d,"interval":"1s","prometheus":{"address":%q,"query":%q,"pass":%q}}]}`, retries, address, query, pass)
	}
	rollout := f.start(`{steps: [{count: 1}, {percent: 100}], paused: true}`)

	// The series exists only once the new version has written a Database, and Prometheus has scraped that.
	const writes = `sum(shardgate_requests_total{rules="${rules}",shard=${to},verb="update",resource=~"databases.*",code="200"})`
	for _, c := range []struct{ analysis, want string }{
		{check(writes, "result == 0", 60), "does not satisfy result == 0"},
		{check(`no_such_metric`, "true", 1), "no verdict in 2 attempts: the query returned nothing"},
		{check("0 * "+writes+" / 0", "true", 0), "NaN"},
		{check("sum(", "true", 0), "parse error"},
	} {
		f.Patch(t, rollout, `{"spec":`+c.analysis+`}`)
		contains(t, f.wait(exitPaused, "resume", rollout), c.want, "1/2 moved")
	}
	f.Patch(t, rollout, `{"spec":`+check(writes, "result >= 1", 3)+`}`)
	contains(t, f.wait(exitCompleted, "resume", rollout), "satisfies result >= 1")
}

func startPrometheus(t *testing.T, binary string, proxies ...*harness.Proxy) string {
	directory := t.TempDir()
	var targets []string
	for _, proxy := range proxies {
		targets = append(targets, proxy.AdminAddress(t))
	}
	list, _ := json.Marshal(targets)
	config := filepath.Join(directory, "prometheus.yml")
	harness.Check(t, os.WriteFile(config, fmt.Appendf(nil, "scrape_configs: [{job_name: proxies, scrape_interval: 2s, static_configs: [{targets: %s}]}]", list), 0o600))
	port, err := controlplane.FreePort(t.Context())
	harness.Check(t, err)
	harness.StartProgram(t, "prometheus", binary, []string{
		"--config.file=" + config, "--storage.tsdb.path=" + directory, "--web.listen-address=127.0.0.1:" + port,
	}).WaitLog(t, "ready to receive web requests")
	return "http://127.0.0.1:" + port
}

func TestWebhookAndKayentaGateAStep(t *testing.T) {
	f := newFleet(t, sharedCluster(t), `{}`)
	f.serve(harness.Stable, v1)
	f.serve(harness.Canary, v2)
	f.create(v1, "a")
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: harness.UniqueName("checks")},
		StringData: map[string]string{"token": "s3cret\n"},
	}
	var calls, runs, polls atomic.Int32
	routes := http.NewServeMux()
	routes.HandleFunc("POST /smoke", func(w http.ResponseWriter, r *http.Request) {
		var state struct {
			ShardRules, To string
			Moved          []struct{ Name string }
		}
		switch {
		case json.NewDecoder(r.Body).Decode(&state) != nil || state.ShardRules != f.rules.Name || state.To != harness.Canary || r.Header.Get("Authorization") != "Bearer s3cret":
			w.WriteHeader(http.StatusBadRequest)
		case calls.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			_, _ = fmt.Fprintf(w, "checked %v", state.Moved)
		}
	})
	routes.HandleFunc("POST /standalone_canary_analysis/config", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"canaryAnalysisExecutionId":"run%d"}`, runs.Add(1))
	})
	routes.HandleFunc("GET /standalone_canary_analysis/run1", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"complete":%t,"executionStatus":"SUCCEEDED","canaryAnalysisExecutionResult":{"didPassThresholds":true,"canaryScoreMessage":"scored 100"}}`, polls.Add(1) > 2)
	})
	server := httptest.NewServer(routes)
	defer server.Close()

	rollout := f.start(fmt.Sprintf(`{steps: [{percent: 100}], analysis: [{name: smoke, secretName: %s, retries: 1, interval: 100ms, webhook: {url: "%s/smoke"}}]}`, secret.Name, server.URL))
	contains(t, f.wait(exitPaused, "status", rollout), secret.Name+`" not found`)

	f.Create(t, secret)
	f.Patch(t, rollout, fmt.Sprintf(`{"spec":{"analysis":[{"name":"smoke","secretName":%q,"interval":"100ms","webhook":{"url":"%s/smoke"}},
		{"name":"judge","interval":"100ms","kayenta":{"address":"%[2]s","canaryConfigId":"config"}}]}}`, secret.Name, server.URL))
	contains(t, f.wait(exitCompleted, "resume", rollout), "200 OK: checked [{a}]", "scored 100")
	if results := f.status(rollout).Analysis; calls.Load() != 2 || runs.Load() != 1 || results[0].Errors != 1 || results[1].Outcome != rules.AnalysisPassed {
		t.Errorf("after %d calls and %d runs, the results are %+v", calls.Load(), runs.Load(), results)
	}
	if passed := f.Controller(t).Metric(t, "shardgate_rollout_analyses_total", harness.Labels{"rules": f.rules.Name, "outcome": "passed"}); passed != 2 {
		t.Errorf("the metric counts %v passes, want 2", passed)
	}
}
