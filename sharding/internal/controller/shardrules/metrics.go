package shardrules

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/inventory"
)

var gaugeHelp = map[string]string{
	"shardgate_units":                       "Units that the shard has.",
	"shardgate_unhealthy_units":             "Units of the shard that have a root that is not healthy.",
	"shardgate_unwatched_units":             "Units of the shard that have a root where its operator does not watch.",
	"shardgate_units_without_client":        "Units of the shard, while it has a live proxy through which nothing lists or watches roots.",
	"shardgate_moving_units":                "Units of the shard that are being handed over, or wait to be.",
	"shardgate_live_proxies":                "Proxies of the shard that have renewed their Lease lately.",
	"shardgate_splits":                      "Objects that the shard's proxies report as linked to roots of several shards.",
	"shardgate_oldest_handover_age_seconds": "Age of the oldest drain that the shard has not finished, or 0.",
	"shardgate_held_units":                  "Units that no shard has.",
	"shardgate_rules_ready":                 "1 if the ShardRules is Ready, else 0.",
	"shardgate_pinned_units":                "Units that a pin keeps in the shard.",
	"shardgate_busy_units":                  "Units of the shard that are in the middle of an operation.",
	"shardgate_failed_over_units":           "Units that the rules give to the shard, and that others have because it had no operator.",
	"shardgate_pending_edit_moves":          "Units that the edit which waits for approval would move, or 0.",
}

// warningReasons each have a series at all times, so that a graph shows zero and not a gap.
var warningReasons = []rules.WarningReason{
	rules.WarningPinUnknownUnit, rules.WarningPinBlocked, rules.WarningRuleOverridden, rules.WarningBusyUnknown, rules.WarningFailedOver,
	rules.WarningBreakerTripped, rules.WarningBreakerFailing, rules.WarningLimitsNotEnforced, rules.WarningContestedObject, rules.WarningHiddenRead,
	rules.WarningLargeUnit,
}

// gauges is the collector of one ShardRules. It reads the inventory at each scrape.
type gauges struct {
	inventory *inventory.Inventory
	byName    map[string]*prometheus.Desc
	warnings  *prometheus.Desc
	// status is the last that is known to be stored. It must not be changed.
	status atomic.Pointer[rules.ShardRulesStatus]
}

func newGauges(inv *inventory.Inventory) *gauges {
	g := &gauges{inventory: inv, byName: map[string]*prometheus.Desc{}}
	for name, help := range gaugeHelp {
		g.byName[name] = prometheus.NewDesc(name, help, []string{"shard"}, prometheus.Labels{"rules": inv.Name})
	}
	g.warnings = prometheus.NewDesc("shardgate_warnings", "Entries of status.warnings that have the reason.", []string{"shard", "reason"}, prometheus.Labels{"rules": inv.Name})
	g.status.Store(&rules.ShardRulesStatus{})
	return g
}

func (g *gauges) Describe(out chan<- *prometheus.Desc) {
	out <- g.warnings
	for _, description := range g.byName {
		out <- description
	}
}

func (g *gauges) Collect(out chan<- prometheus.Metric) {
	set := func(name, shard string, value float64) {
		out <- prometheus.MustNewConstMetric(g.byName[name], prometheus.GaugeValue, value, shard)
	}
	status, ready := g.status.Load(), 0.0
	if meta.IsStatusConditionTrue(status.Conditions, rules.ConditionReady) {
		ready = 1
	}
	set("shardgate_rules_ready", "", ready)
	set("shardgate_pending_edit_moves", "", float64(ptr.Deref(status.PendingEdit, rules.PendingEdit{}).Moves))
	warnings := map[rules.WarningReason]float64{}
	for _, warning := range status.Warnings {
		warnings[warning.Reason]++
	}
	for _, reason := range warningReasons {
		out <- prometheus.MustNewConstMetric(g.warnings, prometheus.GaugeValue, warnings[reason], "", string(reason))
	}
	counts := g.inventory.Units.Summary()
	if counts.Rules.Configuration == nil {
		return
	}
	oldest := map[string]time.Duration{}
	pending, released := g.inventory.Drains.List()
	for _, drain := range append(pending, released...) {
		if spec := &drain.Spec; spec.Since != nil {
			oldest[spec.Shard] = max(oldest[spec.Shard], time.Since(spec.Since.Time))
		}
	}
	set("shardgate_held_units", "", float64(counts.Units[""]))
	for _, name := range counts.Rules.Configuration.Shards {
		shard := g.inventory.Proxies.Shard(name)
		var withoutClient int32
		if shard.LacksClient() {
			withoutClient = counts.Units[name]
		}
		set("shardgate_units", name, float64(counts.Units[name]))
		set("shardgate_unhealthy_units", name, float64(counts.Unhealthy[name]))
		set("shardgate_unwatched_units", name, float64(counts.Unwatched[name]))
		set("shardgate_units_without_client", name, float64(withoutClient))
		set("shardgate_moving_units", name, float64(counts.Moving[name]))
		set("shardgate_pinned_units", name, float64(counts.Pinned[name]))
		set("shardgate_busy_units", name, float64(counts.Busy[name]))
		set("shardgate_failed_over_units", name, float64(counts.FailedOver[name]))
		set("shardgate_live_proxies", name, float64(len(shard.Proxies)))
		set("shardgate_splits", name, float64(len(g.inventory.Splits(name))))
		set("shardgate_oldest_handover_age_seconds", name, oldest[name].Seconds())
	}
}
