package controlplane

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"os"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const adminUser = "admin"

// writeCredentials fills in Config and Kubeconfig, and returns the API server's flags for them.
func (c *ControlPlane) writeCredentials(host string, users map[string][]string) ([]string, error) {
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{net.ParseIP(ServiceIP)}, []string{"localhost", "kubernetes.default.svc"})
	if err != nil {
		return nil, err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	everyone := map[string][]string{adminUser: {"system:masters"}}
	maps.Copy(everyone, users)
	var tokenFile []byte
	c.tokens = map[string]string{}
	for user, groups := range everyone {
		c.tokens[user] = rand.Text()
		tokenFile = fmt.Appendf(tokenFile, "%s,%s,%s,%q\n", c.tokens[user], user, user, strings.Join(groups, ","))
	}

	flags := []string{"--service-account-issuer=https://kubernetes.default.svc"}
	for flag, content := range map[string][]byte{
		"tls-cert-file":                    servingCert,
		"tls-private-key-file":             servingKey,
		"service-account-key-file":         signingKey,
		"service-account-signing-key-file": signingKey,
		"token-auth-file":                  tokenFile,
	} {
		if err := os.WriteFile(c.file(flag), content, 0o600); err != nil {
			return nil, err
		}
		flags = append(flags, "--"+flag+"="+c.file(flag))
	}
	c.Config = &rest.Config{
		Host:            host,
		BearerToken:     c.tokens[adminUser],
		TLSClientConfig: rest.TLSClientConfig{CAData: servingCert},
		QPS:             -1,
	}
	return flags, WriteKubeconfig(c.Kubeconfig, c.Config, "")
}

// User returns the configuration of one of Options.Users.
func (c *ControlPlane) User(name string) *rest.Config {
	return WithToken(c.Config, c.tokens[name])
}

// WithToken returns a copy of config that sends another bearer token, or none.
func WithToken(config *rest.Config, token string) *rest.Config {
	config = rest.AnonymousClientConfig(config)
	config.BearerToken = token
	return config
}

// WriteKubeconfig saves the server, authority and token of config, with an optional namespace.
func WriteKubeconfig(path string, config *rest.Config, namespace string) error {
	const name = "test"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {
			Server: config.Host, CertificateAuthorityData: config.CAData, CertificateAuthority: config.CAFile,
		}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken, TokenFile: config.BearerTokenFile}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		CurrentContext: name,
	}, path)
}
