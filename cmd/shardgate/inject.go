package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/cli/inject"
	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

func newInjectCommand(a *app) *cobra.Command {
	var (
		options          inject.Options
		file             string
		remove           bool
		alsoRead         []string
		requests, limits []string
		output           outputFormat
	)
	cmd := &cobra.Command{
		Use:   "inject [-f FILE] --rules NAME --shard NAME --image IMAGE",
		Short: "Add the proxy to an operator's manifests",
		Long: `Add the proxy to an operator's manifests, as a sidecar with the RBAC that it needs.
The result goes to standard output, and the cluster is not contacted. Other documents pass unchanged.
Use it where the controller's webhook cannot be used. Otherwise ` + "`shardgate adopt`" + ` does the same without editing manifests.`,
		Example: `  # Put a running operator behind the proxy
  shardgate inject -f operator.yaml --rules eck --shard stable --image "$IMAGE" | kubectl apply -f -

  # Run the next version beside it
  shardgate inject -f next.yaml --rules eck --shard canary --image "$IMAGE" --rename |
    kubectl apply --selector shardgate.dev/shard=canary -f -

  # Get the original manifests back
  shardgate inject --remove < injected.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.AnyPort = !cmd.Flags().Changed("port")
			options.Resources = &corev1.ResourceRequirements{}
			if options.Resources.Requests, err = parseResources("requests", requests); err != nil {
				return err
			}
			if options.Resources.Limits, err = parseResources("limits", limits); err != nil {
				return err
			}
			options.Namespace = a.overrides.Context.Namespace
			for _, name := range alsoRead {
				options.AlsoRead = append(options.AlsoRead, schema.ParseGroupResource(name))
			}
			if !remove {
				if options.Rules == "" || options.Shard == "" || options.Image == "" {
					return usageErrorf("--rules, --shard and --image are required, unless --remove is given")
				}
				if err := options.Validate(); err != nil {
					return usageErrorf("%w", err)
				}
			}
			documents, err := manifest.ReadFile(file, a.In)
			if err != nil {
				return err
			}
			var result inject.Result
			if remove {
				result, err = inject.Remove(documents, options.Workloads)
			} else {
				result, err = inject.Add(documents, options)
			}
			if err != nil {
				return err
			}
			for _, note := range result.Notes {
				_, _ = fmt.Fprintln(a.ErrOut, yellow.paint(a.ErrOut, "note:"), note)
			}
			if output == "json" {
				return output.print(a.Out, result.List, nil)
			}
			_, err = a.Out.Write(result.Manifests)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&file, "filename", "f", "-", "`File` with the operator's manifests, or - for standard input")
	flags.StringVar(&options.Rules, "rules", "", "`Name` of the ShardRules")
	flags.StringVar(&options.Shard, "shard", "", "`Name` of the shard that this version of the operator serves")
	flags.StringVar(&options.Image, "image", "", "Shardgate's container `image`")
	flags.BoolVar(&options.Rename, "rename", false, "Add the shard to the workload's name and selector, so that it can run beside the original")
	flags.BoolVar(&options.InCluster, "in-cluster", false, "Give the operator the proxy's token in place of its own, which also redirects clients that ignore KUBECONFIG")
	flags.BoolVar(&options.RestartOperator, "restart-operator", false, "Let the proxy end the operator's process, for rules that say handover: Restart")
	flags.BoolVar(&remove, "remove", false, "Undo an earlier inject")
	flags.StringSliceVar(&options.Workloads, "workload", nil, "`Names` of the operator's Deployments or StatefulSets, if the input has several")
	flags.StringVar(&options.Container, "container", "", "`Name` of the operator's container, if its Pod has several")
	flags.BoolVar(&options.KeepUser, "keep-user", false, "Set no runAsUser, for platforms such as OpenShift that give all containers of a Pod the same")
	flags.StringSliceVar(&alsoRead, "also-read", nil, "Root or owner `resources` that the operator cannot read, such as k8ssandraclusters.k8ssandra.io")
	flags.Int32Var(&options.Port, "port", sidecar.DefaultPort, "Loopback `port` on which the proxy serves the operator. With --in-cluster the default is 443, if the Pod can spare it")
	flags.Int32Var(&options.AdminPort, "admin-port", sidecar.DefaultAdminPort, "`Port` of the proxy's metrics and probes")
	flags.StringSliceVar(&requests, "requests", formatResources(sidecar.DefaultResources().Requests), "The sidecar's requests, as `pairs` of resource and quantity")
	flags.StringSliceVar(&limits, "limits", formatResources(sidecar.DefaultResources().Limits), "The sidecar's limits, as `pairs` of resource and quantity. An empty value sets none")
	addRoutingFlag(cmd, &options.Webhook.Routing, rules.RoutingDisabled)
	flags.Int32Var(&options.Webhook.Port, "webhook-port", 0, "`Port` of the Pod that the webhook's Service targets, if the Pod does not show it")
	flags.StringVar(&options.Webhook.PortFlag, "webhook-port-flag", "", "The operator's `flag` for that port, if its container does not pass it")
	flags.StringVar(&options.Webhook.CertFile, "webhook-cert-file", "", "`Path` of the webhook's certificate in the operator's container, if the Pod does not show it")
	flags.StringVar(&options.Webhook.KeyFile, "webhook-key-file", "", "`Path` of that certificate's key")
	addSystemNamespaceFlag(cmd, &options.SystemNamespace)
	addOutputFlag(cmd, &output)
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml", "json")
	return cmd
}

func parseResources(flag string, pairs []string) (corev1.ResourceList, error) {
	list := corev1.ResourceList{}
	known := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
		quantity, err := resource.ParseQuantity(value)
		if err != nil || quantity.Sign() < 0 || !slices.Contains(known, corev1.ResourceName(name)) {
			return nil, usageErrorf("--%s %q: give cpu, memory or ephemeral-storage a quantity, as in cpu=500m,memory=256Mi", flag, pair)
		}
		list[corev1.ResourceName(name)] = quantity
	}
	return list, nil
}

func formatResources(list corev1.ResourceList) []string {
	return []string{"cpu=" + list.Cpu().String(), "memory=" + list.Memory().String()}
}
