image:
  # Where you pushed the archive that `make image` writes.
  repository: shardgate
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The webhook adds the proxy to the Pods of adopted operators, with the image above.
# Turn it off only if you add every proxy with `shardgate inject`.
webhook:
  enabled: true
  # The API server must be able to reach this port of the controller's Pods.
  port: 9443

# `shardgate adopt` lets the controller read the operator's resources. For a ShardRules that you write yourself,
# name them with these two values. The controller can read nothing else of yours, apart from namespaces.
# For example: presets: [eck]
presets: []
# Your own roots, their owners, and what versioning.unmarked.withChildren lists.
# For example: readResources: [brokers.example.com, pods, statefulsets.apps]
readResources: []

# Secrets in the release's namespace that hold credentials for a rollout's analysis.
analysisSecrets: []
# For rollouts that name no validationMode: auto or manual.
defaultValidationMode: auto
# debug, info, warn or error.
logLevel: info
# Serves /metrics, /healthz and /readyz.
adminPort: 8080
# Proxies that route admission calls ask here which shard a new root will get.
placementPort: 9444

crds:
  # Turn this off if `shardgate install` has applied them.
  install: true
  # Leave the CRDs when the release is uninstalled. Deleting them deletes every assignment.
  keep: true

replicas: 2
podDisruptionBudget:
  enabled: true
# This suits 100,000 roots. The leader needs about 60Mi and 5Mi for each 1,000 roots, whatever their size, and a standby
# needs as much once it leads. If you add a memory limit, the controller sets GOMEMLIMIT to 90% of it by itself.
resources:
  requests:
    cpu: 100m
    memory: 640Mi
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}

# The first two need the Prometheus Operator. Their labels must match what your Prometheus selects.
podMonitors:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
