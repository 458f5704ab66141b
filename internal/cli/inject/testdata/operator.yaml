# An operator as projects publish them.
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator, namespace: ops}   # odd   spacing survives
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules:
- {apiGroups: [example.com], resources: [brokers, brokers/status], verbs: [list, watch, update]}
- {apiGroups: [""], resources: [secrets], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: ops}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: election, namespace: kube-system}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [leader], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: election, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: election}
subjects: [{kind: ServiceAccount, name: operator, namespace: ops}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: ops}
spec:
  selector:
    matchLabels: {app: operator, tier: control}
  template:
    metadata:
      labels: {app: operator, tier: control, version: "1.0"}
    spec:
      serviceAccountName: operator
      terminationGracePeriodSeconds: 10
      fieldOfALaterKubernetes: {size: 9007199254740993}
      initContainers:
      - {name: migrate, image: migrate}
      containers:
      - name: auth
        image: auth
        ports: [{containerPort: 8443}]
      - name: manager
        image: operator
        args: [--leader-elect]
        env:
        - {name: ENABLED, value: "yes"}
