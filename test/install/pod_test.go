package install_test

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
)

// containerScript gives a process its own host name, mounts and environment. Its arguments are the
// name, triples of mount option, source and target, "--", the variables, and the command.
const containerScript = `
hostname "$1"; shift
mount -t tmpfs tmpfs /var/run
while [ "$1" != -- ]; do mkdir -p "$3"; mount -o "bind,$1" "$2" "$3"; shift 3; done
shift; cd /
exec env -i GORACE="$GORACE" "$@"`

var unshareFlags = []string{"--map-root-user", "--mount", "--uts", "sh", "-ec", containerScript, "container"}

// needContainers skips where a process cannot have private mounts, as it needs to find its service
// account where client-go looks for it.
func needContainers(t *testing.T) {
	t.Helper()
	if _, err := (command{}).try(t, "unshare", slices.Concat(unshareFlags, []string{"probe", "ro", t.TempDir(), serviceAccountDir, "--", "/bin/true"})...); err != nil {
		testenv.Lacks(t, "it needs Linux with unprivileged user namespaces: "+err.Error())
	}
}

// imagePackages stands in for a registry.
var imagePackages = map[string]string{"shardgate": "cmd/shardgate", "database-operator": "test/operator"}

// pod does a kubelet's work with processes. They share the machine's network, and one user.
type pod struct {
	*corev1.Pod
	programs []*harness.Program // in the order in which they started
	volumes  map[string]string  // directories, by name
}

// admit creates a Pod of a Deployment, which is when the namespace's security profile is enforced.
func admit(t *testing.T, c *harness.Cluster, namespace, name string) *pod {
	t.Helper()
	var deployment appsv1.Deployment
	harness.Check(t, c.Client.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &deployment))
	p := &pod{Pod: &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}}
	p.Namespace, p.GenerateName = namespace, name+"-"
	c.Create(t, p.Pod)
	return p
}

// start runs the containers, each once the one before has passed its startup and readiness probes.
func (p *pod) start(t *testing.T, c *harness.Cluster) *pod {
	t.Helper()
	config := rest.CopyConfig(c.Config)
	harness.Check(t, rest.LoadTLSFiles(config))
	account := t.TempDir()
	writeFile(t, account, "token", c.Token(t, p.Namespace, p.Spec.ServiceAccountName))
	writeFile(t, account, "ca.crt", string(config.CAData))
	writeFile(t, account, "namespace", p.Namespace)
	server, err := url.Parse(config.Host)
	harness.Check(t, err)
	p.volumes = map[string]string{}
	for _, volume := range p.Spec.Volumes {
		p.volumes[volume.Name] = t.TempDir()
	}

	for _, container := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		args := append(slices.Clone(unshareFlags), p.Name)
		if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == serviceAccountDir }) {
			args = append(args, "ro", account, serviceAccountDir)
		}
		for _, mount := range container.VolumeMounts {
			args = append(args, map[bool]string{true: "ro", false: "rw"}[mount.ReadOnly], p.volumes[mount.Name], mount.MountPath)
		}
		args = append(args, "--", "KUBERNETES_SERVICE_HOST="+server.Hostname(), "KUBERNETES_SERVICE_PORT="+server.Port())
		for _, variable := range container.Env {
			args = append(args, variable.Name+"="+variable.Value)
		}
		repository, _, _ := strings.Cut(container.Image, ":")
		args = slices.Concat(args, []string{harness.Build(t, imagePackages[repository])}, container.Args)
		p.programs = append(p.programs, harness.StartProgram(t, p.Name+"-"+container.Name, "unshare", args))

		for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
			if probe != nil {
				harness.Eventually(t, fmt.Sprintf("%s of %s passes %s", container.Name, p.Name, probe.HTTPGet.Path), func() error {
					return get(t, "http://"+address(container, probe.HTTPGet.Port.String())+probe.HTTPGet.Path)
				})
			}
		}
	}
	return p
}

func (p *pod) main() *harness.Program { return p.programs[len(p.programs)-1] }

// stop ends the sidecars last.
func (p *pod) stop(t *testing.T) {
	t.Helper()
	for _, program := range slices.Backward(p.programs) {
		program.Stop(t)
	}
}

// address resolves a container's port, by name or number.
func address(container corev1.Container, port string) string {
	for _, declared := range container.Ports {
		if declared.Name == port {
			port = fmt.Sprint(declared.ContainerPort)
		}
	}
	return net.JoinHostPort("127.0.0.1", port)
}

func get(t *testing.T, url string) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	harness.Check(t, err)
	response, err := (&http.Client{Timeout: harness.Timeout}).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", url, response.Status)
	}
	return nil
}
