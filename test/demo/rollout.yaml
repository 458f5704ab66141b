apiVersion: shardgate.dev/v1alpha1
kind: ShardRollout
metadata:
  name: upgrade
spec:
  shardRules: databases
  from: stable
  to: canary
  validationMode: manual
  steps:
  - match: {namespaces: [staging]}
  - percent: 100
  last:
  - namespaces: [payments]
  maxInFlight: 2
  minHealthy: 1s
