package inside

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

// These are the places where clients look for the API server.
const (
	HostVariable      = "KUBERNETES_SERVICE_HOST"
	PortVariable      = "KUBERNETES_SERVICE_PORT"
	ServiceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"
	Loopback          = "127.0.0.1"
	ServicePort       = 443
)

// ServiceNames are what some clients dial, whatever their environment says.
var ServiceNames = []string{"kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}

// kubeconfigFile is in the same folder as the files of the service account. Its name lets that folder be a home.
const kubeconfigFile = ".kube/config"

// Environment returns the variables that send every kind of client to the sandbox's API, as names and values.
func Environment(dir string, port int) [][2]string {
	return [][2]string{
		{"KUBECONFIG", filepath.Join(dir, kubeconfigFile)}, {HostVariable, Loopback}, {PortVariable, strconv.Itoa(port)},
		{"NO_PROXY", "*"}, {"no_proxy", "*"},
	}
}

// writeCredentials makes its files readable by all, because the operator's container may run as another user.
// The folder keeps others out.
func writeCredentials(dir string, start tunnel.Start, port int) error {
	const name = "preview"
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + net.JoinHostPort(Loopback, strconv.Itoa(port)), CertificateAuthorityData: start.CA}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: start.Token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: start.Namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	write := func(file string, content []byte) error { return os.WriteFile(filepath.Join(dir, file), content, 0o644) }
	return errors.Join(
		os.MkdirAll(filepath.Dir(filepath.Join(dir, kubeconfigFile)), 0o755),
		write(kubeconfigFile, kubeconfig), write("ca.crt", start.CA), write("token", []byte(start.Token)), write("namespace", []byte(start.Namespace)),
	)
}
