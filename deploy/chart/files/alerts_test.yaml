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
