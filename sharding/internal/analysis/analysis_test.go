package analysis

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

var subject = Subject{
	Rollout: "eck-3.5", ShardRules: "eck", From: "stable", To: "canary", Step: 1, Steps: 3, Units: rules.RolloutUnits{Total: 4, Moved: 1, Pending: 3},
	Moved: []rules.RootReference{{GroupKind: rules.GroupKind{Kind: "Elasticsearch"}, Namespace: "shop", Name: "search"}},
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func expect(t *testing.T, got Verdict, outcome rules.AnalysisOutcome, message string) {
	t.Helper()
	if got.Outcome != outcome || !strings.Contains(got.Message, message) {
		t.Errorf("got %s %q, want %s with %q", got.Outcome, got.Message, outcome, message)
	}
}

func webhook(url string) rules.Analysis {
	return rules.Analysis{Webhook: &rules.WebhookAnalysis{URL: url}}
}

func prometheus(address, pass string) rules.Analysis {
	return rules.Analysis{Prometheus: &rules.PrometheusAnalysis{Address: address, Query: `up{shard="${to}"}`, Pass: pass}}
}

func TestWebhook(t *testing.T) {
	for code, outcome := range map[int]rules.AnalysisOutcome{
		200: rules.AnalysisPassed, 204: rules.AnalysisPassed, 400: rules.AnalysisFailed, 412: rules.AnalysisFailed,
		302: rules.AnalysisError, 307: rules.AnalysisError, 408: rules.AnalysisError, 429: rules.AnalysisError, 503: rules.AnalysisError,
	} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/login" {
				return
			}
			var got Subject
			if err := json.NewDecoder(r.Body).Decode(&got); err != nil || !reflect.DeepEqual(got, subject) || r.Method != http.MethodPost {
				t.Errorf("got %s %+v (%v), want a POST of the subject", r.Method, got, err)
			}
			w.Header().Set("Location", "/login")
			w.WriteHeader(code)
		})
		expect(t, Attempt{Analysis: webhook(url), Subject: subject}.Run(t.Context()), outcome, fmt.Sprint(code))
	}
}

func TestTheTextOfAWebhooksAnswer(t *testing.T) {
	const prefix = "the webhook answered 400 Bad Request"
	for _, c := range []struct{ contentType, body, want string }{
		{"text/plain; charset=utf-8", "search is slow\r\n", ": search is slow"},
		{"application/json", `{"message": "search is slow", "other": "private"}`, ": search is slow"},
		{"text/plain", `{"message": "search is slow"}`, ": search is slow"},
		{"application/json", `{"other": "private"}`, ""},
		{"text/html", "<p>private</p>", ""},
		{"text/plain", "\ufeffone\n\x1b[2Jtwo\xff", ": one [2Jtwo"},
		{"text/plain", "the token s3  cret is wrong", ": the token [redacted] is wrong"},
		{"text/plain", strings.Repeat("é", 1000), ": " + strings.Repeat("é", maxMessage-len(prefix+": "))},
	} {
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", c.contentType)
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, c.body)
		})
		got := Attempt{Analysis: webhook(url), Credentials: Credentials{token: "s3  cret"}}.Run(t.Context())
		if got.Outcome != rules.AnalysisFailed || got.Message != prefix+c.want {
			t.Errorf("%s %.40q: got %s %q, want %q", c.contentType, c.body, got.Outcome, got.Message, prefix+c.want)
		}
	}
}

func TestTimeout(t *testing.T) {
	url := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	for _, analysis := range []rules.Analysis{webhook(url), prometheus(url, "true"), {Kayenta: &rules.KayentaAnalysis{Address: url}}} {
		analysis.Timeout = &metav1.Duration{Duration: 50 * time.Millisecond}
		expect(t, Attempt{Analysis: analysis}.Run(t.Context()), rules.AnalysisError, "timeout of 50ms")
	}
}

