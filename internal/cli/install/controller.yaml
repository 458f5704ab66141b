# What the chart installs with its default values, apart from the CRDs and events.yaml. A test compares the two.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: "$NAMESPACE"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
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
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shardgate-controller}
subjects: [{kind: ServiceAccount, name: shardgate-controller, namespace: "$NAMESPACE"}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: "$NAMESPACE"
rules:
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [""], resources: [secrets], resourceNames: [shardgate-webhook], verbs: [get, list, watch, create, patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: "$NAMESPACE"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardgate-controller}
subjects: [{kind: ServiceAccount, name: shardgate-controller, namespace: "$NAMESPACE"}]
---
apiVersion: v1
kind: Secret
metadata:
  name: shardgate-webhook
  namespace: "$NAMESPACE"
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
---
apiVersion: v1
kind: Service
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: "$NAMESPACE"
spec:
  selector: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller}
  ports: [{name: webhook, port: 443, targetPort: webhook, protocol: TCP}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: "$NAMESPACE"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: "$NAMESPACE"
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller}
    spec:
      serviceAccountName: shardgate-controller
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: controller
        image: "$IMAGE"
        imagePullPolicy: IfNotPresent
        args:
        - controller
        - "--system-namespace=$NAMESPACE"
        - --admin-listen=:8080
        - --default-validation-mode=auto
        - --log-level=info
        - --placement-listen=[$(POD_IP)]:9444
        - "--proxy-image=$IMAGE"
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
          requests: {cpu: 100m, memory: 640Mi}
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
          matchLabels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller}
