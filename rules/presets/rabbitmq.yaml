# The RabbitMQ Cluster Operator, without the Messaging Topology Operator. Checked against the source of v2.22.3.
#
# All links are ownerReferences, those of volume claims too. Its labels are general ones, which users' Secrets carry as well.
roots:
- group: rabbitmq.com
  kind: RabbitmqCluster
  healthy: >-
    self.status.observedGeneration == self.metadata.generation &&
    ['AllReplicasReady', 'ReconcileSuccess'].all(wanted, self.status.conditions.exists(c, c.type == wanted && c.status == 'True'))

leases: [rabbitmq-cluster-operator-leader-election]
