package conformance_test

import (
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func ownedBy(apiVersion, kind string, owner metav1.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID()}}
}

func TestIndirectOwners(t *testing.T) {
	t.Parallel()
	cluster := harness.Shared(t)
	listed, unlisted := cluster.NewKind(t, "Listed"), cluster.NewKind(t, "Unlisted")
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Owners = []rules.GroupKind{listed.Root().GroupKind} })
	mine, theirs := f.pair(t)

	selector := map[string]string{"app": "a"}
	set := &appsv1.ReplicaSet{ObjectMeta: f.meta("set", ""), Spec: appsv1.ReplicaSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector}, Spec: f.pod("", "").Spec},
	}}
	through, ending := listed.New(f.namespace, "through"), unlisted.New(f.namespace, "ending")
	set.OwnerReferences = harness.OwnedBy(theirs)
	through.SetOwnerReferences(harness.OwnedBy(theirs))
	ending.SetOwnerReferences(harness.OwnedBy(theirs))
	f.Create(t, set, through, ending)
	pod := f.pod("pod", "")
	pod.OwnerReferences = ownedBy("apps/v1", "ReplicaSet", set)
	f.Create(t, pod)
	deep, viaListed, viaUnlisted := f.configMap("deep", ""), f.configMap("via-listed", ""), f.configMap("via-unlisted", "")
	deep.OwnerReferences, viaListed.OwnerReferences, viaUnlisted.OwnerReferences = ownedBy("v1", "Pod", pod), harness.OwnedBy(through), harness.OwnedBy(ending)
	f.Create(t, deep, viaListed, viaUnlisted)

	checkEqual(t, f.stable.read(t, get(f.configMaps())).names(), "via-unlisted")
	checkEqual(t, f.canary.read(t, get(f.configMaps())).names(), "deep", "via-listed", "via-unlisted")
	f.checkRefused(t, f.stable, deep, http.StatusNotFound, http.StatusNotFound)
	sibling := f.configMap("sibling", "")
	sibling.OwnerReferences = deep.OwnerReferences
	f.stable.refuses(t, post(f.configMaps(), encode(sibling)), http.StatusConflict)

	scale := "/apis/apps/v1/namespaces/" + f.namespace + "/replicasets/set/scale"
	f.stable.refuses(t, get(scale), http.StatusNotFound)
	f.stable.refuses(t, patch(scale, mergePatch, `{"spec":{"replicas":0}}`), http.StatusNotFound)
	f.canary.expect(t, patch(scale, mergePatch, `{"spec":{"replicas":2}}`), http.StatusOK)
	f.canary.expect(t, put(scale, string(f.canary.read(t, get(scale)).json)), http.StatusOK)

	children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, children.initial(t), "via-unlisted")

	t.Run("follow an owner that is relinked", func(t *testing.T) {
		f.Patch(t, set, `{"metadata":{"ownerReferences":`+encode(harness.OwnedBy(mine))+`}}`)
		children.expect(t, "ADDED deep")
		harness.Eventually(t, "the other shard has lost it", func() error { return f.canary.answers(t.Context(), get(f.configMaps("deep")), http.StatusNotFound) })
		f.checkRefused(t, f.canary, deep, http.StatusNotFound, http.StatusNotFound)
	})
	t.Run("follow a move", func(t *testing.T) {
		f.move(t, theirs, harness.Stable)
		children.expect(t, "ADDED via-listed")
		f.stable.meetGuard(t, f.configMaps(viaListed.Name))
		f.checkWritable(t, f.stable, viaListed)
	})
	f.stable.checkNoRelist(t)
}

func TestClusterScopedRoots(t *testing.T) {
	t.Parallel()
	kind := harness.Kind{Group: harness.UniqueGroup(), Kind: "Region", ClusterScoped: true}
	harness.Shared(t).InstallCRD(t, kind.CRD())
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Roots = append(spec.Roots, kind.Root()) })
	mine, theirs := kind.New("", "mine"), kind.New("", "theirs")
	f.Create(t, mine, theirs)
	f.stable.waitOpen(t, mine)
	f.canary.waitOpen(t, theirs)
	owned, labelled := f.configMap("owned", ""), f.configMap("labelled", "")
	owned.OwnerReferences, labelled.Labels[kind.ChildLabel()] = harness.OwnedBy(theirs), "theirs"
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.namespace, OwnerReferences: harness.OwnedBy(theirs)}}
	f.Create(t, owned, labelled, role)

	regions, rolePath := "/apis/"+kind.Group+"/v1/regions", "/apis/rbac.authorization.k8s.io/v1/clusterroles/"+role.Name
	roots, children := f.stable.watch(t, watchOf(regions).where(watchList)), f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, roots.initial(t), "mine")
	checkEqual(t, children.initial(t))
	f.stable.refuses(t, remove(regions+"/theirs"), http.StatusNotFound)
	f.stable.refuses(t, remove(rolePath), http.StatusNotFound)
	f.checkRefused(t, f.stable, labelled, http.StatusNotFound, http.StatusNotFound)

	f.move(t, theirs, harness.Stable)
	roots.expect(t, "ADDED theirs")
	children.expectAnyOrder(t, "ADDED labelled", "ADDED owned")
	f.stable.meetGuard(t, f.configMaps(owned.Name))
	f.checkWritable(t, f.stable, owned)
	f.stable.removeGuarded(t, rolePath)
}

