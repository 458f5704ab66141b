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

  # The guard refuses some writes after every move, so its refusals are steady throughout a rollout. The breaker has an alert of its own.
  - alert: ShardgateSteadyFencedWrites
    expr: sum by (rules, shard) (rate(shardgate_fenced_writes_total{reason!~"guarded|breaker"}[5m])) > 0.05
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

  - alert: ShardgateRolloutStalled
    expr: max by (rules, from, shard) (shardgate_rollout_stalled) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The rollout of {{ $labels.rules }} from {{ $labels.from }} to {{ $labels.shard }} has stalled."
      description: It has failed or cannot go on, and waits for a person. shardgate status says why.

  - alert: ShardgateRolloutWaitingAtGate
    expr: max by (rules, from, shard) (shardgate_rollout_gate_wait_seconds) > 4 * 3600
    labels: {severity: warning}
    annotations:
      summary: "The rollout of {{ $labels.rules }} to {{ $labels.shard }} has waited {{ $value | humanizeDuration }} for a promotion."
      description: Two versions share the fleet meanwhile. Run shardgate rollout promote, or shardgate rollout abort.

  # A shard's proxies report its breaker. Once they have stopped, only the controller does, and its series names no shard.
  - alert: ShardgateBreakerTripped
    expr: max by (rules, shard) (shardgate_breaker_tripped) > 0 or max by (rules) (shardgate_warnings{reason="BreakerTripped"}) > 0 unless on (rules) shardgate_breaker_tripped > 0
    labels: {severity: critical}
    annotations:
      summary: "The breaker of {{ with $labels.shard }}shard {{ . }}{{ else }}a shard{{ end }} of {{ $labels.rules }} has tripped."
      description: Its operator has deleted as much as its limit allows, and tried for more. shardgate doctor names what is lost. Mend the operator before shardgate breaker reset.

  - alert: ShardgateLimitsNotEnforced
    expr: max by (rules) (shardgate_warnings{reason="LimitsNotEnforced"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "A proxy of {{ $labels.rules }} ignores the limits of its shard."
      description: It is of an earlier release, so no breaker protects the shard's units. shardgate status names it.

  - alert: ShardgateDescriptionIncomplete
    expr: max by (rules, reason) (shardgate_warnings{reason=~"ContestedObject|HiddenRead"}) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The operator of {{ $labels.rules }} does what its description misses: {{ $labels.reason }}."
      description: Shards keep rewriting one shared object, or one asks for another's objects. shardgate status gives the line to add.

  - alert: ShardgateFailedOver
    expr: max by (rules, shard) (shardgate_failed_over_units) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Other shards have {{ $value }} units of shard {{ $labels.shard }} of {{ $labels.rules }}."
      description: Its operator was gone for longer than failoverAfter. The units return once it runs steadily.

  - alert: ShardgateEditAwaitingApproval
    expr: max by (rules) (shardgate_pending_edit_moves) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "An edit of {{ $labels.rules }} would move {{ $value }} units, and is not in force."
      description: That is more than maxMovesPerEdit. Undo the edit, or approve it as shardgate status says.

  - alert: ShardgatePinBlocked
    expr: max by (rules) (shardgate_warnings{reason="PinBlocked"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "A pin of {{ $labels.rules }} has no effect."
      description: Two pins disagree, or the shard cannot take the unit. shardgate status names the pin.
