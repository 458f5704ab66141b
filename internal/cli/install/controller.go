package install

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"text/template"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

//go:embed controller.yaml
var controllerTemplate string

// Controller returns the objects that run the controller and its Pod webhook from an image.
func Controller(systemNamespace, image string) ([]*unstructured.Unstructured, error) {
	parsed, err := template.New("controller").Parse(controllerTemplate)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	err = parsed.Execute(&text, struct {
		Namespace, Image string
		EventNamespaces  []string
	}{
		Namespace: systemNamespace, Image: image,
		// The Events of cluster-scoped objects are kept in the default namespace.
		EventNamespaces: slices.Compact([]string{systemNamespace, metav1.NamespaceDefault}),
	})
	if err != nil {
		return nil, err
	}
	return parse("the controller's manifests", text.Bytes())
}

// CheckNoOtherController refuses to take over a controller that Helm manages, whose values would be lost,
// or one that runs in another namespace, since a cluster can have only one.
func CheckNoOtherController(ctx context.Context, config *rest.Config, systemNamespace string) error {
	cluster, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	binding, err := cluster.RbacV1().ClusterRoleBindings().Get(ctx, rules.ControllerName, metav1.GetOptions{})
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if binding.Labels["app.kubernetes.io/managed-by"] == "Helm" {
		return fmt.Errorf("the controller belongs to Helm release %s: upgrade it with `helm upgrade`", binding.Labels["app.kubernetes.io/instance"])
	}
	for _, subject := range binding.Subjects {
		if subject.Name == rules.ControllerName && subject.Namespace != systemNamespace {
			return fmt.Errorf("the controller already runs in namespace %[1]s: pass --system-namespace %[1]s", subject.Namespace)
		}
	}
	return nil
}
