{{- if .Values.webhooks }}
{{- $host := printf "webhooks.%s.svc" .Release.Namespace }}
{{- $certificate := genSelfSignedCertWithKey $host nil (list $host) 30 (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata:
  name: webhook-certificate
  namespace: {{ .Release.Namespace }}
  labels: {{- include "labels" . | nindent 4 }}
type: kubernetes.io/tls
data:
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
---
apiVersion: v1
kind: Service
metadata:
  name: webhooks
  namespace: {{ .Release.Namespace }}
  labels: {{- include "labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: database-operator
    app.kubernetes.io/instance: {{ .Release.Name }}
  ports: [{port: 443, targetPort: webhook-server}]
{{- $validating := ternary (list "validate") (list "validate" "validate-name") (hasPrefix "1." .Chart.AppVersion) }}
{{- range $kind, $paths := dict "Mutating" (list "default") "Validating" $validating }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}WebhookConfiguration
metadata:
  name: {{ $.Release.Name }}
  labels: {{- include "labels" $ | nindent 4 }}
webhooks:
{{- range $paths }}
- name: {{ . }}.{{ $.Values.group }}
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  timeoutSeconds: 30
  clientConfig:
    caBundle: {{ $certificate.Cert | b64enc }}
    service: {namespace: {{ $.Release.Namespace }}, name: webhooks, path: /{{ . }}}
  # With the status, the operator's own writes are judged too.
  rules:
  - {apiGroups: [{{ $.Values.group }}], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [databases, databases/status]}
{{- end }}
{{- end }}
{{- end }}
