{{- $jobs := dict "database-operator" "" }}
{{- if .Values.separatePasswords }}
{{- $jobs = dict "database-operator" "databases" "password-operator" "passwords" }}
{{- end }}
{{- range $name, $job := $jobs }}
{{- $webhooks := and $.Values.webhooks (eq $name "database-operator") }}
---
apiVersion: apps/v1
kind: {{ $.Values.kind }}
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "labels" $ | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
      app.kubernetes.io/instance: {{ $.Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
        {{- include "labels" $ | nindent 8 }}
      annotations:
        checksum/settings: {{ include "settings" $ | sha256sum }}
    spec:
      serviceAccountName: {{ $.Release.Name }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        # The image sets --version.
        image: example.com/{{ $name }}:{{ $.Chart.AppVersion }}
        args:
        - --group={{ $.Values.group }}
        - --settings-file=/etc/operator/settings
        - --lease={{ if $.Values.leaderElection }}{{ $name }}{{ end }}
        - --lease-namespace={{ $.Release.Namespace }}
        - --lease-duration=60s
        {{- with $job }}
        - --job={{ . }}
        {{- end }}
        {{- if $webhooks }}
        - --webhook-port=9443
        ports:
        - {name: webhook-server, containerPort: 9443}
        {{- /* Later versions have no probe on this port, so that it can be redirected. */}}
        {{- if hasPrefix "1." $.Chart.AppVersion }}
        readinessProbe:
          tcpSocket: {port: webhook-server}
          periodSeconds: 1
        {{- end }}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: settings, mountPath: /etc/operator, readOnly: true}
        {{- if $webhooks }}
        - {name: certificate, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
        {{- end }}
      volumes:
      - name: settings
        configMap: {name: {{ $.Release.Name }}}
      {{- if $webhooks }}
      - name: certificate
        secret: {secretName: webhook-certificate}
      {{- end }}
{{- end }}
