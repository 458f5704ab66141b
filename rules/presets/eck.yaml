# Elastic Cloud on Kubernetes. Checked against the source of v3.4.1 and v3.5.0.
#
# Many Secrets have no ownerReference, only labels, and ECK deletes those whose root it cannot see.
# StackConfigPolicy and AutoOpsAgentPolicy select from the whole fleet, so they are shared.
roots:
- group: elasticsearch.k8s.elastic.co
  kind: Elasticsearch
  childLabels:
  - name: elasticsearch.k8s.elastic.co/cluster-name
    namespace: elasticsearch.k8s.elastic.co/cluster-namespace
  # What an AutoOpsAgentPolicy creates for one cluster, in the policy's namespace.
  - name: elasticsearch.k8s.elastic.co/name
    namespace: elasticsearch.k8s.elastic.co/namespace
  # A copy of this cluster's CA, kept beside a remote cluster.
  - name: elasticsearch.k8s.elastic.co/remote-cluster-name
    namespace: elasticsearch.k8s.elastic.co/remote-cluster-namespace
  - name: esassociation.k8s.elastic.co/name
    namespace: esassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: Elasticsearch}
  references:
  - {path: spec.remoteClusters.elasticsearchRef, kind: Elasticsearch}
  - {path: spec.monitoring.metrics.elasticsearchRefs, kind: Elasticsearch}
  - {path: spec.monitoring.logs.elasticsearchRefs, kind: Elasticsearch}
  healthy: >-
    self.status.health == 'green' && self.status.phase == 'Ready' &&
    self.status.observedGeneration == self.metadata.generation
  # ApplyingChanges is left out: it covers the rolling restart that an abort must be able to interrupt.
  busy: self.?status.?phase.orValue('') == 'MigratingData'

- group: kibana.k8s.elastic.co
  kind: Kibana
  childLabels:
  - name: kibana.k8s.elastic.co/name
    namespace: kibana.k8s.elastic.co/namespace
  - name: kibanaassociation.k8s.elastic.co/name
    namespace: kibanaassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: Kibana}
  references:
  - {path: spec.elasticsearchRef, kind: Elasticsearch}
  - {path: spec.enterpriseSearchRef, kind: EnterpriseSearch}
  - {path: spec.packageRegistryRef, kind: PackageRegistry}
  - {path: spec.monitoring.metrics.elasticsearchRefs, kind: Elasticsearch}
  - {path: spec.monitoring.logs.elasticsearchRefs, kind: Elasticsearch}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: apm.k8s.elastic.co
  kind: ApmServer
  childLabels:
  - name: apm.k8s.elastic.co/name
  - name: apmassociation.k8s.elastic.co/name
    namespace: apmassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: ApmServer}
  references:
  - {path: spec.elasticsearchRef, kind: Elasticsearch}
  - {path: spec.kibanaRef, kind: Kibana}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: enterprisesearch.k8s.elastic.co
  kind: EnterpriseSearch
  childLabels:
  - name: enterprisesearch.k8s.elastic.co/name
    namespace: enterprisesearch.k8s.elastic.co/namespace
  - name: entassociation.k8s.elastic.co/name
    namespace: entassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: EnterpriseSearch}
  references:
  - {path: spec.elasticsearchRef, kind: Elasticsearch}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: beat.k8s.elastic.co
  kind: Beat
  childLabels:
  - name: beat.k8s.elastic.co/name
  - name: beatassociation.k8s.elastic.co/name
    namespace: beatassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: Beat}
  references:
  - {path: spec.elasticsearchRef, kind: Elasticsearch}
  - {path: spec.kibanaRef, kind: Kibana}
  - {path: spec.monitoring.metrics.elasticsearchRefs, kind: Elasticsearch}
  - {path: spec.monitoring.logs.elasticsearchRefs, kind: Elasticsearch}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: agent.k8s.elastic.co
  kind: Agent
  childLabels:
  - name: agent.k8s.elastic.co/name
    namespace: agent.k8s.elastic.co/namespace
  - name: agentassociation.k8s.elastic.co/name
    namespace: agentassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: Agent}
  references:
  - {path: spec.elasticsearchRefs, kind: Elasticsearch}
  - {path: spec.kibanaRef, kind: Kibana}
  - {path: spec.fleetServerRef, kind: Agent}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: maps.k8s.elastic.co
  kind: ElasticMapsServer
  childLabels:
  - name: maps.k8s.elastic.co/name
  - name: mapsassociation.k8s.elastic.co/name
    namespace: mapsassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: ElasticMapsServer}
  references:
  - {path: spec.elasticsearchRef, kind: Elasticsearch}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: logstash.k8s.elastic.co
  kind: Logstash
  childLabels:
  - name: logstash.k8s.elastic.co/name
    namespace: logstash.k8s.elastic.co/namespace
  - name: logstashassociation.k8s.elastic.co/name
    namespace: logstashassociation.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: Logstash}
  references:
  - {path: spec.elasticsearchRefs, kind: Elasticsearch}
  - {path: spec.monitoring.metrics.elasticsearchRefs, kind: Elasticsearch}
  - {path: spec.monitoring.logs.elasticsearchRefs, kind: Elasticsearch}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: packageregistry.k8s.elastic.co
  kind: PackageRegistry
  childLabels:
  - name: packageregistry.k8s.elastic.co/name
    namespace: packageregistry.k8s.elastic.co/namespace
  - name: eck.k8s.elastic.co/owner-name
    namespace: eck.k8s.elastic.co/owner-namespace
    when: {eck.k8s.elastic.co/owner-kind: PackageRegistry}
  healthy: self.status.health == 'green' && self.status.observedGeneration == self.metadata.generation

- group: autoscaling.k8s.elastic.co
  kind: ElasticsearchAutoscaler
  references:
  - {path: spec.elasticsearchRef, kind: Elasticsearch}
  healthy: >-
    self.status.conditions.exists(c, c.type == 'Healthy' && c.status == 'True') &&
    self.status.observedGeneration == self.metadata.generation

leases: [elastic-operator-leader]

# ECK looks for a CA, makes an RSA key if it finds none, and then overwrites whatever is there by now.
# On a busy CPU, ECK can take seconds to cache the Secrets that it has read.
settle: 5s

singletons:
- {resource: configmaps, name: elastic-licensing}
- {resource: configmaps, name: elastic-operator-uuid}
- {resource: secrets, name: elastic-webhook-server-cert}
- {group: admissionregistration.k8s.io, resource: validatingwebhookconfigurations, name: elastic-webhook.k8s.elastic.co}
# The same two, as the Helm chart names them.
- {resource: secrets, name: elastic-operator-webhook-cert}
- {group: admissionregistration.k8s.io, resource: validatingwebhookconfigurations, name: elastic-operator.elastic-system.k8s.elastic.co}

# The port is in a configuration file, which the flag overrides.
webhook: {portFlag: --webhook-port}
