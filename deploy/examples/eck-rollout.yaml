# Moves the rest of the fleet of eck-rules.yaml, with a promotion after each step and the critical clusters last.
apiVersion: shardgate.dev/v1alpha1
kind: ShardRollout
metadata:
  name: eck-upgrade
spec:
  shardRules: eck
  from: stable
  to: canary
  validationMode: manual
  steps:
  - match:
      namespaces: [staging]
  - percent: 25
  - percent: 100
  last:
  - objectSelector:
      matchLabels: {tier: critical}
  maxInFlight: 2
  progressDeadline: 1h
