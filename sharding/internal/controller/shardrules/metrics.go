package shardrules

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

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
}

// gauges is the collector of one ShardRules. It reads the inventory at each scrape.
type gauges struct {
	inventory *inventory.Inventory
	byName    map[string]*prometheus.Desc
	ready     atomic.Bool
}

func newGauges(inv *inventory.Inventory) *gauges {
	g := &gauges{inventory: inv, byName: map[string]*prometheus.Desc{}}
	for name, help := range gaugeHelp {
		g.byName[name] = prometheus.NewDesc(name, help, []string{"shard"}, prometheus.Labels{"rules": inv.Name})
	}
	return g
}

func (g *gauges) Describe(out chan<- *prometheus.Desc) {
	for _, description := range g.byName {
		out <- description
	}
}

func (g *gauges) Collect(out chan<- prometheus.Metric) {
	set := func(name, shard string, value float64) {
		out <- prometheus.MustNewConstMetric(g.byName[name], prometheus.GaugeValue, value, shard)
	}
	ready := 0.0
	if g.ready.Load() {
		ready = 1
	}
	set("shardgate_rules_ready", "", ready)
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
		set("shardgate_live_proxies", name, float64(len(shard.Proxies)))
		set("shardgate_splits", name, float64(len(g.inventory.Splits(name))))
		set("shardgate_oldest_handover_age_seconds", name, oldest[name].Seconds())
	}
}
