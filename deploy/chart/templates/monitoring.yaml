{{- if .Values.podMonitors.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "shardgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labelsWith" (list . .Values.podMonitors) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "shardgate.selector" . | nindent 6 }}
  podMetricsEndpoints:
  - {port: admin, interval: {{ .Values.podMonitors.interval | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shardgate-proxies
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labelsWith" (list . .Values.podMonitors) | nindent 4 }}
spec:
  # The Pod webhook and `shardgate inject` add this label and this port.
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
    - {key: shardgate.dev/shard, operator: Exists}
  podMetricsEndpoints:
  - {port: shardgate, interval: {{ .Values.podMonitors.interval | quote }}}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: shardgate
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labelsWith" (list . .Values.alerts) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardgate-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labelsWith" (list . .Values.dashboard) | nindent 4 }}
data:
  shardgate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
