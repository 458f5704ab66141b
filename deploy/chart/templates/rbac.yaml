{{- $name := include "shardgate.name" . }}
{{- $presets := .Files.Get "files/presets.yaml" | fromYaml }}
{{- $resources := .Values.readResources }}
{{- range .Values.presets }}
{{- if not (hasKey $presets .) }}
{{- fail (printf "there is no preset %q: choose from %s" . (keys $presets | sortAlpha | join ", ")) }}
{{- end }}
{{- $resources = concat $resources (get $presets .) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
rules:
- apiGroups: [shardgate.dev]
  resources: [shardrules, shardrollouts]
  verbs: [get, list, watch, patch]
- apiGroups: [shardgate.dev]
  resources: [shardrules/status, shardrollouts/status]
  verbs: [update]
- apiGroups: [shardgate.dev]
  resources: [shardassignments]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- if include "shardgate.webhookPort" . }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [shardgate]
  verbs: [get, list, watch, create, patch, update, delete]
{{- end }}
{{- range $resources | uniq }}
{{- $parts := splitList "." . }}
- apiGroups: [{{ rest $parts | join "." | quote }}]
  resources: [{{ first $parts | quote }}]
  verbs: [get, list, watch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- /* The Events of cluster-scoped objects are kept in the default namespace. */}}
{{- range list .Release.Namespace "default" | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels: {{- include "shardgate.labels" $ | nindent 4 }}
rules:
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- if eq . $.Release.Namespace }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, delete]
{{- if include "shardgate.webhookPort" $ }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [shardgate-webhook]
  verbs: [get, list, watch, create, patch, update]
{{- end }}
{{- with $.Values.analysisSecrets }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: {{ toJson . }}
  verbs: [get]
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels: {{- include "shardgate.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
