# Datadog's ExtendedDaemonSet controller. Checked against the source at commit b6860a0 (April 2026).
roots:
- group: datadoghq.com
  kind: ExtendedDaemonSet
  childLabels:
  - name: extendeddaemonset.datadoghq.com/name
  # The controller counts an unresponsive node as desired, but never as ready or up to date.
  # Such nodes are excused, unless they outnumber the ready ones.
  healthy: >-
    self.status.state == 'Running' && self.status.ready >= self.status.ignoredUnresponsiveNodes &&
    self.status.ready + self.status.ignoredUnresponsiveNodes >= self.status.desired &&
    self.status.upToDate + self.status.ignoredUnresponsiveNodes >= self.status.desired
  # Its own canary is being judged, and a change of controller would spoil the comparison.
  busy: self.?status.?state.orValue('') == 'Canary'

- group: datadoghq.com
  kind: ExtendedDaemonsetSetting
  references:
  - {path: spec.reference, kind: ExtendedDaemonSet}
  # The controller looks for conflicts among all the settings of a namespace, whatever they refer to.
  groupBy: metadata.namespace
  healthy: self.status.status == 'valid'

owners:
- {group: datadoghq.com, kind: ExtendedDaemonSetReplicaSet}

leases: [extendeddaemonset-lock]
