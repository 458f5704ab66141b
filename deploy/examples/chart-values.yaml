# Values for deploy/chart, in a cluster that has ECK and kube-prometheus-stack under the release name monitoring.
image:
  repository: registry.example.com/shardgate
presets: [eck]
podMonitors:
  enabled: true
  labels: {release: monitoring}
alerts:
  enabled: true
  labels: {release: monitoring}
dashboard:
  enabled: true
