package install_test

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/api"
	prometheusv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"shardgate.dev/shardgate/internal/test/harness"
)

func startPrometheus(t *testing.T, targets ...string) prometheusv1.API {
	t.Helper()
	dir, listen := t.TempDir(), "127.0.0.1:"+freePort(t)
	config := fmt.Sprintf(`{global: {scrape_interval: 1s}, scrape_configs: [{job_name: shardgate, static_configs: [{targets: ["%s"]}]}]}`, strings.Join(targets, `", "`))
	harness.StartProgram(t, "prometheus", "prometheus", []string{
		"--config.file=" + writeFile(t, dir, "prometheus.yml", config), "--storage.tsdb.path=" + dir + "/data", "--web.listen-address=" + listen,
	})
	client, err := api.NewClient(api.Config{Address: "http://" + listen})
	harness.Check(t, err)
	return prometheusv1.NewAPI(client)
}

// awaitData waits until a query gives a number.
func awaitData(t *testing.T, prometheus prometheusv1.API, query string) {
	t.Helper()
	harness.Eventually(t, "there is data for "+query, func() error {
		value, _, err := prometheus.Query(t.Context(), query, time.Now())
		if vector, _ := value.(model.Vector); err == nil && !slices.ContainsFunc(vector, func(s *model.Sample) bool { return !math.IsNaN(float64(s.Value)) }) {
			err = fmt.Errorf("the answer is %q", value)
		}
		return err
	})
}

type dashboard struct {
	Panels []struct {
		Targets []struct{ Expr string }
	}
}

func checkDashboard(t *testing.T, prometheus prometheusv1.API, rulesName string) {
	t.Helper()
	const file = chart + "/files/dashboard.json"
	variables := strings.NewReplacer("$rules", rulesName, "$__rate_interval", "10m")
	queries := 0
	for _, panel := range decodeFile[dashboard](t, file).Panels {
		for _, target := range panel.Targets {
			awaitData(t, prometheus, variables.Replace(target.Expr))
			queries++
		}
	}
	if want := strings.Count(readFile(t, file), `"expr"`); queries != want || want == 0 {
		t.Errorf("ran %d of the dashboard's %d queries", queries, want)
	}
	// A query's fallback to zero, or an alert's silence, would hide a misspelt metric.
	for _, metric := range regexp.MustCompile(`shardgate_[a-z_]+`).FindAllString(readFile(t, file)+readFile(t, chart, "files/alerts.yaml"), -1) {
		awaitData(t, prometheus, metric)
	}
}
