# Run with `promtool test rules`. A test with no exp_alerts expects silence.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
- name: an empty shard needs no proxy, and a restart is not an outage
  interval: 1m
  input_series:
  - {series: 'shardgate_units{rules="eck", shard="canary"}', values: 3x30}
  - {series: 'shardgate_live_proxies{rules="eck", shard="canary"}', values: 1 0 0 1 1 0x10 1x10}
  - {series: 'shardgate_units{rules="eck", shard="stable"}', values: 0x30}
  - {series: 'shardgate_live_proxies{rules="eck", shard="stable"}', values: 0x30}
  alert_rule_test:
  - {alertname: ShardgateShardWithoutProxy, eval_time: 7m}
  - alertname: ShardgateShardWithoutProxy
    eval_time: 11m
    exp_alerts:
    - exp_labels: {rules: eck, shard: canary, severity: critical}
      exp_annotations:
        summary: Shard canary of eck has 3 units and no proxy.
        description: Nothing reconciles them. Start the shard's operator, or give its units to another shard.
  - {alertname: ShardgateShardWithoutProxy, eval_time: 17m}

- name: an operator that restarts is not one that stays away from its proxy
  interval: 1m
  input_series:
  - {series: 'shardgate_units_without_client{rules="eck", shard="canary"}', values: 0 3 0 0 3x4 0x5}
  - {series: 'shardgate_units_without_client{rules="eck", shard="stable"}', values: 0x15}
  alert_rule_test:
  - {alertname: ShardgateShardWithoutClient, eval_time: 1m}
  - {alertname: ShardgateShardWithoutClient, eval_time: 4m}
  - alertname: ShardgateShardWithoutClient
    eval_time: 5m
    exp_alerts:
    - exp_labels: {rules: eck, shard: canary, severity: critical}
      exp_annotations:
        summary: Shard canary of eck has 3 units, and no operator uses its proxy.
        description: The operator is down, or goes around its proxy and can write to every unit. Run shardgate doctor.
  - {alertname: ShardgateShardWithoutClient, eval_time: 9m}

- name: a long run of short handovers is not a stuck one
  interval: 1m
  input_series:
  - {series: 'shardgate_oldest_handover_age_seconds{rules="eck", shard="canary"}', values: 0+60x10 0x5}
  - {series: 'shardgate_oldest_handover_age_seconds{rules="eck", shard="stable"}', values: 45x20}
  alert_rule_test:
  - {alertname: ShardgateHandoverStuck, eval_time: 4m}
  - alertname: ShardgateHandoverStuck
    eval_time: 7m
    exp_alerts:
    - exp_labels: {rules: eck, shard: canary, severity: warning}
      exp_annotations:
        summary: A handover from shard canary of eck does not finish.
        description: No shard can write the unit meanwhile. Run shardgate doctor, and read the log of the shard's proxies.
  - {alertname: ShardgateHandoverStuck, eval_time: 12m}

- name: held units stay pending across a change of leader
  interval: 1m
  input_series:
  - {series: 'shardgate_held_units{rules="eck", pod="a"}', values: 2x14 stale}
  - {series: 'shardgate_held_units{rules="eck", pod="b"}', values: _x15 2x20 0x5}
  alert_rule_test:
  - {alertname: ShardgateUnitsHeld, eval_time: 29m}
  - alertname: ShardgateUnitsHeld
    eval_time: 31m
    exp_alerts:
    - exp_labels: {rules: eck, severity: warning}
      exp_annotations:
        summary: 2 units of eck have no shard.
        description: Nothing reconciles them. shardgate explain gives the reason for each.
  - {alertname: ShardgateUnitsHeld, eval_time: 37m}

- name: only the shard with unwatched units is named
  interval: 1m
  input_series:
  - {series: 'shardgate_unwatched_units{rules="eck", shard="canary"}', values: 4x20}
  - {series: 'shardgate_unwatched_units{rules="eck", shard="stable"}', values: 0x20}
  alert_rule_test:
  - {alertname: ShardgateUnitsUnwatched, eval_time: 9m}
  - alertname: ShardgateUnitsUnwatched
    eval_time: 11m
    exp_alerts:
    - exp_labels: {rules: eck, shard: canary, severity: warning}
      exp_annotations:
        summary: Shard canary of eck has 4 units that its operator does not watch.
        description: Nothing reconciles them. Widen the operator's namespaces, or give the units to another shard.

