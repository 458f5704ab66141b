package analysis

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// kayentaServer follows StandaloneCanaryAnalysisController of spinnaker/kayenta at a69573b.
// Its one run is unfinished at the first poll, and then ends with the given body.
func kayentaServer(t *testing.T, ending string) *rules.KayentaAnalysis {
	var polls atomic.Int32
	routes := http.NewServeMux()
	routes.HandleFunc("POST /standalone_canary_analysis/{config}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Content-Type") != "application/json" {
			w.WriteHeader(http.StatusUnsupportedMediaType)
			return
		}
		if r.PathValue("config") != "a/b?c" || r.FormValue("metricsAccountName") != "prom & co" || r.Form.Has("storageAccountName") {
			http.NotFound(w, r)
			return
		}
		var got map[string]any
		_ = json.NewDecoder(r.Body).Decode(&got)
		want := map[string]any{
			"lifetimeDurationMins": 5.0,
			"thresholds":           map[string]any{"pass": 95.0, "marginal": 94.0},
			"scopes": []any{map[string]any{
				"scopeName": "default", "controlScope": "stable", "controlLocation": "eck", "experimentScope": "canary", "experimentLocation": "eck",
			}},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the request differs (-want +got):\n%s", diff)
		}
		_, _ = fmt.Fprint(w, `{"canaryAnalysisExecutionId":"01RUN"}`)
	})
	routes.HandleFunc("GET /standalone_canary_analysis/01RUN", func(w http.ResponseWriter, _ *http.Request) {
		if polls.Add(1) == 1 {
			_, _ = fmt.Fprint(w, `{"complete":false,"executionStatus":"RUNNING","status":"running","stageStatus":[]}`)
			return
		}
		_, _ = fmt.Fprint(w, ending)
	})
	routes.HandleFunc("GET /standalone_canary_analysis/{unknown}", http.NotFound)
	routes.HandleFunc("GET /standalone_canary_analysis/01BUSY", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	return &rules.KayentaAnalysis{Address: serve(t, routes.ServeHTTP) + "/", CanaryConfigID: "a/b?c", MetricsAccount: "prom & co"}
}

func TestKayentaRun(t *testing.T) {
	ended := func(run string, passed bool, judgement string) string {
		return fmt.Sprintf(`{"complete":true,"executionStatus":%q,"canaryAnalysisExecutionResult":{"didPassThresholds":%t,`+
			`"canaryScoreMessage":"the score","canaryExecutionResults":[{"executionStatus":%q}]}}`, run, passed, judgement)
	}
	for name, c := range map[string]struct {
		ending  string
		outcome rules.AnalysisOutcome
		message string
	}{
		"passes":           {ended("SUCCEEDED", true, "SUCCEEDED"), rules.AnalysisPassed, "the score"},
		"scores too low":   {ended("TERMINAL", false, "SUCCEEDED"), rules.AnalysisFailed, "the score"},
		"judgement breaks": {ended("TERMINAL", false, "TERMINAL"), rules.AnalysisError, "no judgement"},
		"cancelled":        {`{"complete":true,"executionStatus":"CANCELED"}`, rules.AnalysisError, "CANCELED"},
		"no result":        {`{"complete":true,"executionStatus":"SUCCEEDED"}`, rules.AnalysisError, "no judgement"},
	} {
		t.Run(name, func(t *testing.T) {
			attempt := Attempt{Analysis: rules.Analysis{Kayenta: kayentaServer(t, c.ending)}, Subject: subject}
			for range 2 {
				found := attempt.Run(t.Context())
				expect(t, found, rules.AnalysisRunning, "01RUN")
				attempt.Execution = found.Execution
			}
			found := attempt.Run(t.Context())
			expect(t, found, c.outcome, c.message)
			if found.Execution != nil {
				t.Error("a run that has ended would be polled again")
			}
		})
	}
}

func TestKayentaKeepsOnlyRunsThatMayStillEnd(t *testing.T) {
	for message, c := range map[string]struct {
		id   string
		age  time.Duration
		kept bool
	}{
		"503":         {"01BUSY", 0, true},
		"404":         {"01LOST", 0, false},
		"did not end": {"01RUN", time.Hour, false},
	} {
		found := Attempt{
			Analysis:  rules.Analysis{Kayenta: kayentaServer(t, "")},
			Execution: &rules.KayentaExecution{ID: c.id, Started: metav1.NewTime(time.Now().Add(-c.age))},
		}.Run(t.Context())
		expect(t, found, rules.AnalysisError, message)
		if kept := found.Execution != nil; kept != c.kept {
			t.Errorf("%s: kept the run: %t, want %t", message, kept, c.kept)
		}
	}
}
