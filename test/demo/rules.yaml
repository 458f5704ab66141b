apiVersion: shardgate.dev/v1alpha1
kind: ShardRules
metadata:
  name: databases
spec:
  shards:
  - name: stable
  - name: canary
  defaultShard: stable
  roots:
  - group: example.com
    kind: Database
    childLabels:
    - name: example.com/database
  leases: [leader.example.com]
