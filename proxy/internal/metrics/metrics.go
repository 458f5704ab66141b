// Package metrics holds a proxy's own Prometheus series. Each proxy has its own registry. Start with New.
package metrics

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Limit names one of the limits in docs/design.md. It is the limit label of shardgate_limit_exceeded_total.
type Limit string

// The limits that a proxy enforces.
const (
	RequestBody    Limit = "request_body"
	BodiesInFlight Limit = "bodies_in_flight"
	ObjectSize     Limit = "object_size"
	OwnerDepth     Limit = "owner_depth"
	SlowWatcher    Limit = "slow_watcher"
)

// maxResources bounds the values of the resource label. They come from request paths, which callers can make up.
const maxResources = 512

// Metrics are the series of one proxy.
type Metrics struct {
	Registry *prometheus.Registry
	Splits   prometheus.Gauge
	// These follow the shard's limits.
	BreakerTripped, BreakerDeletes prometheus.Gauge
	DelayedWrites                  prometheus.Counter

	labelled prometheus.Registerer

	requests, events, relists, fenced, hiddenReads, limits *prometheus.CounterVec
	durations                                              *prometheus.HistogramVec
	watches                                                *prometheus.GaugeVec

	mu        sync.Mutex // guards resources
	resources map[string]string
}

// New registers the series, each labelled with the rules and the shard.
func New(rulesName, shard string) *Metrics {
	registry := prometheus.NewRegistry()
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"rules": rulesName, "shard": shard}, registry)
	labelled.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(labelled)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		Registry:    registry,
		labelled:    labelled,
		resources:   map[string]string{},
		requests:    counter("shardgate_requests_total", "Requests answered.", "verb", "resource", "code"),
		events:      counter("shardgate_watch_events_total", "Watch events delivered, hidden or injected.", "resource", "outcome"),
		relists:     counter("shardgate_forced_relists_total", "Watches that the proxy ended with 410 Gone.", "resource"),
		fenced:      counter("shardgate_fenced_writes_total", "Writes that the fence refused.", "verb", "resource", "reason"),
		hiddenReads: counter("shardgate_hidden_reads_total", "Gets of objects that another shard has.", "resource"),
		limits:      counter("shardgate_limit_exceeded_total", "Times that a stated limit was passed.", "limit"),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "shardgate_request_duration_seconds",
			Help:    "Time to answer a request; for a watch or a stream, until its headers.",
			Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30},
		}, []string{"verb", "resource"}),
		watches: factory.NewGaugeVec(prometheus.GaugeOpts{Name: "shardgate_open_watches", Help: "Watches now open."}, []string{"resource"}),
		Splits:  factory.NewGauge(prometheus.GaugeOpts{Name: "shardgate_split_objects", Help: "Objects seen to link to roots of several shards."}),

		BreakerTripped: factory.NewGauge(prometheus.GaugeOpts{Name: "shardgate_breaker_tripped", Help: "1 while the shard's breaker is tripped."}),
		BreakerDeletes: factory.NewGauge(prometheus.GaugeOpts{Name: "shardgate_breaker_deletes", Help: "Deletes that count towards the limit of the shard's breaker."}),
		DelayedWrites:  factory.NewCounter(prometheus.CounterOpts{Name: "shardgate_delayed_writes_total", Help: "Writes that had to wait because of writesPerSecond."}),
	}
	for _, limit := range []Limit{RequestBody, BodiesInFlight, ObjectSize, OwnerDepth, SlowWatcher} {
		m.limits.WithLabelValues(string(limit))
	}
	return m
}

// resourceLabel returns a valid label value for a resource, or "other" once there are too many.
func (m *Metrics) resourceLabel(resource string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	label, known := m.resources[resource]
	if known {
		return label
	}
	if len(m.resources) >= maxResources || len(resource) > 253 {
		return "other"
	}
	label = strings.Clone(strings.ToValidUTF8(resource, "?"))
	m.resources[strings.Clone(resource)] = label
	return label
}

func (m *Metrics) countRequest(verb, resource string, code int, took time.Duration) {
	resource = m.resourceLabel(resource)
	m.requests.WithLabelValues(verb, resource, strconv.Itoa(code)).Inc()
	m.durations.WithLabelValues(verb, resource).Observe(took.Seconds())
}

// Fenced counts a refused write.
func (m *Metrics) Fenced(verb, resource, reason string) {
	m.fenced.WithLabelValues(verb, m.resourceLabel(resource), reason).Inc()
}

// HiddenRead counts a get of an object that another shard has.
func (m *Metrics) HiddenRead(resource string) {
	m.hiddenReads.WithLabelValues(m.resourceLabel(resource)).Inc()
}

// Exceeded counts one time that a limit was passed.
func (m *Metrics) Exceeded(limit Limit) { m.limits.WithLabelValues(string(limit)).Inc() }

// Watch holds the series of one watched resource, looked up once for all its events.
type Watch struct {
	Delivered, Hidden, Injected, Relists prometheus.Counter
	Open                                 prometheus.Gauge
}

// Watch returns the series of a resource.
func (m *Metrics) Watch(resource string) Watch {
	resource = m.resourceLabel(resource)
	return Watch{
		Delivered: m.events.WithLabelValues(resource, "delivered"),
		Hidden:    m.events.WithLabelValues(resource, "hidden"),
		Injected:  m.events.WithLabelValues(resource, "injected"),
		Relists:   m.relists.WithLabelValues(resource),
		Open:      m.watches.WithLabelValues(resource),
	}
}
