# Zalando's postgres-operator. Checked against the source of v2.0.1. It has no leader election.
#
# PostgresTeams and the OperatorConfiguration serve the whole fleet, so they are shared.
roots:
- group: acid.zalan.do
  kind: postgresql
  # By default it sets no ownerReferences. These are the defaults of cluster_name_label and cluster_labels.
  childLabels:
  - name: cluster-name
    when: {application: spilo}
  - name: cluster-name
    when: {application: db-connection-pooler}
  - name: cluster-name
    when: {application: spilo-logical-backup}
  healthy: self.status.PostgresClusterStatus == 'Running'
  busy: self.?status.?PostgresClusterStatus.orValue('') in ['Creating', 'Updating']

# It takes a DELETED event as the order to delete the cluster, with its volumes.
# It also takes an ADDED event for a new cluster, so one that arrives is CreateFailed until the next resync_period.
handover: Restart

configMaps:
- name: postgres-operator
