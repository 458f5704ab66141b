package cluster

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestAListThatBreaksOffIsAnError(t *testing.T) {
	for _, list := range []string{
		`{"kind":"PodList","metadata":{"resourceVersion":"7","continue":"next"},"items":[{"spec":{"priority":1}},{"spec":{"priority":2}}]}`,
		`{"items":[{"spec":{"priority":1}},{"spec":{"priority":2}}],"kind":"PodList","metadata":{"continue":"next","resourceVersion":"7"}}`,
	} {
		for length := range len(list) + 1 {
			var meta metav1.ListMeta
			var sum int64
			err := decodeList(json.NewDecoder(strings.NewReader(list[:length])), corev1.SchemeGroupVersion.WithKind("Pod"), &meta, func(pod *unstructured.Unstructured) error {
				if priority, _, _ := unstructured.NestedInt64(pod.Object, "spec", "priority"); pod.GetKind() == "Pod" {
					sum += priority
				}
				return nil
			})
			if whole := length == len(list); (err == nil) != whole || whole && (sum != 3 || meta.Continue != "next") {
				t.Errorf("%s gives %d, %+v and %v", list[:length], sum, meta, err)
			}
		}
	}
}
