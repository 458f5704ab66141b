# The Prometheus Operator. Checked against the source of v0.93.0. It has no leader election.
#
# ServiceMonitors, PodMonitors, Probes, ScrapeConfigs, PrometheusRules and AlertmanagerConfigs are inputs to any
# number of roots, so they are shared. The child labels are for volume claims, which have no owner.
#
# The roots of one kind in a namespace own one Service together, such as prometheus-operated, so they are grouped by kind.
roots:
- group: monitoring.coreos.com
  kind: Prometheus
  childLabels:
  - name: app.kubernetes.io/instance
    when: {app.kubernetes.io/managed-by: prometheus-operator, app.kubernetes.io/name: prometheus}
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))

- group: monitoring.coreos.com
  kind: PrometheusAgent
  childLabels:
  - name: app.kubernetes.io/instance
    when: {app.kubernetes.io/managed-by: prometheus-operator, app.kubernetes.io/name: prometheus-agent}
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))

- group: monitoring.coreos.com
  kind: Alertmanager
  childLabels:
  - name: app.kubernetes.io/instance
    when: {app.kubernetes.io/managed-by: prometheus-operator, app.kubernetes.io/name: alertmanager}
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))

- group: monitoring.coreos.com
  kind: ThanosRuler
  childLabels:
  - name: app.kubernetes.io/instance
    when: {app.kubernetes.io/managed-by: prometheus-operator, app.kubernetes.io/name: thanos-ruler}
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))
