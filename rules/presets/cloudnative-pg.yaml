# CloudNativePG. Checked against the source of v1.30.0.
#
# ImageCatalogs and ClusterImageCatalogs are shared. A Cluster's own primary Lease is a child like
# any other, and must not be listed under leases.
roots:
- group: postgresql.cnpg.io
  kind: Cluster
  childLabels:
  - name: cnpg.io/cluster
  references:
  - {path: spec.bootstrap.recovery.backup, kind: Backup}
  healthy: self.status.phase == 'Cluster in healthy state'
  # The primary is changing. A rolling update is left out, so that an abort can interrupt it.
  busy: >-
    self.?status.?phase.orValue('') in
    ['Switchover in progress', 'Failing over', 'Promoting to primary cluster', 'Upgrading Postgres major version']

- group: postgresql.cnpg.io
  kind: Pooler
  childLabels:
  - name: cnpg.io/poolerName
  references:
  - {path: spec.cluster, kind: Cluster}
  # Releases before 1.30 report no phase.
  healthy: "!has(self.status.phase) || self.status.phase in ['active', 'paused']"

# Seen without their Cluster, a Backup is set back to pending and a Database loses its finalizer.
# None of the kinds below says anything about the operator's health.
- group: postgresql.cnpg.io
  kind: Backup
  references:
  - {path: spec.cluster, kind: Cluster}
  healthy: "true"
  busy: self.?status.?phase.orValue('') in ['started', 'running', 'finalizing']

- group: postgresql.cnpg.io
  kind: ScheduledBackup
  references:
  - {path: spec.cluster, kind: Cluster}
  healthy: "true"

# The instance managers reconcile these four. The operator lists them only when a Cluster goes.
- group: postgresql.cnpg.io
  kind: Database
  passive: true
  references:
  - {path: spec.cluster, kind: Cluster}
  healthy: "true"

- group: postgresql.cnpg.io
  kind: DatabaseRole
  passive: true
  references:
  - {path: spec.cluster, kind: Cluster}
  healthy: "true"

- group: postgresql.cnpg.io
  kind: Publication
  passive: true
  references:
  - {path: spec.cluster, kind: Cluster}
  healthy: "true"

- group: postgresql.cnpg.io
  kind: Subscription
  passive: true
  references:
  - {path: spec.cluster, kind: Cluster}
  healthy: "true"

configMaps:
- name: cnpg-controller-manager-config

leases: [db9c8771.cnpg.io]

singletons:
- {resource: secrets, name: cnpg-ca-secret}
- {resource: secrets, name: cnpg-webhook-cert}
- {group: admissionregistration.k8s.io, resource: mutatingwebhookconfigurations, name: cnpg-mutating-webhook-configuration}
- {group: admissionregistration.k8s.io, resource: validatingwebhookconfigurations, name: cnpg-validating-webhook-configuration}

webhook:
  portFlag: --webhook-port
  certFile: /run/secrets/cnpg.io/webhook/tls.crt
  keyFile: /run/secrets/cnpg.io/webhook/tls.key