- name: a split that two shards report is one alert
  interval: 1m
  input_series:
  - {series: 'shardgate_splits{rules="eck", shard="canary"}', values: 1x15 0x5}
  - {series: 'shardgate_splits{rules="eck", shard="stable"}', values: 1x15 0x5}
  alert_rule_test:
  - {alertname: ShardgateSplitObjects, eval_time: 9m}
  - alertname: ShardgateSplitObjects
    eval_time: 11m
    exp_alerts:
    - exp_labels: {rules: eck, severity: warning}
      exp_annotations:
        summary: Objects of eck link to roots in several shards.
        description: No shard can write them. shardgate status names them, and the reference that would mend it.
  - {alertname: ShardgateSplitObjects, eval_time: 17m}

- name: neither the burst of a handover nor the guard during a rollout counts
  interval: 1m
  input_series:
  - {series: 'shardgate_fenced_writes_total{rules="eck", shard="canary", reason="foreign"}', values: 0+30x30}
  - {series: 'shardgate_fenced_writes_total{rules="eck", shard="stable", reason="handover"}', values: 0x15 500x15}
  - {series: 'shardgate_fenced_writes_total{rules="eck", shard="stable", reason="guarded"}', values: 0+30x30}
  - {series: 'shardgate_fenced_writes_total{rules="eck", shard="stable", reason="breaker"}', values: 0+30x30}
  alert_rule_test:
  - {alertname: ShardgateSteadyFencedWrites, eval_time: 10m}
  - alertname: ShardgateSteadyFencedWrites
    eval_time: 20m
    exp_alerts:
    - exp_labels: {rules: eck, shard: canary, severity: warning}
      exp_annotations:
        summary: The operator of shard canary of eck keeps making writes that are refused.
        description: It acts on objects outside its shard, so the ShardRules probably lacks a reference. The operator's log has each refusal.

- name: proxies run on after the controller has gone
  interval: 1m
  input_series:
  - {series: 'shardgate_open_watches{rules="eck", shard="canary"}', values: 5x30}
  - {series: 'shardgate_rules_ready{rules="eck"}', values: 0x9 stale}
  alert_rule_test:
  - {alertname: ShardgateControllerAbsent, eval_time: 12m}
  - alertname: ShardgateControllerAbsent
    eval_time: 16m
    exp_alerts:
    - exp_labels: {rules: eck, severity: critical}
      exp_annotations:
        summary: Proxies follow eck, and no controller reports on it.
        description: Shards keep their units, but new roots get no shard, nothing moves, and adopted operators cannot create Pods. Run shardgate doctor.

- name: a failure that is resumed at once is no stall
  interval: 1m
  input_series:
  - {series: 'shardgate_rollout_stalled{rules="eck", from="stable", shard="canary"}', values: 0 1 1 0 1x10 0x5}
  alert_rule_test:
  - {alertname: ShardgateRolloutStalled, eval_time: 6m}
  - alertname: ShardgateRolloutStalled
    eval_time: 10m
    exp_alerts:
    - exp_labels: {rules: eck, from: stable, shard: canary, severity: warning}
      exp_annotations:
        summary: The rollout of eck from stable to canary has stalled.
        description: It has failed or cannot go on, and waits for a person. shardgate status says why.
  - {alertname: ShardgateRolloutStalled, eval_time: 16m}

- name: a gate may wait for some hours
  interval: 1m
  input_series:
  - {series: 'shardgate_rollout_gate_wait_seconds{rules="eck", from="stable", shard="canary"}', values: 0+60x300 0x5}
  alert_rule_test:
  - {alertname: ShardgateRolloutWaitingAtGate, eval_time: 4h}
  - alertname: ShardgateRolloutWaitingAtGate
    eval_time: 5h
    exp_alerts:
    - exp_labels: {rules: eck, from: stable, shard: canary, severity: warning}
      exp_annotations:
        summary: The rollout of eck to canary has waited 5h 0m 0s for a promotion.
        description: Two versions share the fleet meanwhile. Run shardgate rollout promote, or shardgate rollout abort.
  - {alertname: ShardgateRolloutWaitingAtGate, eval_time: 5h2m}

- name: a tripped breaker is one alert, which outlasts the shard's proxies and ends with the reset
  interval: 1m
  input_series:
  - {series: 'shardgate_breaker_tripped{rules="eck", shard="canary", pod="a"}', values: 0 0 1x4 stale}
  - {series: 'shardgate_breaker_tripped{rules="eck", shard="canary", pod="b"}', values: 0 0 1x4 stale}
  - {series: 'shardgate_breaker_tripped{rules="eck", shard="stable"}', values: 0x20}
  - {series: 'shardgate_warnings{rules="eck", reason="BreakerTripped"}', values: 0 0 1x10 0x5}
  alert_rule_test:
  - {alertname: ShardgateBreakerTripped, eval_time: 1m}
  - alertname: ShardgateBreakerTripped
    eval_time: 2m
    exp_alerts:
    - exp_labels: {rules: eck, shard: canary, severity: critical}
      exp_annotations:
        summary: The breaker of shard canary of eck has tripped.
        description: Its operator has deleted as much as its limit allows, and tried for more. shardgate doctor names what is lost. Mend the operator before shardgate breaker reset.
  - alertname: ShardgateBreakerTripped
    eval_time: 10m
    exp_alerts:
    - exp_labels: {rules: eck, severity: critical}
      exp_annotations:
        summary: The breaker of a shard of eck has tripped.
        description: Its operator has deleted as much as its limit allows, and tried for more. shardgate doctor names what is lost. Mend the operator before shardgate breaker reset.
  - {alertname: ShardgateBreakerTripped, eval_time: 14m}

