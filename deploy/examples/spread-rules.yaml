# Divides the load of one operator version between three copies of it. A label takes a cluster away from all of them.
apiVersion: shardgate.dev/v1alpha1
kind: ShardRules
metadata:
  name: postgres
spec:
  preset: [cloudnative-pg]
  shards:
  - name: a
    keepLeases: true
  - name: b
  - name: c
  defaultShard: a
  rules:
  - name: maintenance
    match:
      objectSelector:
        matchLabels: {maintenance: "true"}
    hold: true
  - name: everything
    spread: {a: 1, b: 1, c: 1}
    failoverAfter: 2m
