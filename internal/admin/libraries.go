package admin

import (
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
)

// LibraryMetrics gathers those metrics of client-go and controller-runtime whose names have one of the prefixes.
// Call it before the first request to the API server, because it also turns on the histogram of request latency.
//
// client-go accepts only one set of metrics in a process, and controller-runtime installs its own when it is
// imported. So the series are read from controller-runtime's registry, and they count for the whole process.
// That registry may also have Go's and the process's metrics, which the caller would then serve twice.
func LibraryMetrics(prefixes ...string) prometheus.Gatherer {
	ctrlmetrics.RegisterRESTClientMetrics(ctrlmetrics.MetricRequestLatency) // Only the first call has an effect.
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := ctrlmetrics.Registry.Gather()
		return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool {
			return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(family.GetName(), prefix) })
		}), err
	})
}
