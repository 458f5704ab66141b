package pods_test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/test/harness"
)

func TestOperatorHoldsNoTokenThatTheAPIServerAccepts(t *testing.T) {
	o := newOperator(t, clusterWithChart(t), "token", shape{})
	helm{o}.deploy(t, v1)
	// This shows that the search finds a token where there is one.
	if files := o.filesWithTokens(t, o.waitReconciling(t, v1)[0]); len(files) == 0 {
		t.Fatal("found no token before the operator was adopted")
	}
	o.adopt(t)
	o.shardgate(t, "upgrade begin")
	helm{o}.deploy(t, v2)

	// The workload's own Pod of the old version may still be there, and may stop at any moment.
	copied := slices.DeleteFunc(o.waitReconciling(t, v1), func(pod corev1.Pod) bool { return pod.Labels[copyLabel] == "" })
	if len(copied) != 1 {
		t.Fatalf("%d Pods of the copy are reconciling, want 1", len(copied))
	}
	for _, pod := range append(o.waitReconciling(t, v2), copied...) {
		if files := o.filesWithTokens(t, pod); len(files) > 0 {
			t.Errorf("the operator in %s could go around its proxy with %q", pod.Name, files)
		}
	}
}

// word matches anything that is long enough to be a token.
var word = regexp.MustCompile(`[\w.-]{20,}`)

// filesWithTokens returns the files of the operator's container, its environment included, in which there is a token
// that the API server accepts.
func (o *operator) filesWithTokens(t *testing.T, pod corev1.Pod) []string {
	t.Helper()
	root, err := sharedNode.ContainerRoot(pod.Status.ContainerStatuses[0].ContainerID)
	harness.Check(t, err)
	container := os.DirFS(root)
	files := []string{"proc/1/environ"}
	harness.Check(t, fs.WalkDir(container, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == "proc" || path == "sys" || path == "dev":
			return fs.SkipDir
		case entry.Type().IsRegular() && path != "operator": // That is the program.
			files = append(files, path)
		}
		return nil
	}))
	return slices.DeleteFunc(files, func(path string) bool {
		content, err := fs.ReadFile(container, path)
		harness.Check(t, err)
		return !slices.ContainsFunc(word.FindAllString(string(content), -1), func(token string) bool {
			review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
			o.Create(t, review)
			return review.Status.Authenticated
		})
	})
}
