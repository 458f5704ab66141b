package credentials

import (
	"errors"
	"net"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"shardgate.dev/shardgate/proxy/internal/statefile"
)

// WriteKubeconfig writes the kubeconfig that leads to the proxy at address.
func (i *Identity) WriteKubeconfig(path string, address net.Addr, namespace string) error {
	const name = "shardgate"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address.String(), CertificateAuthorityData: i.Certificates}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: i.Token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	})
	if err != nil {
		return err
	}
	return statefile.Write(path, content)
}

// WriteServiceAccount writes the files of a service account mount, for operators that ignore KUBECONFIG.
func (i *Identity) WriteServiceAccount(dir, namespace string) error {
	return errors.Join(
		statefile.Write(filepath.Join(dir, "ca.crt"), i.Certificates),
		statefile.Write(filepath.Join(dir, "namespace"), []byte(namespace)),
		statefile.Write(filepath.Join(dir, "token"), []byte(i.Token)),
	)
}
