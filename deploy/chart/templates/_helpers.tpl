{{/* A cluster has one Shardgate, so its objects have one fixed name. */}}
{{- define "shardgate.name" -}}
shardgate-controller
{{- end }}

{{- define "shardgate.selector" -}}
app.kubernetes.io/name: shardgate
app.kubernetes.io/component: controller
{{- end }}

{{- define "shardgate.labels" -}}
{{ include "shardgate.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The chart's labels, with those of a values section. Takes (list $ section). */}}
{{- define "shardgate.labelsWith" -}}
{{ merge (dict) (index . 1).labels (include "shardgate.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{- define "shardgate.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* The webhook's port, or nothing if it is off. `helm upgrade --reuse-values` may bring no webhook section. */}}
{{- define "shardgate.webhookPort" -}}
{{- $webhook := .Values.webhook | default dict }}
{{- if dig "enabled" true $webhook }}{{ dig "port" 9443 $webhook }}{{ end }}
{{- end }}
