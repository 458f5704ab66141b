# Adopts a running ECK as shard stable, and gives the test namespaces to the next version.
apiVersion: shardgate.dev/v1alpha1
kind: ShardRules
metadata:
  name: eck
spec:
  preset: [eck]
  shards:
  - name: stable
    keepLeases: true
  - name: canary
  defaultShard: stable
  rules:
  - name: test-namespaces
    match:
      namespaces: [test, "dev-*"]
    shard: canary
