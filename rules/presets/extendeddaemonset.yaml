# Datadog's ExtendedDaemonSet controller. Checked against the source at commit b6860a0 (April 2026).
roots:
- group: datadoghq.com
  kind: ExtendedDaemonSet
  childLabels:
  - name: extendeddaemonset.datadoghq.com/name
  healthy: >-
    self.status.state == 'Running' &&
    self.status.ready == self.status.desired && self.status.upToDate == self.status.desired

- group: datadoghq.com
  kind: ExtendedDaemonsetSetting
  references:
  - {path: spec.reference, kind: ExtendedDaemonSet}
  healthy: self.status.status == 'valid'

owners:
- {group: datadoghq.com, kind: ExtendedDaemonSetReplicaSet}

leases: [extendeddaemonset-lock]
