package harness

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Server is a controller or a proxy: a program with metrics and health endpoints.
type Server struct{ *Program }

// AdminAddress is the host and port of the latest run's endpoints.
func (s *Server) AdminAddress(t T) string {
	t.Helper()
	return s.WaitLog(t, `serving metrics and health.*?(127\.0\.0\.1:\d+)\D`)[1]
}

// Get returns the body of one of those endpoints. Any status but 200 is an error.
func (s *Server) Get(t T, path string) (string, error) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+s.AdminAddress(t)+path, nil)
	Check(t, err)
	response, err := (&http.Client{Timeout: Timeout}).Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s: %s", path, response.Status, body)
	}
	return string(body), err
}

// WaitReady waits until /readyz passes.
func (s *Server) WaitReady(t T) {
	t.Helper()
	s.await(t, "is ready", func() error {
		_, err := s.Get(t, "/readyz")
		return err
	})
}

// Labels select the series of a metric.
type Labels map[string]string

// Metric sums the series that have the labels; for a histogram, their counts. With no such series it is 0.
func (s *Server) Metric(t T, name string, labels Labels) float64 {
	t.Helper()
	text, err := s.Get(t, "/metrics")
	Check(t, err)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	Check(t, err)
	var sum float64
	for _, series := range families[name].GetMetric() {
		if labels.match(series) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

func (l Labels) match(series *dto.Metric) bool {
	matched := 0
	for _, label := range series.GetLabel() {
		if want, selected := l[label.GetName()]; selected && want == label.GetValue() {
			matched++
		}
	}
	return matched == len(l)
}
