package verify

import (
	"crypto/sha256"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"shardgate.dev/shardgate/rules"
)

var (
	podKind    = rules.GroupKind{Kind: "Pod"}
	secretKind = rules.GroupKind{Kind: "Secret"}
	claimKind  = rules.GroupKind{Kind: "PersistentVolumeClaim"}
)

// objectName identifies an object of the scratch namespace.
type objectName struct {
	rules.GroupKind
	name string
}

func nameOf(object *unstructured.Unstructured) objectName {
	return objectName{rules.GroupKind(object.GroupVersionKind().GroupKind()), object.GetName()}
}

func (n objectName) String() string { return n.Kind + "/" + n.name }

// object is what is kept of one version of an object.
type object struct {
	objectName
	uid        types.UID
	version    string
	owners     []metav1.OwnerReference
	deleting   bool
	finalizers []string
	// data has a digest of each value of a Secret, so that no value is kept.
	data map[string][sha256.Size]byte
	// isRoot and healthy follow the rules that are being verified.
	isRoot, healthy bool
}

// objects are those of the scratch namespace at one moment.
type objects map[objectName]object

func reduce(whole *unstructured.Unstructured, policy *rules.Policy) object {
	o := object{
		objectName: nameOf(whole), uid: whole.GetUID(), version: whole.GetResourceVersion(), owners: whole.GetOwnerReferences(),
		deleting: whole.GetDeletionTimestamp() != nil, finalizers: whole.GetFinalizers(),
	}
	if o.isRoot = policy.IsRoot(o.GroupKind); o.isRoot {
		o.healthy = policy.Traits(o.GroupKind, whole).Healthy
	}
	if o.GroupKind == secretKind {
		values, _, _ := unstructured.NestedStringMap(whole.Object, "data")
		o.data = map[string][sha256.Size]byte{}
		for key, value := range values {
			o.data[key] = sha256.Sum256([]byte(value))
		}
	}
	return o
}

// bookkeeping are the kinds that come, change and go in a healthy cluster, whatever an operator does.
var bookkeeping = []rules.GroupKind{
	{Kind: "Event"},
	{Group: "events.k8s.io", Kind: "Event"},
	{Group: "coordination.k8s.io", Kind: "Lease"},
	{Group: "discovery.k8s.io", Kind: "EndpointSlice"},
	{Group: "apps", Kind: "ControllerRevision"},
	{Group: "apps", Kind: "ReplicaSet"},
}

// givenToEveryNamespace are the objects that Kubernetes puts in a new namespace.
var givenToEveryNamespace = []objectName{
	{rules.GroupKind{Kind: "ServiceAccount"}, "default"},
	{rules.GroupKind{Kind: "ConfigMap"}, "kube-root-ca.crt"},
}

func isBookkeeping(kind rules.GroupKind) bool { return slices.Contains(bookkeeping, kind) }
