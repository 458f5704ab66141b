package main

import (
	"cmp"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/sharding"
)

const validationModeVariable = "SHARDGATE_VALIDATION_MODE"

// controllerGCPercent stands in for Go's 100, which would double the controller's memory. Its heap lasts, and it is mostly idle.
const controllerGCPercent = 25

func newControllerCommand(a *app) *cobra.Command {
	options := sharding.ControllerOptions{Log: a.log}
	cmd := &cobra.Command{
		Use:   "controller",
		Short: "Assign units to shards, and run rollouts",
		Long: `Assign units to shards, and run rollouts, for every ShardRules of the cluster.
Replicas elect one leader. While none is up, shards keep the units they have.

With --proxy-image, every replica also serves the webhook that adds the proxy to the Pods in spec.pods.`,
		Example: "  shardgate controller --admin-listen :8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.DefaultValidationMode = cmp.Or(options.DefaultValidationMode, os.Getenv(validationModeVariable), "auto")
			if mode := options.DefaultValidationMode; mode != "auto" && mode != "manual" {
				return usageErrorf("unknown validation mode %q: set --default-validation-mode or %s to auto or manual", mode, validationModeVariable)
			}
			if options.LeaseDuration < time.Second {
				return usageErrorf("--leader-elect-lease-duration must be at least 1s")
			}
			if options.ProxyImage == "" && (cmd.Flags().Changed("webhook-listen") || options.WebhookURL != "") {
				return usageErrorf("the webhook needs --proxy-image, which is the image that it adds to Pods")
			}
			config, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(controllerGCPercent)
			}
			limitMemory()
			return sharding.RunController(cmd.Context(), config, options)
		},
	}
	cmd.Flags().StringVar(&options.DefaultValidationMode, "default-validation-mode", "", "`Mode` of rollouts that name none: auto or manual (default $"+validationModeVariable+", else auto)")
	cmd.Flags().DurationVar(&options.LeaseDuration, "leader-elect-lease-duration", 15*time.Second, "How long replicas wait for a silent leader")
	cmd.Flags().StringVar(&options.ProxyImage, "proxy-image", "", "Serve the Pod webhook, and give the proxies that it adds this `image`")
	cmd.Flags().StringVar(&options.WebhookListen, "webhook-listen", ":9443", "`Address` on which the Pod webhook serves")
	cmd.Flags().StringVar(&options.WebhookURL, "webhook-url", "", "`URL` at which the API server reaches the Pod webhook, for a controller outside the cluster (default: Service shardgate-controller)")
	cmd.Flags().StringVar(&options.PlacementListen, "placement-listen", "", "`Address`, with an IP that proxies can reach, at which they ask which shard a new root will get. Routing admission calls needs it")
	_ = cmd.RegisterFlagCompletionFunc("default-validation-mode", cobra.FixedCompletions([]string{"auto", "manual"}, cobra.ShellCompDirectiveNoFileComp))
	addSystemNamespaceFlag(cmd, &options.SystemNamespace)
	addAdminListenFlag(cmd, &options.AdminListen)
	return cmd
}