func TestRootsServedInSeveralVersions(t *testing.T) {
	t.Parallel()
	kind := harness.Kind{Group: harness.UniqueGroup(), Kind: "Gadget"}
	crd := kind.CRD()
	older := *crd.Spec.Versions[0].DeepCopy()
	older.Name, older.Storage = "v1beta1", false
	crd.Spec.Versions = append(crd.Spec.Versions, older)
	harness.Shared(t).InstallCRD(t, crd)
	f := newFleet(t, func(spec *rules.ShardRulesSpec) { spec.Roots = append(spec.Roots, kind.Root()) })
	mine, theirs := kind.New(f.namespace, "mine"), kind.New(f.namespace, "theirs")
	f.Create(t, mine, theirs)
	f.stable.waitOpen(t, mine)
	f.canary.waitOpen(t, theirs)

	streams := map[string]*stream{}
	for _, version := range []string{"v1", "v1beta1"} {
		path := strings.Join([]string{"/apis", kind.Group, version, "namespaces", f.namespace, "gadgets"}, "/")
		streams[version] = f.stable.watch(t, watchOf(path).where(watchList))
		checkEqual(t, streams[version].initial(t), "mine")
		checkEqual(t, f.stable.read(t, get(path)).names(), "mine")
		f.stable.expect(t, patch(path+"/mine", mergePatch, "{}"), http.StatusOK)
		f.stable.refuses(t, patch(path+"/theirs", mergePatch, "{}"), http.StatusNotFound)

		child, owner := f.configMap(version, ""), theirs.DeepCopy()
		owner.SetAPIVersion(kind.Group + "/" + version)
		child.OwnerReferences = harness.OwnedBy(owner)
		f.stable.refuses(t, post(f.configMaps(), encode(child)), http.StatusConflict)
	}

	f.move(t, theirs, harness.Stable)
	for version, s := range streams {
		checkEqual(t, []string{s.expect(t, "ADDED theirs")[0].APIVersion}, kind.Group+"/"+version)
	}
}

func TestAnOwnerThatTheProxyMayOnlyGet(t *testing.T) {
	t.Parallel()
	owners := harness.Shared(t).NewKind(t, "Holder")
	f := planFleet(t, sharedCluster(t), func(spec *rules.ShardRulesSpec) { spec.Owners = []rules.GroupKind{owners.Root().GroupKind} })
	allButOwners := doAnything
	allButOwners.APIGroups = []string{"", "coordination.k8s.io", rules.GroupVersion.Group, f.kind.Group}
	getOwners := rbacv1.PolicyRule{APIGroups: []string{owners.Group}, Resources: []string{"*"}, Verbs: []string{"get"}}
	f.start(t, "--kubeconfig="+harness.Kubeconfig(t, f.ServiceAccount(t, f.namespace, "proxy", allButOwners, getOwners), ""))
	mine, theirs := f.pair(t)
	owner, child := owners.New(f.namespace, "owner"), f.configMap("child", "")
	owner.SetOwnerReferences(harness.OwnedBy(theirs))
	f.Create(t, owner)
	child.OwnerReferences = harness.OwnedBy(owner)
	f.Create(t, child)
	children := f.stable.watch(t, watchOf(f.configMaps()).where(watchList))
	checkEqual(t, children.initial(t))

	f.Patch(t, owner, `{"metadata":{"ownerReferences":`+encode(harness.OwnedBy(mine))+`}}`)
	children.expect(t, "ADDED child")
	f.Patch(t, owner, `{"metadata":{"ownerReferences":`+encode(harness.OwnedBy(theirs))+`}}`)
	children.expect(t, "DELETED child")
	checkMentions(t, f.stable.Log(), "cannot watch a kind of owner")
}
