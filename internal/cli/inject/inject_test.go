package inject

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/sidecar"
)

func defaults() Options {
	return Options{Rules: "queues", Shard: "canary", Image: "shardgate:1", SystemNamespace: "shardgate-system", Port: 6444, AdminPort: 6445}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fixture returns the operator's manifests after replacing each old text with a new one.
func fixture(t *testing.T, oldNew ...string) string {
	t.Helper()
	text := string(must(os.ReadFile("testdata/operator.yaml")))
	for pair := range slices.Chunk(oldNew, 2) {
		if !strings.Contains(text, pair[0]) {
			t.Fatalf("the fixture has no %q", pair[0])
		}
		text = strings.ReplaceAll(text, pair[0], pair[1])
	}
	return text
}

func read(text string) []manifest.Document {
	return must(manifest.Read("input", strings.NewReader(text)))
}

func add(t *testing.T, text string, options Options) string {
	t.Helper()
	result, err := Add(read(text), options)
	if err != nil {
		t.Fatal(err)
	}
	return string(result.Manifests)
}

func objects(text string, kinds ...string) []*unstructured.Unstructured {
	var found []*unstructured.Unstructured
	for _, document := range read(text) {
		for _, object := range document.Objects {
			if len(kinds) == 0 || slices.Contains(kinds, object.GetKind()) {
				found = append(found, object)
			}
		}
	}
	return found
}

func deployment(text string) appsv1.Deployment {
	return must(decodeAll[appsv1.Deployment](objects(text, "Deployment")))[0]
}

func decodeAll[T any](objects []*unstructured.Unstructured) ([]T, error) {
	typed := make([]T, len(objects))
	for i, object := range objects {
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed[i]); err != nil {
			return nil, err
		}
	}
	return typed, nil
}

func userOf(pod corev1.PodSpec, container corev1.Container) *int64 {
	if own := container.SecurityContext; own != nil && own.RunAsUser != nil {
		return own.RunAsUser
	}
	if pod.SecurityContext != nil {
		return pod.SecurityContext.RunAsUser
	}
	return nil
}

const (
	kubeconfig         = "/var/run/shardgate/kubeconfig"
	accountVolume      = "shardgate-service-account"
	accountDirOfClient = "/var/run/secrets/kubernetes.io/serviceaccount"
	hostVariable       = "KUBERNETES_SERVICE_HOST"

	podAnchor     = "      serviceAccountName: operator\n"
	managerAnchor = "        image: operator\n"
	ownToken      = managerAnchor + "        volumeMounts: [{name: token, mountPath: " + accountDirOfClient + "}, {name: b, mountPath: /b}]\n"
)

func TestAddIsIdempotentAndRemoveUndoesIt(t *testing.T) {
	inputs := map[string]string{
		"plain":              fixture(t),
		"StatefulSet":        fixture(t, "kind: Deployment", "kind: StatefulSet"),
		"bare":               fixture(t, "      terminationGracePeriodSeconds: 10\n", "", "      initContainers:\n      - {name: migrate, image: migrate}\n", ""),
		"long grace":         fixture(t, "Seconds: 10", "Seconds: 300"),
		"no grace":           fixture(t, "Seconds: 10", "Seconds: 0"),
		"own user":           fixture(t, managerAnchor, managerAnchor+"        securityContext: {runAsUser: 1000}\n"),
		"own token":          fixture(t, managerAnchor, ownToken, "name: ENABLED", "name: "+hostVariable),
		"token with a slash": fixture(t, managerAnchor, strings.Replace(ownToken, "serviceaccount", "serviceaccount/", 1)),
		"empty mappings": fixture(t, managerAnchor, managerAnchor+"        securityContext: {}\n", podAnchor, podAnchor+"      securityContext: {}\n",
			"kind: Deployment\nmetadata: {", "kind: Deployment\nmetadata: {annotations: {}, labels: {}, "),
		"empty lists": fixture(t, managerAnchor, managerAnchor+"        volumeMounts: []\n",
			podAnchor, podAnchor+"      volumes: []\n      hostAliases: []\n      securityContext: {sysctls: []}\n"),
		"nulls": fixture(t, managerAnchor, managerAnchor+"        securityContext: {runAsUser: null}\n        volumeMounts:\n",
			podAnchor, podAnchor+"      volumes:\n      securityContext:\n", "Seconds: 10", "Seconds: null"),
		"own aliases": fixture(t, podAnchor, podAnchor+"      hostAliases: [{ip: 127.0.0.1, hostnames: [db]}]\n"+
			"      securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: '0'}]}\n"),
	}
	for name, input := range inputs {
		for flags := range 16 {
			options := defaults()
			options.Rename, options.InCluster, options.KeepUser = flags&1 != 0, flags&2 != 0, flags&4 != 0
			options.RestartOperator = flags&8 != 0
			options.AnyPort, options.Workloads = flags&8 != 0, []string{"operator"}
			once := add(t, input, options)
			if diff := cmp.Diff(once, add(t, once, options)); diff != "" {
				t.Errorf("%s, %+v: a second run changed the output:\n%s", name, options, diff)
			}
			removed := must(Remove(read(once), nil))
			if diff := cmp.Diff(objects(input), objects(string(removed.Manifests))); diff != "" {
				t.Errorf("%s, %+v: removing did not restore the input:\n%s", name, options, diff)
			}
			other := defaults()
			other.Shard, other.Image = "third", "shardgate:2"
			if diff := cmp.Diff(add(t, input, other), add(t, once, other)); diff != "" {
				t.Errorf("%s, %+v: an earlier run shows through a later one:\n%s", name, options, diff)
			}
		}
	}
}

