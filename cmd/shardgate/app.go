package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/discovery"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"shardgate.dev/shardgate/rules"
)

const probeTimeout = 15 * time.Second

// app is what all commands share.
type app struct {
	genericiooptions.IOStreams
	// kube is loaded from files and overrides. The ConfigFlags of cli-runtime would do the same, but they link in
	// kustomize and Go's plugin support, which would make every proxy use more memory.
	kube      clientcmd.ClientConfig
	files     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	log       *slog.Logger
	logLevel  slog.LevelVar
}

func newApp(streams genericiooptions.IOStreams) *app {
	a := &app{IOStreams: streams, files: clientcmd.NewDefaultClientConfigLoadingRules()}
	a.files.DefaultClientConfig, a.overrides.ClusterDefaults = &clientcmd.DefaultClientConfig, clientcmd.ClusterDefaults // These are kubectl's defaults.
	a.kube = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(a.files, &a.overrides)
	a.log = slog.New(slog.NewJSONHandler(streams.ErrOut, &slog.HandlerOptions{Level: &a.logLevel}))
	return a
}

func (a *app) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&a.files.ExplicitPath, "kubeconfig", "", "Kubeconfig `file`. Default: KUBECONFIG, ~/.kube/config, or the Pod's service account")
	flags.StringVar(&a.overrides.CurrentContext, "context", "", "`Name` of the kubeconfig's context to use")
	flags.StringVarP(&a.overrides.Context.Namespace, "namespace", "n", "", "`Namespace` to use instead of the context's")
	flags.TextVar(&a.logLevel, "log-level", &a.logLevel, "Least `level` that is logged: debug, info, warn or error")
}

func (a *app) startLogging() {
	// Below debug, client-go would log request and response bodies.
	a.logLevel.Set(max(a.logLevel.Level(), slog.LevelDebug))
	slog.SetDefault(a.log)
	klog.SetSlogLogger(a.log)
	ctrllog.SetLogger(logr.FromSlogHandler(a.log.Handler()))
}

// restConfig follows --kubeconfig, --context and KUBECONFIG, else the Pod's service account. It makes no request.
func (a *app) restConfig() (*rest.Config, error) {
	config, err := a.kube.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%w: check --kubeconfig, --context and KUBECONFIG", err)
	}
	config.QPS = -1 // The API server's own priority and fairness does the limiting.
	config.UserAgent = "shardgate/" + buildVersion()
	return config, nil
}

var errNoCRDs = errors.New("the cluster does not have Shardgate's CRDs: run `shardgate install`")

// connect returns the configuration after checking that its API server answers and has Shardgate's CRDs.
// If only the CRDs are missing, it returns the configuration together with errNoCRDs.
func (a *app) connect(ctx context.Context) (*rest.Config, error) {
	config, err := a.restConfig()
	if err != nil {
		return nil, err
	}
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("%w: check the kubeconfig", err)
	}
	err = server.RESTClient().Get().AbsPath("/apis", rules.GroupVersion.String()).Timeout(probeTimeout).MaxRetries(0).Do(ctx).Error()
	switch {
	case err == nil:
		return config, nil
	case apierrors.IsNotFound(err):
		return config, errNoCRDs
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return nil, fmt.Errorf("the API server at %s refuses these credentials (%w): log in again, or check --kubeconfig and --context", config.Host, err)
	default:
		return nil, fmt.Errorf("cannot reach the API server at %s (%w): check that it is up, and --kubeconfig, --context and KUBECONFIG", config.Host, err)
	}
}

// client connects, and returns a client that knows the built-in kinds and Shardgate's.
func (a *app) client(ctx context.Context) (client.WithWatch, error) {
	config, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	return newClient(config)
}

func newClient(config *rest.Config) (client.WithWatch, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), rules.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: scheme})
}

func addSystemNamespaceFlag(cmd *cobra.Command, namespace *string) {
	cmd.Flags().StringVar(namespace, "system-namespace", "shardgate-system", "Namespace of the Leases of the controller and the proxies")
}

func addAdminListenFlag(cmd *cobra.Command, address *string) {
	cmd.Flags().StringVar(address, "admin-listen", "", "`Address` that serves /metrics, /healthz and /readyz, such as :8080. Port 0 picks a free one. Default: none")
}
