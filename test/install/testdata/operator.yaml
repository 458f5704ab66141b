# The sample operator as its project would publish it, with no more permissions than it needs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: database-operator, namespace: operators}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: database-operator}
rules:
- {apiGroups: [example.com], resources: [databases], verbs: [list, watch, patch]}
- {apiGroups: [example.com], resources: [databases/status], verbs: [update]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [list, watch, create, update]}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch, create, update, delete]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: database-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: database-operator}
subjects: [{kind: ServiceAccount, name: database-operator, namespace: operators}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: leader-election, namespace: operators}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [database-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: leader-election, namespace: operators}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: leader-election}
subjects: [{kind: ServiceAccount, name: database-operator, namespace: operators}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: database-operator, namespace: operators}
spec:
  selector:
    matchLabels: {app: database-operator}
  template:
    metadata:
      labels: {app: database-operator}
    spec:
      serviceAccountName: database-operator
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: database-operator:1.0.0
        args: [--version=1.0.0, --lease-namespace=operators, --lease-duration=90s]
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