- name: an upgrade of Shardgate may leave an old proxy for some minutes
  interval: 1m
  input_series:
  - {series: 'shardgate_warnings{rules="eck", reason="LimitsNotEnforced"}', values: 1x15}
  alert_rule_test:
  - {alertname: ShardgateLimitsNotEnforced, eval_time: 9m}
  - alertname: ShardgateLimitsNotEnforced
    eval_time: 11m
    exp_alerts:
    - exp_labels: {rules: eck, severity: warning}
      exp_annotations:
        summary: A proxy of eck ignores the limits of its shard.
        description: It is of an earlier release, so no breaker protects the shard's units. shardgate status names it.

- name: only what the description lastingly misses is named
  interval: 1m
  input_series:
  - {series: 'shardgate_warnings{rules="eck", reason="ContestedObject"}', values: 1x15 0x5}
  - {series: 'shardgate_warnings{rules="eck", reason="HiddenRead"}', values: 1x4 0x15}
  - {series: 'shardgate_warnings{rules="eck", reason="RuleOverridden"}', values: 1x20}
  alert_rule_test:
  - {alertname: ShardgateDescriptionIncomplete, eval_time: 9m}
  - alertname: ShardgateDescriptionIncomplete
    eval_time: 11m
    exp_alerts:
    - exp_labels: {rules: eck, reason: ContestedObject, severity: warning}
      exp_annotations:
        summary: "The operator of eck does what its description misses: ContestedObject."
        description: Shards keep rewriting one shared object, or one asks for another's objects. shardgate status gives the line to add.
  - {alertname: ShardgateDescriptionIncomplete, eval_time: 17m}

- name: a failover is reported until the units have returned
  interval: 1m
  input_series:
  - {series: 'shardgate_failed_over_units{rules="eck", shard="a"}', values: 0 4x8 2 0x5}
  - {series: 'shardgate_failed_over_units{rules="eck", shard="b"}', values: 0x15}
  alert_rule_test:
  - {alertname: ShardgateFailedOver, eval_time: 5m}
  - alertname: ShardgateFailedOver
    eval_time: 7m
    exp_alerts:
    - exp_labels: {rules: eck, shard: a, severity: warning}
      exp_annotations:
        summary: Other shards have 4 units of shard a of eck.
        description: Its operator was gone for longer than failoverAfter. The units return once it runs steadily.
  - {alertname: ShardgateFailedOver, eval_time: 12m}

- name: an edit that nobody approves is reported
  interval: 1m
  input_series:
  - {series: 'shardgate_pending_edit_moves{rules="eck"}', values: 27x20 0x5}
  alert_rule_test:
  - {alertname: ShardgateEditAwaitingApproval, eval_time: 14m}
  - alertname: ShardgateEditAwaitingApproval
    eval_time: 16m
    exp_alerts:
    - exp_labels: {rules: eck, severity: warning}
      exp_annotations:
        summary: An edit of eck would move 27 units, and is not in force.
        description: That is more than maxMovesPerEdit. Undo the edit, or approve it as shardgate status says.
  - {alertname: ShardgateEditAwaitingApproval, eval_time: 22m}

- name: a blocked pin is reported, and one whose root has gone is not
  interval: 1m
  input_series:
  - {series: 'shardgate_warnings{rules="eck", reason="PinBlocked"}', values: 1x8 0x10}
  - {series: 'shardgate_warnings{rules="eck", reason="PinUnknownUnit"}', values: 1x20}
  alert_rule_test:
  - {alertname: ShardgatePinBlocked, eval_time: 4m}
  - alertname: ShardgatePinBlocked
    eval_time: 6m
    exp_alerts:
    - exp_labels: {rules: eck, severity: warning}
      exp_annotations:
        summary: A pin of eck has no effect.
        description: Two pins disagree, or the shard cannot take the unit. shardgate status names the pin.
  - {alertname: ShardgatePinBlocked, eval_time: 15m}
