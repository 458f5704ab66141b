// Package install puts Shardgate in a cluster without Helm: the system namespace, the CRDs and the controller.
package install

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/deploy"
	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/rules"
)

const servedWithin = time.Minute

// Objects returns the system namespace, then the CRDs.
func Objects(systemNamespace string) ([]*unstructured.Unstructured, error) {
	namespace := &unstructured.Unstructured{}
	namespace.SetAPIVersion("v1")
	namespace.SetKind("Namespace")
	namespace.SetName(systemNamespace)
	objects := []*unstructured.Unstructured{namespace}

	names, err := fs.Glob(deploy.CRDs, "crds/*.yaml")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		text, err := deploy.CRDs.ReadFile(name)
		if err != nil {
			return nil, err
		}
		crds, err := parse(name, text)
		if err != nil {
			return nil, err
		}
		objects = append(objects, crds...)
	}
	return objects, nil
}

func parse(name string, text []byte) (objects []*unstructured.Unstructured, err error) {
	documents, err := manifest.Read(name, bytes.NewReader(text))
	for _, document := range documents {
		objects = append(objects, document.Objects...)
	}
	return objects, err
}

// Apply applies the objects in order, and waits until the API server serves the CRDs among them.
func Apply(ctx context.Context, config *rest.Config, objects []*unstructured.Unstructured) error {
	cluster, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	awaited := map[string]bool{}
	for _, object := range objects {
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		if _, err := cluster.Resource(resource).Namespace(object.GetNamespace()).Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "shardgate", Force: true}); err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), err)
		}
		if plural, isCRD := strings.CutSuffix(object.GetName(), "."+rules.GroupVersion.Group); isCRD {
			awaited[plural] = true
		}
	}
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, servedWithin, true, func(context.Context) (bool, error) {
		// Clients find kinds through this listing. It is returned in part when other API groups fail.
		_, lists, _ := server.ServerGroupsAndResources()
		for _, list := range lists {
			for _, resource := range list.APIResources {
				if list.GroupVersion == rules.GroupVersion.String() {
					delete(awaited, resource.Name)
				}
			}
		}
		return len(awaited) == 0, nil
	})
	if err != nil {
		return fmt.Errorf("the CRDs are applied but not served (%w): see their conditions with `kubectl describe crd`", err)
	}
	return nil
}