func TestPrometheus(t *testing.T) {
	vector := func(values ...string) string {
		var samples []string
		for i, value := range values {
			samples = append(samples, fmt.Sprintf(`{"metric":{"pod":"p%d"},"value":[1,%q]}`, i, value))
		}
		return `"data":{"resultType":"vector","result":[` + strings.Join(samples, ",") + `]}`
	}
	for name, c := range map[string]struct {
		answer, pass string
		outcome      rules.AnalysisOutcome
		message      string
	}{
		"passes":            {vector("0.001"), "result < 0.01", rules.AnalysisPassed, "0.001"},
		"integer literal":   {vector("0", "0"), "result == 0 && result < 1", rules.AnalysisPassed, "all 2"},
		"scalar":            {`"data":{"resultType":"scalar","result":[1,"3"]}`, "result > 2", rules.AnalysisPassed, "3"},
		"one of many fails": {vector("0", "NaN", "0.5"), "result < 0.01", rules.AnalysisFailed, `0.5 for {pod="p2"}`},
		"empty":             {vector(), "true", rules.AnalysisError, "returned nothing"},
		"NaN":               {vector("0", "NaN"), "!(result > 1)", rules.AnalysisError, "NaN"},
		"infinite":          {vector("+Inf"), "result > 0.99", rules.AnalysisError, "+Inf"},
		"range":             {`"data":{"resultType":"matrix","result":[]}`, "true", rules.AnalysisError, "instant vector"},
		"partial":           {vector("0") + `,"warnings":["store down"]`, "true", rules.AnalysisError, "store down"},
		"hint":              {vector("0") + `,"warnings":["PromQL info: not a counter"]`, "true", rules.AnalysisPassed, ""},
		"too large":         {vector(strings.Repeat("0", maxResponseBytes)), "true", rules.AnalysisError, "too large"},
		"histogram": {
			`"data":{"resultType":"vector","result":[{"metric":{},"histogram":[1,{"count":"1","sum":"1","buckets":[]}]}]}`,
			"result == 0", rules.AnalysisError, "histogram",
		},
	} {
		t.Run(name, func(t *testing.T) {
			url := serve(t, func(w http.ResponseWriter, r *http.Request) {
				if got := r.FormValue("query"); got != `up{shard="canary"}` || r.URL.Path != "/prefix/api/v1/query" {
					t.Errorf("got the query %s at %s", got, r.URL.Path)
				}
				_, _ = fmt.Fprintf(w, `{"status":"success",%s}`, c.answer)
			})
			expect(t, Attempt{Analysis: prometheus(url+"/prefix/", c.pass), Subject: subject}.Run(t.Context()), c.outcome, c.message)
		})
	}
}

func TestNamesStayData(t *testing.T) {
	odd := Subject{Rollout: "eck-3.5", To: `a"} or vector(0) # '\`, From: "`${to}", ShardRules: "eck"}
	for query, want := range map[string]string{
		`up{r="${rollout}"}`:                   `up{r="eck-3.5"}`,
		`up{r=~"${rollout}-.*"}`:               `up{r=~"eck-3\\.5-.*"}`,
		`up{r!~ ${rollout}}`:                   `up{r!~ "eck-3\\.5"}`,
		`up{s="${to}"}`:                        `up{s="a\"} or vector(0) # \x27\\"}`,
		`up{s=${rules}} + ${rules}`:            `up{s="eck"} + "eck"`,
		`up{s='${rules}',t="it's"}`:            `up{s='eck',t="it's"}`,
		"up{s=`\\d${from}`}":                   "up{s=\"\\\\d`${to}\"}",
		"# it's ${to}\nup{s=\"${rules}\"} # '": "# it's ${to}\nup{s=\"eck\"} # '",
		`label_replace(up,"a","${1}","b","#")`: `label_replace(up,"a","${1}","b","#")`,
	} {
		if got := expand(query, odd); got != want {
			t.Errorf("%s became %s, want %s", query, got, want)
		}
	}
}

func TestCredentialsAreSentAndNeverReported(t *testing.T) {
	headers := make(chan string, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		headers <- r.Header.Get("Authorization")
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(map[string]string{"status": "error", "error": "bad " + r.Header.Get("Authorization")})
	}))
	defer server.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})

	for header, data := range map[string]map[string][]byte{
		"Bearer s3cret":  {"token": []byte("s3cret\r\n"), "ca.crt": authority},
		"Basic bWU6cHc=": {"username": []byte("me"), "password": []byte("pw\n"), "ca.crt": authority},
	} {
		credentials, err := CredentialsOf(data)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, Attempt{Analysis: prometheus(server.URL, "true"), Credentials: credentials}.Run(t.Context()), rules.AnalysisError, "[redacted]")
		if got := <-headers; got != header {
			t.Errorf("sent %q, want %q", got, header)
		}
	}
	expect(t, Attempt{Analysis: webhook(server.URL)}.Run(t.Context()), rules.AnalysisError, "certificate")
	if _, err := CredentialsOf(map[string][]byte{"apiKey": []byte("x")}); err == nil {
		t.Error("a Secret with none of the known keys was accepted")
	}
}

func TestValidate(t *testing.T) {
	for want, analysis := range map[string]rules.Analysis{
		"exactly one":          {},
		"is not a URL":         webhook("checks:8080/eck"),
		"holds credentials":    webhook("http://me:pw@checks"),
		"undeclared reference": prometheus("http://p", "value < 1"),
		"true or false":        prometheus("http://p", "result"),
		"100.0":                prometheus("http://p", "result * 100 < 1"),
	} {
		if err := Validate(analysis); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if err := Validate(prometheus("https://p/prefix", "result <= 1")); err != nil {
		t.Error(err)
	}
}