func TestOtherDocumentsKeepTheirText(t *testing.T) {
	input := fixture(t)
	others, _, _ := strings.Cut(input, "apiVersion: apps/v1")
	if output := add(t, input, defaults()); !strings.HasPrefix(output, others) {
		t.Errorf("the output does not start with the other documents:\n%s", output)
	}
	if output := string(must(Remove(read(input), nil)).Manifests); output != input {
		t.Errorf("removing from manifests with no proxy changed them:\n%s", output)
	}
}

func TestFilesAsUsersKeepThem(t *testing.T) {
	input := fixture(t)
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": objects(input)}
	want := objects(add(t, input, defaults()))
	for name, variant := range map[string]string{
		"CRLF":            strings.ReplaceAll(input, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + input,
		"empty documents": "---\n" + strings.ReplaceAll(input, "---\n", "---\n\n---\n") + "---\n",
		"comments":        strings.ReplaceAll(input, "---\n", "--- # next\n# alone\n---\n# before\n"),
		"no last newline": strings.TrimSpace(input),
		"YAML List":       string(must(yaml.Marshal(list))),
		"JSON List":       string(must(json.MarshalIndent(list, "", "\t"))),
	} {
		if diff := cmp.Diff(want, objects(add(t, variant, defaults()))); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestSidecarStartsFirstAndOnlyTheOperatorUsesIt(t *testing.T) {
	pod := deployment(add(t, fixture(t), defaults())).Spec.Template.Spec
	if first := pod.InitContainers[0]; first.Name != sidecar.Name || *first.RestartPolicy != corev1.ContainerRestartPolicyAlways || first.StartupProbe == nil {
		t.Errorf("the first init container is not a sidecar that others wait for: %+v", first)
	}
	want := []corev1.EnvVar{{Name: "ENABLED", Value: "yes"}, {Name: "KUBECONFIG", Value: kubeconfig}}
	if diff := cmp.Diff(want, pod.Containers[1].Env); diff != "" {
		t.Error(diff)
	}
	if auth := pod.Containers[0]; len(auth.Env)+len(auth.VolumeMounts) > 0 {
		t.Errorf("another container was changed: %+v", auth)
	}
}

func TestProxyAndOperatorRunAsOneUser(t *testing.T) {
	for name, test := range map[string]struct {
		input    string
		keepUser bool
		want     *int64
		noted    bool
	}{
		"the image's": {input: fixture(t), want: new(sidecar.DefaultUser), noted: true},
		"platform's":  {input: fixture(t), keepUser: true},
		"the Pod's":   {input: fixture(t, podAnchor, podAnchor+"      securityContext: {runAsUser: 7}\n"), want: new(int64(7))},
		"root":        {input: fixture(t, managerAnchor, managerAnchor+"        securityContext: {runAsUser: 0}\n"), want: new(int64(0))},
	} {
		options := defaults()
		options.KeepUser, options.InCluster = test.keepUser, true
		result := must(Add(read(test.input), options))
		pod := deployment(string(result.Manifests)).Spec.Template.Spec
		proxy := pod.InitContainers[0]
		if diff := cmp.Diff([]*int64{test.want, test.want}, []*int64{userOf(pod, proxy), userOf(pod, pod.Containers[1])}); diff != "" {
			t.Errorf("%s: users of the proxy and the operator:\n%s", name, diff)
		}
		if nonRoot := *proxy.SecurityContext.RunAsNonRoot; nonRoot == (name == "root") {
			t.Errorf("%s: runAsNonRoot is %t", name, nonRoot)
		}
		if (len(result.Notes) > 0) != test.noted {
			t.Errorf("%s: notes are %q", name, result.Notes)
		}
	}
}

func TestInClusterLeavesTheRealTokenToTheProxy(t *testing.T) {
	options := defaults()
	options.InCluster = true
	pod := deployment(add(t, fixture(t, managerAnchor, ownToken), options)).Spec.Template.Spec
	for volume, container := range map[string]corev1.Container{"token": pod.InitContainers[0], accountVolume: pod.Containers[1]} {
		mounts := slices.DeleteFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath != accountDirOfClient })
		if len(mounts) != 1 || mounts[0].Name != volume {
			t.Errorf("the service account of container %s is %+v, want volume %s", container.Name, mounts, volume)
		}
	}
}

func TestRenamedCopiesSelectOnlyTheirOwnPods(t *testing.T) {
	copies := []appsv1.Deployment{deployment(fixture(t))}
	for _, shard := range []string{"canary", "third"} {
		options := defaults()
		options.Shard, options.Rename = shard, true
		copies = append(copies, deployment(add(t, fixture(t, "kind: Deployment\nmetadata: {", "kind: Deployment\nmetadata: {uid: u, resourceVersion: '4', "), options)))
	}
	for i, owner := range copies {
		if owner.UID != "" || owner.ResourceVersion != "" {
			t.Errorf("%s has the original's identity", owner.Name)
		}
		selector := must(metav1.LabelSelectorAsSelector(owner.Spec.Selector))
		for j, other := range copies {
			if selects := selector.Matches(labels.Set(other.Spec.Template.Labels)); selects != (i == j) || (owner.Name == other.Name) != (i == j) {
				t.Errorf("%s selects the Pods of %s: %t", owner.Name, other.Name, selects)
			}
		}
	}
}

func TestBadInputNamesTheRemedy(t *testing.T) {
	second := "---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: webhook}\n"
	for _, test := range []struct {
		want, input string
		edit        func(*Options)
	}{
		{want: "no Deployment or StatefulSet", input: ""},
		{want: "(operator, webhook): name the operator's with --workload", input: fixture(t) + second},
		{want: "the input has only operator", input: fixture(t), edit: func(o *Options) { o.Workloads = []string{"typo"} }},
		{want: "auth, main: name the operator's with --container", input: fixture(t, "name: manager", "name: main")},
		{want: "sets KUBECONFIG itself", input: fixture(t, "ENABLED", "KUBECONFIG")},
		{want: "would bypass the proxy", input: fixture(t, "--leader-elect", "--kubeconfig=/etc/k")},
		{want: "uses port 6445", input: fixture(t, "8443", "6445")},
		{want: "already has a container called shardgate", input: fixture(t, "name: migrate", "name: shardgate")},
		{want: "pass --namespace", input: fixture(t, ", namespace: ops", "")},
		{want: "reading its spec", input: fixture(t, "args: [--leader-elect]", "args: text")},
		{want: "annotation is damaged", input: fixture(t, "kind: Deployment\nmetadata: {", "kind: Deployment\nmetadata: {annotations: {"+recordAnnotation+": x}, ")},
		{want: "needs a label in spec.selector.matchLabels", edit: func(o *Options) { o.Rename = true },
			input: fixture(t, "matchLabels: {app: operator, tier: control}", "matchExpressions: [{key: app, operator: Exists}]")},
		{want: "shorter shard name", input: fixture(t), edit: func(o *Options) { o.Rename, o.Shard = true, strings.Repeat("s", 60) }},
	} {
		options := defaults()
		if test.edit != nil {
			test.edit(&options)
		}
		if _, err := Add(read(test.input), options); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got error %v, want one with %q", err, test.want)
		}
	}
}

func TestValidate(t *testing.T) {
	if err := defaults().Validate(); err != nil {
		t.Error(err)
	}
	for flag, edit := range map[string]func(*Options){
		"--rules":      func(o *Options) { o.Rules = "$(TOKEN)" },
		"--shard":      func(o *Options) { o.Shard = "Canary" },
		"--image":      func(o *Options) { o.Image = "a b" },
		"--port":       func(o *Options) { o.Port = 0 },
		"--admin-port": func(o *Options) { o.AdminPort = o.Port },
	} {
		options := defaults()
		edit(&options)
		if err := options.Validate(); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("got error %v, want one about %s", err, flag)
		}
	}
}
