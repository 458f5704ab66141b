package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
)

// The resources that operators watch, and the one that proxies follow.
const (
	databases   = "databases"
	dashboards  = "dashboards"
	configMaps  = "configmaps"
	secrets     = "secrets"
	assignments = "shardassignments"
)

var watched = []string{databases, dashboards, configMaps, secrets}

const (
	// rootAnnotation tells the record whose an object is, so that the checks share no logic with the proxy.
	rootAnnotation  = "chaos.example.com/root"
	stampAnnotation = "chaos.example.com/write"
	laneLabel       = "chaos.example.com/lane"
	passwordSuffix  = "-password"
)

// unit is a Database with a labelled ConfigMap, an owned Secret, and a ConfigMap that operators create and delete.
type unit struct {
	namespace, name string
	// lane is the label that rules select. With none, the unit is the default shard's.
	lane string
	// paired adds a second root, a Dashboard that refers to the Database and has the Secret.
	paired bool
	// spokes adds that many more Dashboards to a paired unit. The last has the Secret.
	spokes int
	// indirect puts a Service between the Secret and its root.
	indirect bool
}

func (u *unit) lead() key    { return key{databases, u.namespace, u.name} }
func (u *unit) config() key  { return key{configMaps, u.namespace, u.name + "-config"} }
func (u *unit) scratch() key { return key{configMaps, u.namespace, u.name + "-scratch"} }
func (u *unit) secret() key  { return key{secrets, u.namespace, u.name + "-secret"} }

// password is the Secret that the sample operator makes if it is missing, and deletes if the lead is.
func (u *unit) password() key { return key{secrets, u.namespace, u.name + passwordSuffix} }

func (u *unit) roots() []key {
	roots := []key{u.lead()}
	if u.paired {
		roots = append(roots, key{dashboards, u.namespace, u.name})
	}
	for i := range u.spokes {
		roots = append(roots, spokeOf(u.lead(), i))
	}
	return roots
}

func (k key) isPassword() bool {
	return k.resource == secrets && strings.HasSuffix(k.name, passwordSuffix)
}

// written lists the objects that operators patch.
func (u *unit) written() []key { return append(u.roots(), u.config(), u.secret()) }

func (u *unit) covers(k key) bool {
	name, _, _ := strings.Cut(k.name, "-")
	return k.namespace == u.namespace && name == u.name
}

// addUnit creates a unit, its roots first.
func (w *world) addUnit(t *testing.T, u *unit) *unit {
	t.Helper()
	roots := u.roots()
	var owner *unstructured.Unstructured
	for _, root := range roots {
		owner = w.createRoot(t, u, root)
	}
	owners := harness.OwnedBy(owner)
	if u.indirect {
		service := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: u.name, OwnerReferences: owners},
			Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
		}
		w.cluster.Create(t, service)
		owners = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}}
	}
	secret := w.object(u.secret(), roots[len(roots)-1])
	secret.SetOwnerReferences(owners)
	w.cluster.Create(t, secret, w.labelled(u.config(), u.lead()))

	w.mu.Lock()
	defer w.mu.Unlock()
	w.units = append(w.units, u)
	return u
}

// addPassword gives a unit the password that the sample operator would otherwise make.
func (w *world) addPassword(t *testing.T, u *unit) {
	t.Helper()
	password := w.labelled(u.password(), u.lead())
	password.Object["stringData"] = map[string]any{"password": "irreplaceable"}
	w.cluster.Create(t, password)
}

func (w *world) allUnits() []*unit {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.units)
}

func (w *world) createRoot(t *testing.T, u *unit, k key) *unstructured.Unstructured {
	t.Helper()
	root := w.object(k, k)
	if k == u.lead() {
		root.SetLabels(map[string]string{laneLabel: u.lane})
	} else {
		root.Object["spec"] = map[string]any{"database": u.name}
	}
	w.cluster.Create(t, root)
	return root
}

// object returns an object that the record counts to a root, if that is not zero.
func (w *world) object(k, root key) *unstructured.Unstructured {
	object := w.kinds[k.resource].New(k.namespace, k.name)
	if root != (key{}) {
		annotate(object, rootAnnotation, root.resource+"/"+root.name)
	}
	return object
}

// labelled returns a child that a label links to a Database.
func (w *world) labelled(k, database key) *unstructured.Unstructured {
	child := w.object(k, database)
	child.SetLabels(map[string]string{w.kinds[databases].ChildLabel(): database.name})
	return child
}

// relink gives a labelled child to another Database.
func (w *world) relink(t *testing.T, child, database key) {
	t.Helper()
	w.cluster.Patch(t, w.object(child, key{}), fmt.Sprintf(`{"metadata":{"labels":{%q:%q},"annotations":{%q:"%s/%s"}}}`,
		w.kinds[databases].ChildLabel(), database.name, rootAnnotation, database.resource, database.name))
}

func annotate(object *unstructured.Unstructured, name, value string) {
	_ = unstructured.SetNestedField(object.Object, value, "metadata", "annotations", name) // It fails only on metadata that is no map.
}
