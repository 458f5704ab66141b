package compatibility

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"shardgate.dev/shardgate/internal/test/harness"
)

// metricShapes gives each metric's type and label names: what a query depends on.
type metricShapes map[string]string

// scrape returns the metrics that the controller and the proxies serve now. It also checks their health routes.
func (in *installation) scrape(t *testing.T) metricShapes {
	t.Helper()
	shapes := metricShapes{}
	for _, server := range []*harness.Server{in.controller, &in.proxies[stable].Server, &in.proxies[canary].Server} {
		for _, route := range []string{"/healthz", "/readyz"} {
			_, err := server.Get(t, route)
			harness.Check(t, err)
		}
		text, err := server.Get(t, "/metrics")
		harness.Check(t, err)
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(text))
		harness.Check(t, err)
		for name, family := range families {
			var labels []string
			for _, label := range family.GetMetric()[0].GetLabel() {
				labels = append(labels, label.GetName())
			}
			if strings.HasPrefix(name, "shardgate_") {
				shapes[name] = fmt.Sprint(family.GetType(), slices.Sorted(slices.Values(labels)))
			}
		}
	}
	return shapes
}

// waitForDocumentedMetrics returns a scrape that has every metric which a release's manual names.
func (in *installation) waitForDocumentedMetrics(t *testing.T, released build) (shapes metricShapes) {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(released.source, "docs", "metrics.md"))
	harness.Check(t, err)
	documented := regexp.MustCompile(`\bshardgate_\w+`).FindAllString(string(page), -1)
	if len(documented) == 0 {
		t.Fatal("the release's manual names no metric")
	}
	harness.Eventually(t, "every documented metric is served", func() error {
		shapes = in.scrape(t)
		if missing := slices.DeleteFunc(slices.Clone(documented), func(name string) bool { return shapes[name] != "" }); len(missing) > 0 {
			return fmt.Errorf("these are not: %v", missing)
		}
		return nil
	})
	return shapes
}

func expectMetricsKept(t *testing.T, before, after metricShapes) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if after[name] != before[name] {
			t.Errorf("the metric %s was %s, and is %q", name, before[name], after[name])
		}
	}
}
