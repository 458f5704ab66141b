# The same upgrade with nobody watching. It goes back if the new version's requests start to fail,
# or its webhooks refuse more than a few edits.
apiVersion: shardgate.dev/v1alpha1
kind: ShardRollout
metadata:
  name: eck-unattended
spec:
  shardRules: eck
  from: stable
  to: canary
  validationMode: auto
  onFailure: Abort
  steps:
  - {count: 1, soak: 30m}
  - {percent: 25, soak: 2h}
  - {percent: 100}
  analysis:
  - name: rejected-requests
    prometheus:
      address: http://prometheus-operated.monitoring:9090
      query: |
        (sum(rate(shardgate_requests_total{rules="eck", shard="canary", code=~"400|403|422|5.."}[10m])) or vector(0))
        / sum(rate(shardgate_requests_total{rules="eck", shard="canary"}[10m]))
      pass: result < 0.01
  - name: refused-edits
    prometheus:
      address: http://prometheus-operated.monitoring:9090
      # A shard that does not route admission calls has no such series, and so cannot pass.
      query: |
        sum(increase(shardgate_admission_reviews_total{rules="eck", shard="canary", verdict=~"denied|error"}[10m]))
      pass: result < 3
