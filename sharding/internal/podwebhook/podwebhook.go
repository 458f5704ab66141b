// Package podwebhook adds the proxy to the Pods that a ShardRules names in spec.pods.
//
// Every replica of the controller answers the API server's admission calls (handler.go). The leader alone keeps the
// serving certificate (certificate.go) and the MutatingWebhookConfiguration that selects the Pods (reconciler.go).
//
// An operator that starts without a proxy writes to every unit. So whenever the webhook is down or in doubt, the Pod
// is refused, and its workload tries again later.
package podwebhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strconv"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"shardgate.dev/shardgate/rules"
)

// pathPrefix is followed by the name of the ShardRules that selected the Pod.
const pathPrefix = "/pods/"

// Options configure the webhook.
type Options struct {
	// ProxyImage is the image of the sidecar.
	ProxyImage string
	// Listen is the address that the webhook serves on.
	Listen string
	// URL is where the API server reaches that address. Empty means through the controller's Service.
	URL             string
	SystemNamespace string
	Log             *slog.Logger
}

// SetUp adds the webhook to a manager. The client must not read from a cache. The function that it returns says
// whether this replica can answer calls.
func SetUp(ctx context.Context, mgr manager.Manager, live client.Client, options Options) (ready func() error, err error) {
	host, port, err := splitAddress(options.Listen)
	if err != nil {
		return nil, err
	}
	serverName, err := options.serverName()
	if err != nil {
		return nil, err
	}
	// The controller is granted its Secret and its configuration by name, so it must also watch them by name.
	watched, err := cache.New(mgr.GetConfig(), cache.Options{Scheme: mgr.GetScheme(), ByObject: map[client.Object]cache.ByObject{
		&corev1.Secret{}: {Namespaces: map[string]cache.Config{options.SystemNamespace: {}}, Field: named(secretName)},
		&admissionregistrationv1.MutatingWebhookConfiguration{}: {Field: named(rules.WebhookConfiguration)},
	}})
	if err != nil {
		return nil, err
	}
	secrets, err := watched.GetInformer(ctx, &corev1.Secret{}, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}

	server := webhook.NewServer(webhook.Options{Host: host, Port: port, TLSOpts: []func(*tls.Config){func(config *tls.Config) {
		config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return servingCertificate(hello.Context(), watched, options.SystemNamespace)
		}
	}}})
	server.Register(pathPrefix+"{rules}", newHandler(live, options))
	r := &reconciler{client: live, options: options, serverName: serverName}
	if err := errors.Join(mgr.Add(onEveryReplica{watched}), mgr.Add(server), r.setUp(mgr, watched)); err != nil {
		return nil, fmt.Errorf("setting up the Pod webhook: %w", err)
	}
	// A replica is ready even before there is a certificate. In a rolling update from a release without the webhook,
	// nothing would write one until a new replica is ready and the old leader has gone.
	return func() error {
		if !secrets.HasSynced() {
			return fmt.Errorf("the Pod webhook has not read Secret %s/%s yet", options.SystemNamespace, secretName)
		}
		return nil
	}, nil
}

func named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }

// onEveryReplica makes a manager run something whether or not it leads.
type onEveryReplica struct{ manager.Runnable }

func (onEveryReplica) NeedLeaderElection() bool { return false }

func splitAddress(address string) (host string, port int, err error) {
	host, digits, err := net.SplitHostPort(address)
	number, numberErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || numberErr != nil || number == 0 {
		return "", 0, fmt.Errorf("--webhook-listen %q: write an address with a port, such as :9443", address)
	}
	return host, int(number), nil
}

// serverName returns the name that the API server expects in the certificate.
func (o Options) serverName() (string, error) {
	if o.URL == "" {
		return rules.ControllerName + "." + o.SystemNamespace + ".svc", nil
	}
	parsed, err := url.Parse(o.URL)
	if err != nil || parsed.Hostname() == "" || o.URL != "https://"+parsed.Host {
		return "", fmt.Errorf("--webhook-url %q: write https://HOST:PORT, with no path", o.URL)
	}
	return parsed.Hostname(), nil
}
