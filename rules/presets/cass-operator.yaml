# cass-operator on its own. Checked against the source of v1.32.0.
roots:
- group: cassandra.datastax.com
  kind: CassandraDatacenter
  childLabels:
  - name: cassandra.datastax.com/datacenter
  # Datacenters of one cluster share a seed Service, and a superuser Secret labelled for the first.
  groupBy: spec.clusterName
  healthy: >-
    self.status.cassandraOperatorProgress == 'Ready' &&
    self.status.observedGeneration == self.metadata.generation
  # Nodes are joining or leaving the ring. A rolling update is left out, so that an abort can interrupt it.
  busy: >-
    self.?status.?conditions.orValue([]).exists(c, c.status == 'True' &&
    c.type in ['ScalingUp', 'ScalingDown', 'ReplacingNodes', 'Decommission'])

# Tasks are history once they have run, so they never make a unit unhealthy.
- group: control.k8ssandra.io
  kind: CassandraTask
  references:
  - {path: spec.datacenter, kind: CassandraDatacenter}
  healthy: "true"
  busy: self.?status.?active.orValue(0) > 0

- group: control.k8ssandra.io
  kind: ScheduledTask
  references:
  # The operator looks in the task's own namespace, whatever the reference says.
  - {path: spec.taskDetails.datacenter.name, kind: CassandraDatacenter}
  healthy: "true"

# It lists the ConfigMap of its database images when it starts.
configMaps:
- matchLabels: {k8ssandra.io/config: image}

leases: [b569adb7.cassandra.datastax.com]

# The webhook server always listens on 9443, so it is routed only with webhook.routing: Redirect.
