package fleet

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/rules"
)

func gauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("shardgate_"+name, help, []string{"rules", "shard"}, nil)
}

var (
	unitsGauge     = gauge("units", "Units that the shard has.")
	unhealthyGauge = gauge("unhealthy_units", "Units of the shard that have a root that is not healthy.")
	unwatchedGauge = gauge("unwatched_units", "Units of the shard that have a root where its operator does not watch.")
	noClientGauge  = gauge("units_without_client", "Units of the shard, while it has a live proxy through which nothing lists or watches roots.")
	movingGauge    = gauge("moving_units", "Units of the shard that are being handed over, or wait to be.")
	proxiesGauge   = gauge("live_proxies", "Proxies of the shard that have renewed their Lease lately.")
	splitsGauge    = gauge("splits", "Objects that the shard's proxies report as linked to roots of several shards.")
	oldestGauge    = gauge("oldest_handover_age_seconds", "Age of the oldest drain that the shard has not finished, or 0.")
	heldGauge      = gauge("held_units", "Units that no shard has.")
	readyGauge     = gauge("rules_ready", "1 if the ShardRules is Ready, else 0.")
)

// handoverMetrics are kept for each fleet, so that they go when its ShardRules does.
type handoverMetrics struct {
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newHandoverMetrics(shardRules string) *handoverMetrics {
	fixed, labels := prometheus.Labels{"rules": shardRules}, []string{"from", "shard"}
	return &handoverMetrics{
		total: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "shardgate_handovers_total", Help: "Units handed over to the shard, which is empty for those that became held.", ConstLabels: fixed,
		}, labels),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "shardgate_handover_duration_seconds", Help: "Time from the drain of a unit to its grant.", ConstLabels: fixed,
			Buckets: []float64{.025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120},
		}, labels),
	}
}

// expect starts the series at zero, so that rate() sees the first handover too.
func (m *handoverMetrics) expect(shards []string) {
	for _, from := range shards {
		for _, to := range shards {
			if from != to {
				m.total.WithLabelValues(from, to)
				m.duration.WithLabelValues(from, to)
			}
		}
	}
}

func (m *handoverMetrics) count(from, to string, took time.Duration) {
	m.total.WithLabelValues(from, to).Inc()
	m.duration.WithLabelValues(from, to).Observe(took.Seconds())
}

// Describe describes nothing, because the series come and go with each ShardRules.
func (*Fleets) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (fs *Fleets) Collect(out chan<- prometheus.Metric) {
	for _, f := range fs.all() {
		f.handovers.total.Collect(out)
		f.handovers.duration.Collect(out)
		for _, metric := range f.gauges() {
			out <- metric
		}
	}
}

func (f *fleet) gauges() (metrics []prometheus.Metric) {
	f.mu.Lock()
	defer f.mu.Unlock()
	add := func(desc *prometheus.Desc, shard string, value float64) {
		metrics = append(metrics, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, f.name, shard))
	}
	ready := 0.0
	if meta.IsStatusConditionTrue(f.object.Status.Conditions, rules.ConditionReady) {
		ready = 1
	}
	add(readyGauge, "", ready)
	if f.force.published == nil {
		return metrics
	}
	oldest := map[string]time.Duration{}
	for _, drain := range f.ledger.drains {
		if spec := &drain.assignment.Spec; spec.Since != nil {
			oldest[spec.Shard] = max(oldest[spec.Shard], time.Since(spec.Since.Time))
		}
	}
	add(heldGauge, "", float64(f.tally.units[""]))
	for _, shard := range f.force.published.Shards {
		add(unitsGauge, shard, float64(f.tally.units[shard]))
		add(unhealthyGauge, shard, float64(f.tally.unhealthy[shard]))
		add(unwatchedGauge, shard, float64(f.tally.unwatched[shard]))
		var withoutClient int32
		if f.live[shard].LacksClient() {
			withoutClient = f.tally.units[shard]
		}
		add(noClientGauge, shard, float64(withoutClient))
		add(movingGauge, shard, float64(f.tally.moving[shard]))
		add(proxiesGauge, shard, float64(len(f.live[shard].Proxies)))
		add(splitsGauge, shard, float64(len(f.splitsOf(shard))))
		add(oldestGauge, shard, oldest[shard].Seconds())
	}
	return metrics
}
