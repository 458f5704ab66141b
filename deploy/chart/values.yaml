image:
  # Where you pushed the archive that `make image` writes.
  repository: shardgate
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The controller may read namespaces, the kinds of these presets, and these resources. Nothing else of yours.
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

crds:
  # Turn this off if `shardgate install` has applied them.
  install: true
  # Leave the CRDs when the release is uninstalled. Deleting them deletes every assignment.
  keep: true

replicas: 2
podDisruptionBudget:
  enabled: true
resources:
  requests:
    cpu: 100m
    memory: 128Mi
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
