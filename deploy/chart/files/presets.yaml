# The resources of each preset's roots and owners.
eck:
- agents.agent.k8s.elastic.co
- apmservers.apm.k8s.elastic.co
- beats.beat.k8s.elastic.co
- elasticmapsservers.maps.k8s.elastic.co
- elasticsearchautoscalers.autoscaling.k8s.elastic.co
- elasticsearches.elasticsearch.k8s.elastic.co
- enterprisesearches.enterprisesearch.k8s.elastic.co
- kibanas.kibana.k8s.elastic.co
- logstashes.logstash.k8s.elastic.co
- packageregistries.packageregistry.k8s.elastic.co
cass-operator:
- cassandradatacenters.cassandra.datastax.com
- cassandratasks.control.k8ssandra.io
- scheduledtasks.control.k8ssandra.io
k8ssandra:
- cassandradatacenters.cassandra.datastax.com
- cassandratasks.control.k8ssandra.io
- k8ssandraclusters.k8ssandra.io
- k8ssandratasks.control.k8ssandra.io
- medusabackupjobs.medusa.k8ssandra.io
- medusabackupschedules.medusa.k8ssandra.io
- medusarestorejobs.medusa.k8ssandra.io
- medusatasks.medusa.k8ssandra.io
- reapers.reaper.k8ssandra.io
- replicatedsecrets.replication.k8ssandra.io
- scheduledtasks.control.k8ssandra.io
- stargates.stargate.k8ssandra.io
extendeddaemonset:
- extendeddaemonsetreplicasets.datadoghq.com
- extendeddaemonsets.datadoghq.com
- extendeddaemonsetsettings.datadoghq.com
cert-manager:
- certificaterequests.cert-manager.io
- certificates.cert-manager.io
- challenges.acme.cert-manager.io
- orders.acme.cert-manager.io
cloudnative-pg:
- backups.postgresql.cnpg.io
- clusters.postgresql.cnpg.io
- databaseroles.postgresql.cnpg.io
- databases.postgresql.cnpg.io
- poolers.postgresql.cnpg.io
- publications.postgresql.cnpg.io
- scheduledbackups.postgresql.cnpg.io
- subscriptions.postgresql.cnpg.io
prometheus-operator:
- alertmanagers.monitoring.coreos.com
- prometheusagents.monitoring.coreos.com
- prometheuses.monitoring.coreos.com
- thanosrulers.monitoring.coreos.com
rabbitmq:
- rabbitmqclusters.rabbitmq.com
zalando-postgres:
- postgresqls.acid.zalan.do
