package assignment

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"shardgate.dev/shardgate/sharding/internal/inventory"
)

// metrics counts the handovers of one ShardRules, so that the series go when it does.
type metrics struct {
	units    *inventory.Units
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newMetrics(inv *inventory.Inventory) *metrics {
	fixed, labels := prometheus.Labels{"rules": inv.Name}, []string{"from", "shard"}
	return &metrics{
		units: inv.Units,
		total: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "shardgate_handovers_total", Help: "Units handed over to the shard, which is empty for those that became held.", ConstLabels: fixed,
		}, labels),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "shardgate_handover_duration_seconds", Help: "Time from the drain of a unit to its grant.", ConstLabels: fixed,
			Buckets: []float64{.025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120},
		}, labels),
	}
}

func (m *metrics) countHandover(from, to string, took time.Duration) {
	m.total.WithLabelValues(from, to).Inc()
	m.duration.WithLabelValues(from, to).Observe(took.Seconds())
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	m.total.Describe(out)
	m.duration.Describe(out)
}

// Collect starts the series of each pair of shards at zero, so that rate() sees the first handover too.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	if configuration := m.units.Rules().Configuration; configuration != nil {
		for _, from := range configuration.Shards {
			for _, to := range configuration.Shards {
				if from != to {
					m.total.WithLabelValues(from, to)
					m.duration.WithLabelValues(from, to)
				}
			}
		}
	}
	m.total.Collect(out)
	m.duration.Collect(out)
}
