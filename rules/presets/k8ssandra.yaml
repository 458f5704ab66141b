# k8ssandra-operator together with the cass-operator that it drives: all of the cass-operator preset
# is repeated here. Checked against the source of k8ssandra-operator v1.32.5 and cass-operator v1.32.0.
#
# ClientConfig and MedusaConfiguration serve the whole fleet, and a MedusaBackup may be restored
# into any cluster, so these are shared.
roots:
- group: k8ssandra.io
  kind: K8ssandraCluster
  childLabels:
  - name: k8ssandra.io/cluster-name
    namespace: k8ssandra.io/cluster-namespace
  references:
  # A datacenter that the cluster is about to adopt has no label yet.
  - {path: spec.cassandra.datacenters.metadata, kind: CassandraDatacenter}
  - {path: spec.reaper.reaperRef, kind: Reaper}
  healthy: >-
    self.status.error == 'None' && self.status.observedGeneration == self.metadata.generation &&
    self.status.datacenters.all(name, self.status.datacenters[name].cassandra.cassandraOperatorProgress == 'Ready')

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

- group: reaper.k8ssandra.io
  kind: Reaper
  childLabels:
  - name: k8ssandra.io/reaper
  references:
  - {path: spec.datacenterRef, kind: CassandraDatacenter}
  healthy: self.status.progress == 'Running'

- group: stargate.k8ssandra.io
  kind: Stargate
  childLabels:
  - name: k8ssandra.io/stargate
  references:
  - {path: spec.datacenterRef, kind: CassandraDatacenter}
  healthy: self.status.progress == 'Running'

- group: replication.k8ssandra.io
  kind: ReplicatedSecret
  healthy: "true"

- group: control.k8ssandra.io
  kind: K8ssandraTask
  childLabels:
  - name: k8ssandra.io/task-name
    namespace: k8ssandra.io/task-namespace
  references:
  - {path: spec.cluster, kind: K8ssandraCluster}
  healthy: "true"

- group: medusa.k8ssandra.io
  kind: MedusaBackupJob
  references:
  - {path: spec.cassandraDatacenter, kind: CassandraDatacenter}
  healthy: "true"
  busy: self.?status.?startTime.orValue(null) != null && self.?status.?finishTime.orValue(null) == null

- group: medusa.k8ssandra.io
  kind: MedusaBackupSchedule
  references:
  - {path: spec.backupSpec.cassandraDatacenter, kind: CassandraDatacenter}
  healthy: "true"

- group: medusa.k8ssandra.io
  kind: MedusaRestoreJob
  references:
  - {path: spec.cassandraDatacenter, kind: CassandraDatacenter}
  healthy: "true"
  busy: self.?status.?startTime.orValue(null) != null && self.?status.?finishTime.orValue(null) == null

- group: medusa.k8ssandra.io
  kind: MedusaTask
  references:
  - {path: spec.cassandraDatacenter, kind: CassandraDatacenter}
  healthy: "true"
  busy: self.?status.?startTime.orValue(null) != null && self.?status.?finishTime.orValue(null) == null

# Both operators list the ConfigMap of their images when they start.
configMaps:
- matchLabels: {k8ssandra.io/config: image}

leases: [dcabfccc.k8ssandra.io, b569adb7.cassandra.datastax.com]

# Both webhook servers always listen on 9443, so they are routed only with webhook.routing: Redirect.
