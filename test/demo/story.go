package main

import (
	_ "embed"
	"io"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

var (
	//go:embed rules.yaml
	rulesManifest string
	//go:embed rollout.yaml
	rolloutManifest string
)

const (
	rulesName   = "databases"
	rolloutName = "upgrade"
	staging     = "staging"
)

var (
	shards     = []string{harness.Stable, harness.Canary}
	versions   = map[string]string{harness.Stable: "1.0.0", harness.Canary: "2.0.0"}
	namespaces = []string{"payments", "shop", staging}
	kind       = harness.Databases{Kind: harness.Kind{Group: "example.com", Kind: "Database"}}
)

// demo is one run of the demo. Start reading at play.
type demo struct {
	t   harness.T
	out io.Writer

	cluster    *harness.Cluster
	controller *harness.Server
	proxies    map[string]*harness.Proxy
	databases  []*unstructured.Unstructured
	passwords  map[types.NamespacedName]types.UID // The UID of each Database's first password Secret.
}

func (d *demo) play() {
	d.start()
	d.createDatabases()
	d.moveAndReturn()
	d.showMetrics()
	d.preview()
	d.rollOut()
}

func (d *demo) start() {
	d.heading("Starting etcd and kube-apiserver")
	d.cluster = harness.NewCluster(d.t, controlplane.Options{})
	d.cluster.InstallCRD(d.t, kind.CRD())

	d.heading("Building and starting Shardgate")
	d.controller = d.cluster.StartController(d.t)
	d.apply(rulesManifest)
	d.cluster.WaitReady(d.t, rulesName)

	d.heading("Starting two versions of an operator, each with a proxy's kubeconfig")
	d.proxies = map[string]*harness.Proxy{}
	for _, shard := range shards {
		d.proxies[shard] = d.cluster.StartProxy(d.t, rulesName, shard)
		kind.StartOperator(d.t, d.proxies[shard].Kubeconfig, versions[shard])
		d.printf("Version %s leads shard %s, through %s\n", versions[shard], shard, d.proxies[shard].Config.Host)
	}
}

func (d *demo) createDatabases() {
	d.heading("Creating Databases: the default shard gets them all")
	for _, namespace := range namespaces {
		d.cluster.Create(d.t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
		for _, name := range []string{"accounts", "orders"} {
			database := kind.New(namespace, name)
			d.cluster.Create(d.t, database)
			d.databases = append(d.databases, database)
		}
	}
	d.awaitCanary()
	d.passwords = d.passwordUIDs()
	d.showDatabases()
}

func (d *demo) moveAndReturn() {
	d.heading("Moving the namespace staging to the new version")
	d.patchRules(`{"spec":{"rules":[{"name":"try","match":{"namespaces":["staging"]},"shard":"canary"}]}}`)
	d.awaitCanary(staging)
	d.showDatabases()
	d.shardgate(0, "explain", "secret/orders-password", "-n", staging)
	d.shardgate(0, "status", rulesName)

	d.heading("Moving it back")
	d.patchRules(`{"spec":{"rules":null}}`)
	d.awaitCanary()
	d.showDatabases()
}

func (d *demo) preview() {
	const restarts = 3
	d.heading("Previewing the new version against the whole fleet, which changes nothing")
	operator := harness.Build(d.t, "test/operator")
	d.shardgate(restarts, "preview", "--rules", rulesName,
		"--running", strconv.Quote(operator)+" --version="+versions[harness.Stable], "--", operator, "--version="+versions[harness.Canary])
	d.showDatabases()
}

func (d *demo) rollOut() {
	const awaitingPromotion = 3
	d.heading("Rolling out the new version: staging, a manual gate, then the rest with payments last")
	d.apply(rolloutManifest)
	d.shardgate(awaitingPromotion, "rollout", "status", rolloutName, "--wait")
	d.awaitCanary(staging)
	d.showDatabases()
	d.shardgate(0, "rollout", "promote", rolloutName, "--wait")
	d.awaitCanary(namespaces...)
	d.showDatabases()
	d.printf("The fleet is on version %s. No operator restarted, and every password is the one first made.\n", versions[harness.Canary])
}

// awaitCanary waits until the new version has reconciled the Databases of these namespaces, and the old version all others.
func (d *demo) awaitCanary(namespaces ...string) {
	for _, database := range d.databases {
		shard := harness.Stable
		if slices.Contains(namespaces, database.GetNamespace()) {
			shard = harness.Canary
		}
		d.cluster.WaitReconciled(d.t, versions[shard], database)
	}
}

func (d *demo) patchRules(patch string) {
	d.command("kubectl patch shardrules " + rulesName + " --type merge -p '" + patch + "'")
	d.cluster.Patch(d.t, &rules.ShardRules{ObjectMeta: metav1.ObjectMeta{Name: rulesName}}, patch)
	d.cluster.WaitReady(d.t, rulesName)
}

func (d *demo) stayUp() {
	d.heading("Staying up until Ctrl-C. In another terminal:")
	d.printf("export KUBECONFIG=%s\n", d.cluster.Kubeconfig)
	d.printf("%s status\n", harness.Build(d.t, "cmd/shardgate"))
	d.printf("kubectl get shardrules,shardrollouts,shardassignments\n")
	for _, shard := range shards {
		d.printf("kubectl --kubeconfig %s get databases,secrets -A  # what %s sees\n", d.proxies[shard].Kubeconfig, shard)
	}
	d.printf("curl http://%s/metrics\n", d.controller.AdminAddress(d.t))
	<-d.t.Context().Done()
}
