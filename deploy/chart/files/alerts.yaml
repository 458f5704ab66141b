# Only the leading controller exports gauges. `max by` keeps an alert pending across a change of leader.
groups:
- name: shardgate
  rules:
  - alert: ShardgateShardWithoutProxy
    expr: max by (rules, shard) (shardgate_units) > 0 and max by (rules, shard) (shardgate_live_proxies) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "Shard {{ $labels.shard }} of {{ $labels.rules }} has {{ $value }} units and no proxy."
      description: Nothing reconciles them. Start the shard's operator, or give its units to another shard.

  - alert: ShardgateShardWithoutClient
    expr: max by (rules, shard) (shardgate_units_without_client) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "Shard {{ $labels.shard }} of {{ $labels.rules }} has {{ $value }} units, and no operator uses its proxy."
      description: The operator is down, or goes around its proxy and can write to every unit. Run shardgate doctor.

  - alert: ShardgateHandoverStuck
    expr: max by (rules, shard) (shardgate_oldest_handover_age_seconds) > 120
    for: 3m
    labels: {severity: warning}
    annotations:
      summary: "A handover from shard {{ $labels.shard }} of {{ $labels.rules }} does not finish."
      description: No shard can write the unit meanwhile. Run shardgate doctor, and read the log of the shard's proxies.

  - alert: ShardgateUnitsHeld
    expr: max by (rules) (shardgate_held_units) > 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} units of {{ $labels.rules }} have no shard."
      description: Nothing reconciles them. shardgate explain gives the reason for each.

  - alert: ShardgateUnitsUnwatched
    expr: max by (rules, shard) (shardgate_unwatched_units) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Shard {{ $labels.shard }} of {{ $labels.rules }} has {{ $value }} units that its operator does not watch."
      description: Nothing reconciles them. Widen the operator's namespaces, or give the units to another shard.

  - alert: ShardgateSplitObjects
    expr: max by (rules) (shardgate_splits) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Objects of {{ $labels.rules }} link to roots in several shards."
      description: No shard can write them. shardgate status names them, and the reference that would mend it.

  # The guard refuses some writes after every move, so its refusals are steady throughout a rollout.
  - alert: ShardgateSteadyFencedWrites
    expr: sum by (rules, shard) (rate(shardgate_fenced_writes_total{reason!="guarded"}[5m])) > 0.05
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The operator of shard {{ $labels.shard }} of {{ $labels.rules }} keeps making writes that are refused."
      description: It acts on objects outside its shard, so the ShardRules probably lacks a reference. The operator's log has each refusal.

  - alert: ShardgateControllerAbsent
    expr: count by (rules) (shardgate_open_watches) unless count by (rules) (shardgate_rules_ready)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "Proxies follow {{ $labels.rules }}, and no controller reports on it."
      description: Shards keep their units, but new roots get no shard, nothing moves, and adopted operators cannot create Pods. Run shardgate doctor.
