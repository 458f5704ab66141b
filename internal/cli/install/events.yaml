# The Events of cluster-scoped objects are kept in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: default
rules:
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shardgate-controller
  labels: {app.kubernetes.io/name: shardgate, app.kubernetes.io/component: controller, app.kubernetes.io/managed-by: shardgate}
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: shardgate-controller}
subjects: [{kind: ServiceAccount, name: shardgate-controller, namespace: "$NAMESPACE"}]
