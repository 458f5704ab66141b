package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/proxy"
)

func newProxyCommand(a *app) *cobra.Command {
	options := proxy.Options{Log: a.log}
	cmd := &cobra.Command{
		Use:   "proxy --rules NAME --shard NAME --write-kubeconfig FILE",
		Short: "Serve the Kubernetes API to one shard",
		Long: `Serve the Kubernetes API to one shard, on loopback. In a cluster this runs as the operator's
sidecar, and you need not start it yourself.

The proxy writes a kubeconfig once it is ready. Point the operator's KUBECONFIG at that file. The
operator then acts with the proxy's credentials, and sees only the units of this shard.

With the --admission flags, the proxy also answers the calls to the operator's webhooks, and has each
judged by the shard that owns the object.

With --restart-operator, which rules with "handover: Restart" need, the proxy ends every process
that has read or written objects through it whenever a unit leaves the shard, and when the proxy
stops or restarts. That includes kubectl. Run the operator under something that starts it again.

The proxy exits with 1 if it finds that etcd has been restored, so run it under something that
starts it again.`,
		Example: `  shardgate proxy --rules eck --shard canary --write-kubeconfig /tmp/canary/kubeconfig &
  KUBECONFIG=/tmp/canary/kubeconfig kubectl get elasticsearches -A`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if a.readsKubeconfig(options.Kubeconfig) {
				return usageErrorf("--write-kubeconfig %s is the kubeconfig that the proxy itself reads: name another file, and set KUBECONFIG to it for the operator alone", options.Kubeconfig)
			}
			if options.StopTimeout <= 0 {
				return usageErrorf("--stop-timeout must be above 0")
			}
			if namespace, name, _ := strings.Cut(options.Pod, "/"); options.Pod != "" && (namespace == "" || name == "") {
				return usageErrorf("--pod %q: write NAMESPACE/NAME", options.Pod)
			}
			if err := options.Admission.Validate(); err != nil {
				return usageErrorf("%v", err)
			}
			if options.Config, err = a.restConfig(); err != nil {
				return err
			}
			if options.Namespace, _, err = a.kube.Namespace(); err != nil {
				return fmt.Errorf("finding the operator's namespace: %w", err)
			}
			limitMemory()
			return proxy.Run(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Rules, "rules", "", "`Name` of the ShardRules that has the shard")
	flags.StringVar(&options.Shard, "shard", "", "`Name` of the shard to serve")
	flags.StringVar(&options.Kubeconfig, "write-kubeconfig", "", "`File` to write for the operator. The proxy keeps its state beside it")
	flags.StringVar(&options.ServiceAccountDir, "write-service-account", "", "`Folder` that also gets token, ca.crt and namespace, for operators that ignore KUBECONFIG")
	flags.StringVar(&options.FrozenConfigMaps, "frozen-configmaps", "", "`File` with the snapshot that upgrade begin has taken. Its ConfigMaps are shown in place of the live ones")
	flags.StringVar(&options.Listen, "listen", "127.0.0.1:6444", "Loopback `address` to serve on. Port 0 picks a free one")
	flags.BoolVar(&options.RestartOperator, "restart-operator", false, "End the operator's process when a unit leaves the shard, if the rules say handover: Restart. Linux only")
	flags.DurationVar(&options.StopTimeout, "stop-timeout", proxy.DefaultStopTimeout, "How long that process has between SIGTERM and SIGKILL")
	flags.StringVar(&options.Pod, "pod", "", "`NAMESPACE/NAME` of the Pod that the proxy and the operator run in, if any")
	admission := &options.Admission
	flags.StringVar(&admission.Name, "admission-name", "", "`Name` of the operator's webhook server, the same in every shard. Alone, it says that this version has none")
	flags.StringVar(&admission.Listen, "admission-listen", "", "`Address` that the webhook's Service targets, such as :9443")
	flags.StringVar(&admission.Advertise, "admission-advertise", "", "`IP` address at which the other proxies reach --admission-listen")
	flags.StringVar(&admission.Operator, "admission-operator", "", "Loopback `address` of the operator's own webhook server")
	flags.StringVar(&admission.CertFile, "admission-cert-file", "", "`File` of the operator's serving certificate")
	flags.StringVar(&admission.KeyFile, "admission-key-file", "", "`File` of that certificate's key")
	addSystemNamespaceFlag(cmd, &options.SystemNamespace)
	addAdminListenFlag(cmd, &options.AdminListen)
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("rules"), cmd.MarkFlagRequired("shard"), cmd.MarkFlagRequired("write-kubeconfig")))
	return cmd
}

// readsKubeconfig says whether path is a kubeconfig that this program reads, which the proxy must not overwrite.
func (a *app) readsKubeconfig(path string) bool {
	written, err := os.Stat(path)
	if err != nil {
		return false
	}
	for _, source := range a.files.GetLoadingPrecedence() {
		if read, err := os.Stat(source); err == nil && os.SameFile(read, written) {
			return true
		}
	}
	return false
}
