package install

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

var (
	//go:embed controller.yaml
	controllerManifests string
	//go:embed events.yaml
	eventManifests string
)

// Controller returns the objects that run the controller and its Pod webhook from an image.
func Controller(systemNamespace, image string) ([]*unstructured.Unstructured, error) {
	manifests := controllerManifests
	if systemNamespace != metav1.NamespaceDefault { // Otherwise the controller's own Role covers its Events.
		manifests = eventManifests + "---\n" + manifests
	}
	// Each placeholder stands inside double quotes, so an escaped value stays text.
	escape := func(value string) string {
		quoted := strconv.Quote(value)
		return quoted[1 : len(quoted)-1]
	}
	filled := strings.NewReplacer("$NAMESPACE", escape(systemNamespace), "$IMAGE", escape(image)).Replace(manifests)
	return parse("the controller's manifests", []byte(filled))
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
