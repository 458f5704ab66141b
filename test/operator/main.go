// Operator is a small database operator for tests and the demo. It knows nothing of Shardgate, and
// has the habits that make real operators hard to run side by side: each version puts its own image
// into the StatefulSet, and deletes the password of a Database that it cannot see. Flags make
// it slow, and give it worse habits. The folder chart has its Helm chart.
package main

import (
	"flag"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

type options struct {
	faults
	version           string
	group             string
	namespace         string
	versionAnnotation string
	settingsFile      string
	job               job
	qps               int
	lease             string
	leaseNamespace    string
	leaseDuration     time.Duration
	workers           int
	parts             int
	secretLag         time.Duration
	stall             time.Duration
	overwrite         bool
	logRequests       bool
	webhookPort       int
	webhookCertDir    string
}

func (o options) readSettings() (string, error) {
	if o.settingsFile == "" {
		return "", nil
	}
	settings, err := os.ReadFile(o.settingsFile)
	return strings.TrimSpace(string(settings)), err
}

func main() {
	var o options
	flag.StringVar(&o.version, "version", "1.0.0", "the version to act as")
	flag.StringVar(&o.group, "group", "example.com", "the API group of the kind Database")
	flag.StringVar(&o.namespace, "namespace", "", "the only namespace to watch (default: all)")
	flag.StringVar(&o.versionAnnotation, "version-annotation", "", "an annotation in which to record the version on each Database")
	flag.StringVar(&o.settingsFile, "settings-file", "", "a file that is read at each reconcile, and whose text goes into each Database's status")
	flag.Var(&o.job, "job", "passwords or databases, to do only that half of the work (default: both)")
	flag.IntVar(&o.qps, "qps", 50, "how many requests each client sends in a second at most")
	flag.StringVar(&o.lease, "lease", "database-operator", "the leader lease's name; empty for no election")
	flag.StringVar(&o.leaseNamespace, "lease-namespace", "default", "the leader lease's namespace")
	flag.DurationVar(&o.leaseDuration, "lease-duration", 15*time.Second, "how long a silent leader is waited for")
	flag.IntVar(&o.workers, "workers", 1, "how many Databases are reconciled at once")
	flag.IntVar(&o.parts, "parts", 0, "give each Database this many ConfigMaps and Secrets that each version changes, and a Pod that each version replaces")
	flag.DurationVar(&o.secretLag, "secret-lag", 0, "read the watch of Secrets this late")
	flag.DurationVar(&o.stall, "stall", 0, "wait this long between deciding to make or delete a password and doing it")
	flag.BoolVar(&o.overwrite, "overwrite", false, "when the cache lacks a password, read the Secret live and replace its data, as ECK does")
	flag.BoolVar(&o.logRequests, "log-requests", false, "log each request with the status of its answer")
	flag.IntVar(&o.webhookPort, "webhook-port", 0, "serve the webhooks on this port (default: none)")
	flag.StringVar(&o.webhookCertDir, "webhook-cert-dir", "", "the folder of their tls.crt and tls.key (default: controller-runtime's)")
	o.addFlags()
	flag.Parse()

	log := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, nil))
	ctrllog.SetLogger(log)
	klog.SetLogger(log)
	if err := run(o); err != nil {
		log.Error(err, "exiting")
		os.Exit(1)
	}
}

func run(o options) error {
	ctx := signals.SetupSignalHandler()
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	restConfig.UserAgent = "database-operator/" + o.version
	if o.settingsFile != "" {
		// The API server's audit log can then tell apart two releases that differ only in their settings.
		settings, err := o.readSettings()
		if err != nil {
			return err
		}
		restConfig.UserAgent += " (" + settings + ")"
		ctrllog.Log.Info("starting as " + restConfig.UserAgent)
	}
	restConfig.QPS, restConfig.Burst = float32(o.qps), 2*o.qps
	if o.secretLag > 0 {
		restConfig.Wrap(withLateSecrets(o.secretLag))
	}
	if o.logRequests {
		restConfig.Wrap(withRequestLog)
	}

	scheme := runtime.NewScheme()
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		return err
	}
	addDatabase(scheme, o.group)
	var watched cache.Options
	if o.namespace != "" {
		watched.DefaultNamespaces = map[string]cache.Config{o.namespace: {}}
	}
	mgr, err := manager.New(restConfig, manager.Options{
		Scheme:                        scheme,
		Cache:                         watched,
		WebhookServer:                 webhook.NewServer(webhook.Options{Port: o.webhookPort, CertDir: o.webhookCertDir}),
		Metrics:                       metricsserver.Options{BindAddress: "0"},
		LeaderElection:                o.lease != "",
		LeaderElectionID:              o.lease,
		LeaderElectionNamespace:       o.leaseNamespace,
		LeaderElectionReleaseOnCancel: true,
		LeaseDuration:                 &o.leaseDuration,
		RenewDeadline:                 new(o.leaseDuration * 2 / 3),
		RetryPeriod:                   new(min(time.Second, o.leaseDuration/5)),
	})
	if err != nil {
		return err
	}
	live, err := client.New(restConfig, client.Options{Scheme: scheme, HTTPClient: mgr.GetHTTPClient(), Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return err
	}
	if err := (&reconciler{options: o, client: mgr.GetClient(), live: live}).register(mgr); err != nil {
		return err
	}
	if o.webhookPort != 0 {
		registerWebhooks(mgr, o.version)
	}
	return mgr.Start(ctx)
}
