package units_test

import (
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func (f *fleet) install(group, name string) harness.Kind {
	f.t.Helper()
	kind := harness.Kind{Group: group, Kind: name}
	f.InstallCRD(f.t, kind.CRD())
	return kind
}

func withPreset(name string) *rules.ShardRules {
	shardRules := harness.NewRules()
	shardRules.Spec.Preset, shardRules.Spec.Settle = []string{name}, nil
	return shardRules
}

func TestAKibanaStaysWithItsElasticsearch(t *testing.T) {
	f := newFleet(t)
	elasticsearches, kibanas := f.install("elasticsearch.k8s.elastic.co", "Elasticsearch"), f.install("kibana.k8s.elastic.co", "Kibana")
	f.start(withPreset("eck"))

	// Its Elasticsearch does not exist yet, so it leads itself.
	kibana := f.create(kibanas.New(f.late, "ui"), "spec: {elasticsearchRef: {name: logs, namespace: $early}}")
	token := f.secret(f.late, "token", "elasticsearch.k8s.elastic.co/cluster-name: logs, elasticsearch.k8s.elastic.co/cluster-namespace: $early", kibana)
	licence := f.secret(f.late, "licence", "")
	f.has(stable, kibana, token)

	moveBegan := time.Now()
	logs := f.create(elasticsearches.New(f.early, "logs"), "spec: {version: 9.1.0}")
	password := f.secret(f.early, "password", "eck.k8s.elastic.co/owner-kind: Elasticsearch, eck.k8s.elastic.co/owner-name: logs")
	unit := []*unstructured.Unstructured{logs, password, kibana, token}
	f.has(canary, unit...)
	// ECK has been seen to overwrite a Kibana's CA 4 s after it found the Kibana without it.
	if waited := time.Since(moveBegan); waited < 4500*time.Millisecond {
		t.Errorf("the Kibana's Secrets could be written %v after the move began, while a reconcile may still be making a key", waited)
	}
	f.expect(writable, writable, licence)
	if got := f.assigned(kibana, canary); got.Unit.Lead.Name != "logs" || got.Unit.Size != 2 || !slices.Equal(got.Previous, []string{stable}) {
		t.Errorf("the Kibana's assignment is %+v", got)
	}

	// A kind that is installed later, and whose first root joins the unit where it is.
	logstash := f.create(f.install("logstash.k8s.elastic.co", "Logstash").New(f.late, "pipe"), "spec: {elasticsearchRefs: [{name: logs, namespace: $early}]}")
	unit = append(unit, logstash)
	f.has(canary, unit...)
	if got := f.assigned(logstash, canary); got.Grant != 1 {
		t.Errorf("the Logstash came by a handover: %+v", got)
	}

	f.Route(t, f.name)
	f.has(stable, unit...)
	f.Route(t, f.name, harness.NamespacesTo(canary, f.early))
	f.has(canary, unit...)

	// A changed reference takes the Kibana out of one unit and into another.
	metrics := f.create(elasticsearches.New(f.late, "metrics"), "")
	f.has(stable, metrics)
	f.Patch(t, kibana, `{"spec":{"elasticsearchRef":{"name":"metrics","namespace":null}}}`)
	f.has(stable, kibana, metrics)
	f.has(canary, logs, logstash, password)
	if got := f.assigned(metrics, stable); got.Grant != 1 || got.Unit.Size != 2 {
		t.Errorf("the root that was joined: %+v", got)
	}
}

func TestChainedOperatorsMoveTogether(t *testing.T) {
	f := newFleet(t)
	clusters, datacenters := f.install("k8ssandra.io", "K8ssandraCluster"), f.install("cassandra.datastax.com", "CassandraDatacenter")
	tasks := f.install("control.k8ssandra.io", "CassandraTask")
	f.start(withPreset("k8ssandra"))
	f.addProxies() // The first of each shard is k8ssandra-operator's, the second cass-operator's.

	cluster := f.create(clusters.New(f.early, "demo"), "")
	f.has(canary, cluster)
	// The one operator creates the other's root, linked by label alone and in another namespace.
	first := datacenters.New(f.late, "dc1")
	first.SetLabels(map[string]string{"k8ssandra.io/cluster-name": "demo", "k8ssandra.io/cluster-namespace": f.early})
	first.Object["spec"] = map[string]any{"clusterName": "ring"}
	f.proxies[canary][0].Create(t, first)
	f.has(canary, first)

	second := f.create(datacenters.New(f.late, "dc2"), "spec: {clusterName: ring}")
	task := f.create(tasks.New(f.late, "repair"), "spec: {datacenter: {name: dc2}}")
	superuser := f.secret(f.late, "superuser", "cassandra.datastax.com/datacenter: dc1")
	stranger := f.create(datacenters.New(f.late, "dc3"), "spec: {clusterName: other}")
	unit := []*unstructured.Unstructured{cluster, first, second, task, superuser}
	f.has(canary, unit...)
	f.has(stable, stranger)

	cassOperator := f.proxies[canary][1]
	cassOperator.Pause()
	f.EditRules(t, f.name, func(spec *rules.ShardRulesSpec) { spec.Rules = nil })
	f.waitNotReady("handing over 1 unit")
	harness.Consistently(t, moment, "the unit waits for both operators", func() error {
		waiting := fleet{t: t, proxies: map[string][]*harness.Proxy{stable: f.proxies[stable]}}
		return waiting.check(only(held), unit)
	})
	cassOperator.Resume()
	f.has(stable, unit...)
	f.WaitRules(t, f.name, "counts two units and two proxies", func(status rules.ShardRulesStatus) bool {
		return slices.ContainsFunc(status.Shards, func(s rules.ShardStatus) bool { return s.Name == stable && s.Units == 2 && s.LiveProxies == 2 })
	})
}
