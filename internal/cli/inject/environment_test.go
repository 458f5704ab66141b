package inject

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestTheProxyReachesTheAPIServerAsTheOperatorDid(t *testing.T) {
	input := fixture(t, "        env:\n", `        envFrom:
        - configMapRef: {name: corporate}
        - {secretRef: {name: database}, prefix: DB_}
        env:
        - {name: PASSWORD, valueFrom: {secretKeyRef: {name: egress, key: password}}}
        - {name: LOGIN, value: "me:$(PASSWORD)"}
        - {name: HTTPS_PROXY, value: "http://$(LOGIN)@egress.example.com"}
        - {name: KUBERNETES_SERVICE_HOST, value: api.example.com}
        - {name: no_proxy, value: "$(KUBERNETES_SERVICE_HOST),$(ENABLED)"}
`)
	operator := deployment(input).Spec.Template.Spec.Containers[1]
	for _, inCluster := range []bool{false, true} {
		options := defaults()
		options.InCluster = inCluster
		result := must(Add(read(input), options))
		output := string(result.Manifests)
		// ENABLED is defined after its use, so the kubelet does not expand it.
		proxy := deployment(output).Spec.Template.Spec.InitContainers[0]
		if diff := cmp.Diff(operator.Env[:5], proxy.Env) + cmp.Diff(operator.EnvFrom[:1], proxy.EnvFrom); diff != "" {
			t.Errorf("in-cluster %t:\n%s", inCluster, diff)
		}
		if diff := cmp.Diff(objects(input), objects(string(must(Remove(read(output), nil)).Manifests))); diff != "" {
			t.Errorf("in-cluster %t: removing did not restore the input:\n%s", inCluster, diff)
		}
		if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, "127.0.0.1 to NO_PROXY") {
			t.Errorf("the notes are %q", notes)
		}
	}
	exempt := strings.Replace(input, "$(ENABLED)", "127.0.0.1", 1)
	if notes := strings.Join(must(Add(read(exempt), defaults())).Notes, "\n"); strings.Contains(notes, "NO_PROXY") {
		t.Errorf("with 127.0.0.1 exempt, the notes are %q", notes)
	}
}

func TestAKeptTokenIsNoted(t *testing.T) {
	for _, inCluster := range []bool{false, true} {
		options := defaults()
		options.InCluster = inCluster
		if notes := strings.Join(must(Add(read(fixture(t)), options)).Notes, "\n"); strings.Contains(notes, "--in-cluster") == inCluster {
			t.Errorf("in-cluster %t: the notes are %q", inCluster, notes)
		}
	}
}
