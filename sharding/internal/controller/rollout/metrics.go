package rollout

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/analysis"
	"shardgate.dev/shardgate/sharding/internal/rollout"
)

var phases = []rules.RolloutPhase{rules.PhaseProgressing, rules.PhaseAwaitingPromotion, rules.PhasePaused, rules.PhaseCompleted, rules.PhaseAborted}

// metrics is a collector. Its gauges describe the latest rollout that has started for each ShardRules.
type metrics struct {
	units, phase, step, steps *prometheus.Desc
	stalled, gateWait         *prometheus.Desc
	analyses, failures        *prometheus.CounterVec

	mu     sync.Mutex // guards latest
	latest map[string]observed
}

// observed is a rollout, with the time since which this controller has seen it make no progress.
type observed struct {
	*rules.ShardRollout
	still time.Time
}

func newMetrics() *metrics {
	labels := func(more ...string) []string { return append([]string{"rules", "shard", "from"}, more...) }
	return &metrics{
		units:    prometheus.NewDesc("shardgate_rollout_units", "Units of the latest rollout, by state.", labels("state"), nil),
		phase:    prometheus.NewDesc("shardgate_rollout_phase", "1 for the phase of the latest rollout, else 0.", labels("phase"), nil),
		step:     prometheus.NewDesc("shardgate_rollout_step", "Current step of the latest rollout, from 1.", labels(), nil),
		steps:    prometheus.NewDesc("shardgate_rollout_steps", "Number of steps of the latest rollout.", labels(), nil),
		stalled:  prometheus.NewDesc("shardgate_rollout_stalled", "1 while the latest rollout is unfinished and cannot go on by itself, else 0.", labels(), nil),
		gateWait: prometheus.NewDesc("shardgate_rollout_gate_wait_seconds", "How long the latest rollout has been awaiting promotion, or 0.", labels(), nil),
		analyses: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "shardgate_rollout_analyses_total", Help: "Attempts at an analysis, by outcome.",
		}, labels("provider", "outcome")),
		failures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "shardgate_rollout_failures_total", Help: "Failures that paused or aborted a rollout.",
		}, labels("reason")),
		latest: map[string]observed{},
	}
}

func labelValues(r *rules.ShardRollout, more ...string) []string {
	return append([]string{r.Spec.ShardRules, r.Spec.To, r.Spec.From}, more...)
}

// setRollouts takes in the rollouts of one ShardRules.
func (m *metrics) setRollouts(rulesName string, rollouts []rules.ShardRollout) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.latest[rulesName]
	delete(m.latest, rulesName)
	var sequence int32
	for i := range rollouts {
		if rollouts[i].Status.Sequence > sequence {
			m.latest[rulesName], sequence = before.next(&rollouts[i], time.Now()), rollouts[i].Status.Sequence
		}
	}
}

// next returns the observation that follows this one, which may be empty.
func (o observed) next(r *rules.ShardRollout, now time.Time) observed {
	if o.ShardRollout != nil && o.UID == r.UID && o.Status.Units == r.Status.Units &&
		condition(&o.Status, rules.ConditionReady).Reason == condition(&r.Status, rules.ConditionReady).Reason {
		return observed{r, o.still}
	}
	return observed{r, now}
}

// count takes in one write of a status.
func (m *metrics) count(before, after *rules.ShardRollout) {
	if after.Status.Failures > before.Status.Failures && after.Status.Failure != nil {
		m.failures.WithLabelValues(labelValues(after, after.Status.Failure.Reason)...).Inc()
	}
	for _, result := range newResults(&before.Status, &after.Status) {
		i := slices.IndexFunc(after.Spec.Analysis, func(a rules.Analysis) bool { return a.Name == result.Name })
		if i >= 0 && result.Outcome != rules.AnalysisRunning {
			m.analyses.WithLabelValues(labelValues(after, analysis.Provider(after.Spec.Analysis[i]), strings.ToLower(string(result.Outcome)))...).Inc()
		}
	}
}

func (m *metrics) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{m.units, m.phase, m.step, m.steps, m.stalled, m.gateWait} {
		descriptions <- description
	}
	m.analyses.Describe(descriptions)
	m.failures.Describe(descriptions)
}

func (m *metrics) Collect(series chan<- prometheus.Metric) {
	m.analyses.Collect(series)
	m.failures.Collect(series)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.latest {
		gauge := func(description *prometheus.Desc, value float64, more ...string) {
			series <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labelValues(r.ShardRollout, more...)...)
		}
		units := r.Status.Units
		for state, n := range map[string]int32{"moved": units.Moved, "in_flight": units.InFlight, "pending": units.Pending, "passed_over": units.PassedOver} {
			gauge(m.units, float64(n), state)
		}
		for _, phase := range phases {
			if phase == r.Status.Phase {
				gauge(m.phase, 1, string(phase))
			} else {
				gauge(m.phase, 0, string(phase))
			}
		}
		gauge(m.step, float64(r.Status.Step))
		gauge(m.steps, float64(len(r.Spec.Steps)))
		stalled := 0.0
		if r.stalled(time.Now()) {
			stalled = 1
		}
		gauge(m.stalled, stalled)
		gauge(m.gateWait, gateWait(&r.Status, time.Now()).Seconds())
	}
}

// stalled also counts a rollout that waits for what it cannot bring about, because no deadline ends such a wait. It is normal
// for a unit to be busy and for an abort to take a while, so those count only after progressDeadline with no progress.
func (o observed) stalled(now time.Time) bool {
	if o.Status.Phase.Final() || o.Status.Retired {
		return false
	}
	switch condition(&o.Status, rules.ConditionReady).Reason {
	case "Blocked", "HealthUnknown", "WaitingForRules":
		return true
	case "Busy", "Aborting":
		return now.Sub(o.still) > rollout.ProgressDeadline(&o.Spec)
	}
	return meta.IsStatusConditionTrue(o.Status.Conditions, rules.ConditionStalled)
}

// gateWait is read from the status, so that it goes on counting across a restart of the controller.
func gateWait(status *rules.ShardRolloutStatus, now time.Time) time.Duration {
	if status.Phase != rules.PhaseAwaitingPromotion {
		return 0
	}
	return max(now.Sub(condition(status, rules.ConditionAwaitingPromotion).LastTransitionTime.Time), 0)
}
