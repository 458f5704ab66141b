# The Prometheus Operator. Checked against the source of v0.93.0. It has no leader election.
#
# ServiceMonitors, PodMonitors, Probes, ScrapeConfigs, PrometheusRules and AlertmanagerConfigs are inputs to any
# number of roots, so they are shared. All links are ownerReferences.
#
# The roots of one kind in a namespace own one Service together, such as prometheus-operated, so they are grouped by kind.
roots:
- group: monitoring.coreos.com
  kind: Prometheus
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))

- group: monitoring.coreos.com
  kind: PrometheusAgent
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))

- group: monitoring.coreos.com
  kind: Alertmanager
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))

- group: monitoring.coreos.com
  kind: ThanosRuler
  groupBy: kind
  healthy: >-
    ['Available', 'Reconciled'].all(wanted, self.status.conditions.exists(c,
    c.type == wanted && c.status == 'True' && c.observedGeneration == self.metadata.generation))
