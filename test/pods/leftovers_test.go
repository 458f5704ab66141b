package pods_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"shardgate.dev/shardgate/internal/test/harness"
)

type objectName struct{ resource, namespace, name string }

// inventory holds objects as JSON.
type inventory map[objectName]string

// listEverything lists every kind that the cluster serves, and keeps the objects that mention a word anywhere. It
// leaves out Events, which tell of the past and expire by themselves.
func (c *cluster) listEverything(t *testing.T, word string) inventory {
	t.Helper()
	var served []*metav1.APIResourceList
	eventually(t, "discovery answers", func() (err error) { // It fails for a moment when any test's CRD comes or goes.
		served, err = c.Kube.Discovery().ServerPreferredResources()
		return err
	})
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served))
	harness.Check(t, err)
	found := inventory{}
	for resource := range resources {
		if resource.Resource == "events" {
			continue
		}
		list, err := c.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		harness.Check(t, err)
		for _, object := range list.Items {
			text, err := object.MarshalJSON()
			harness.Check(t, err)
			if strings.Contains(string(text), word) {
				found[objectName{resource.Resource, object.GetNamespace(), object.GetName()}] = string(text)
			}
		}
	}
	return found
}

// comesWithUpgrades says whether an upgrade makes or deletes such an object with no help from Shardgate.
func (n objectName) comesWithUpgrades() bool {
	return slices.Contains([]string{"pods", "replicasets", "controllerrevisions"}, n.resource) ||
		strings.HasPrefix(n.name, "sh.helm.release.") || strings.HasPrefix(n.name, ownerPrefix)
}

// expectNothingLeft waits until the objects that mention a word are the same ones as before, and none names Shardgate
// in any field. It waits because garbage collection and the end of a Pod take time.
func (c *cluster) expectNothingLeft(t *testing.T, word string, before inventory) {
	t.Helper()
	eventually(t, "nothing of Shardgate's is left", func() error {
		after := c.listEverything(t, word)
		var differences []error
		for name, text := range after {
			if at := strings.Index(strings.ToLower(text), "shardgate"); at >= 0 && name.resource != "nodes" { // A node lists its images.
				differences = append(differences, fmt.Errorf("%v contains %q", name, text[max(0, at-60):min(len(text), at+100)]))
			} else if before[name] == "" && !name.comesWithUpgrades() {
				differences = append(differences, fmt.Errorf("%v is new", name))
			}
		}
		for name := range before {
			if after[name] == "" && !name.comesWithUpgrades() {
				differences = append(differences, fmt.Errorf("%v is gone", name))
			}
		}
		return errors.Join(differences...)
	})
}
