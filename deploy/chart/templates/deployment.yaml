{{- $webhookPort := include "shardgate.webhookPort" . -}}
{{- /* `helm upgrade --reuse-values` may not bring this value. */ -}}
{{- $placementPort := .Values.placementPort | default 9444 -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "shardgate.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "shardgate.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "shardgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "shardgate.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "shardgate.name" . }}
      # The image has its own non-root user, which leaves platforms free to assign another.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        image: {{ include "shardgate.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - controller
        - --system-namespace={{ .Release.Namespace }}
        - --admin-listen=:{{ .Values.adminPort }}
        - --default-validation-mode={{ .Values.defaultValidationMode }}
        - --log-level={{ .Values.logLevel }}
        - --placement-listen=[$(POD_IP)]:{{ $placementPort }}
        {{- if $webhookPort }}
        - --proxy-image={{ include "shardgate.image" . }}
        - --webhook-listen=:{{ $webhookPort }}
        {{- end }}
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: admin, containerPort: {{ .Values.adminPort }}, protocol: TCP}
        - {name: placement, containerPort: {{ $placementPort }}, protocol: TCP}
        {{- if $webhookPort }}
        - {name: webhook, containerPort: {{ $webhookPort }}, protocol: TCP}
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: admin}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: admin}
          timeoutSeconds: 5
          failureThreshold: 6
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{- include "shardgate.selector" . | nindent 12 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
