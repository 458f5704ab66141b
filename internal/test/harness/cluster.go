package harness

import (
	"context"
	"errors"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/rules"
)

// Cluster is a control plane with an administrator's clients.
type Cluster struct {
	*controlplane.ControlPlane
	Clients
	// Binary, if set, is run in place of this checkout's shardgate.
	Binary string

	mu         sync.Mutex // guards installed and controller
	installed  bool
	controller *Server
}

// Clients are uncached clients of one server and user.
type Clients struct {
	// Client knows the built-in kinds, CRDs and Shardgate's kinds.
	Client  client.WithWatch
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
}

// NewCluster starts a cluster for one test.
func NewCluster(t T, options controlplane.Options) *Cluster {
	t.Helper()
	cluster, err := startCluster(t.Context(), options)
	Check(t, err)
	t.Cleanup(func() {
		if err := cluster.stop(); err != nil {
			t.Errorf("%v", err)
		}
	})
	return cluster
}

func startCluster(ctx context.Context, options controlplane.Options) (*Cluster, error) {
	plane, err := controlplane.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	clients, err := newClients(plane.Config)
	if err != nil {
		plane.Stop()
		return nil, err
	}
	return &Cluster{ControlPlane: plane, Clients: clients}, nil
}

// Connect returns the cluster of a control plane that someone else started and will stop, such as the test node's.
func Connect(t T, plane *controlplane.ControlPlane) *Cluster {
	t.Helper()
	return &Cluster{ControlPlane: plane, Clients: NewClients(t, plane.Config)}
}

func (c *Cluster) stop() error {
	defer c.Stop()
	if c.controller == nil {
		return nil
	}
	return c.controller.finish()
}

// NewClients returns the clients for a configuration.
func NewClients(t T, config *rest.Config) Clients {
	t.Helper()
	clients, err := newClients(config)
	Check(t, err)
	return clients
}

func newClients(config *rest.Config) (clients Clients, err error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), rules.AddToScheme(scheme)); err != nil {
		return clients, err
	}
	if clients.Client, err = client.NewWithWatch(config, client.Options{Scheme: scheme}); err != nil {
		return clients, err
	}
	if clients.Kube, err = kubernetes.NewForConfig(config); err != nil {
		return clients, err
	}
	clients.Dynamic, err = dynamic.NewForConfig(config)
	return clients, err
}

// Create creates objects, in order.
func (c Clients) Create(t T, objects ...client.Object) {
	t.Helper()
	for _, object := range objects {
		Check(t, c.Client.Create(t.Context(), object))
	}
}

// Patch applies a JSON merge patch to an object, and updates it from the answer.
func (c Clients) Patch(t T, object client.Object, mergePatch string) {
	t.Helper()
	Check(t, c.Client.Patch(t.Context(), object, client.RawPatch(client.Merge.Type(), []byte(mergePatch))))
}

// Namespace creates a namespace with a unique name that starts with prefix.
func (c *Cluster) Namespace(t T, prefix string) string {
	t.Helper()
	name := UniqueName(prefix)
	c.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	return name
}

// ServiceAccount creates an account with the given cluster-wide permissions, and returns its configuration.
func (c *Cluster) ServiceAccount(t T, namespace, name string, permissions ...rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	role := metav1.ObjectMeta{Name: namespace + "-" + name}
	c.Create(t,
		&rbacv1.ClusterRole{ObjectMeta: role, Rules: permissions},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: role,
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}},
		},
		&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}},
	)
	return controlplane.WithToken(c.Config, c.Token(t, namespace, name))
}

// Token issues a new token for a service account that exists.
func (c *Cluster) Token(t T, namespace, name string) string {
	t.Helper()
	request, err := c.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Check(t, err)
	return request.Status.Token
}
