{{- /* The controller writes the MutatingWebhookConfiguration itself, while any ShardRules has spec.pods. */}}
{{- if include "shardgate.webhookPort" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "shardgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
spec:
  selector: {{- include "shardgate.selector" . | nindent 4 }}
  ports:
  - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
# The controller keeps its certificate here. The Secret is part of the release so that uninstalling deletes it.
apiVersion: v1
kind: Secret
metadata:
  name: shardgate-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
{{- end }}
