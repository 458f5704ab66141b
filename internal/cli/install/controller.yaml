# What the chart installs with its default values, apart from the CRDs. A test compares the two.
{{- define "metadata" }}
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
{{- end }}
{{- define "selector" }}{app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller}{{ end }}
{{- $namespace := printf "%q" .Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ template "metadata" }}
  namespace: {{ $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ template "metadata" }}
rules:
- {apiGroups: [shardgate.dev], resources: [shardrules, shardrollouts], verbs: [get, list, watch, patch]}
- {apiGroups: [shardgate.dev], resources: [shardrules/status, shardrollouts/status], verbs: [update]}
- {apiGroups: [shardgate.dev], resources: [shardassignments], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [shardgate]
  verbs: [get, list, watch, create, patch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ template "metadata" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardgate-controller}
subjects: [{kind: ServiceAccount, name: shardgate-controller, namespace: {{ $namespace }}}]
{{- range .EventNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ template "metadata" }}
  namespace: {{ printf "%q" . }}
rules:
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
{{- if eq . $.Namespace }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [secrets], resourceNames: [shardgate-webhook], verbs: [get, list, watch, create, patch, update]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ template "metadata" }}
  namespace: {{ printf "%q" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardgate-controller}
subjects: [{kind: ServiceAccount, name: shardgate-controller, namespace: {{ $namespace }}}]
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: shardgate-webhook
  namespace: {{ $namespace }}
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
---
apiVersion: v1
kind: Service
metadata: {{ template "metadata" }}
  namespace: {{ $namespace }}
spec:
  selector: {{ template "selector" }}
  ports: [{name: webhook, port: 443, targetPort: webhook, protocol: TCP}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ template "metadata" }}
  namespace: {{ $namespace }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ template "selector" }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ template "metadata" }}
  namespace: {{ $namespace }}
spec:
  replicas: 2
  selector:
    matchLabels: {{ template "selector" }}
  template:
    metadata:
      labels: {{ template "selector" }}
    spec:
      serviceAccountName: shardgate-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        image: {{ printf "%q" .Image }}
        imagePullPolicy: IfNotPresent
        args:
        - controller
        - --system-namespace={{ .Namespace }}
        - --admin-listen=:8080
        - --default-validation-mode=auto
        - --log-level=info
        - --placement-listen=[$(POD_IP)]:9444
        - {{ print "--proxy-image=" .Image | printf "%q" }}
        - --webhook-listen=:9443
        env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        ports:
        - {name: admin, containerPort: 8080, protocol: TCP}
        - {name: placement, containerPort: 9444, protocol: TCP}
        - {name: webhook, containerPort: 9443, protocol: TCP}
        readinessProbe:
          httpGet: {path: /readyz, port: admin}
          periodSeconds: 5
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: admin}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests: {cpu: 100m, memory: 128Mi}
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
          matchLabels: {{ template "selector" }}
