{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shardgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "shardgate.selector" . | nindent 6 }}
{{- end }}
