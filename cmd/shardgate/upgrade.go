package main

import (
	"context"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/cli/upgrade"
)

func newUpgradeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Begin, finish or cancel the upgrade of an adopted operator",
		Long: `Begin, finish or cancel the upgrade of an adopted operator.

You upgrade the operator with the tool that installed it. Shardgate keeps the old version running as a copy, with all its units, and the new version starts with none.`,
		Example: `  shardgate upgrade begin eck
  helm upgrade elastic-operator elastic/eck-operator -n elastic-system --version 3.5.0
  shardgate rollout start eck --steps ns:staging,25%,100% --wait
  shardgate upgrade finish eck`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBeginCommand(a), newFinishCommand(a), newCancelCommand(a))
	return cmd
}

// withPlan completes a command that takes the name of a ShardRules and makes an upgrade.Plan.
func (a *app) withPlan(cmd *cobra.Command, makePlan func(upgrade.Cluster, context.Context, string) (*upgrade.Plan, error)) *cobra.Command {
	var flags planFlags
	flags.add(cmd)
	cmd.Long += "\n\n" + planHelp
	cmd.Args, cmd.ValidArgsFunction = rulesArgument, a.completeAdopted
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.runPlan(cmd.Context(), flags, func(ctx context.Context, cluster upgrade.Cluster) (*upgrade.Plan, error) {
			return makePlan(cluster, ctx, args[0])
		})
	}
	return cmd
}

func newBeginCommand(a *app) *cobra.Command {
	var options upgrade.BeginOptions
	cmd := &cobra.Command{
		Use:   "begin RULES",
		Short: "Hand every unit to a frozen copy of the running version",
		Long: `Hand every unit to a frozen copy of the running version, so that the operator can be upgraded.

The copy has its own ConfigMaps, service account and roles, and no tool that manages the operator will change or prune it. The operator's own Pods restart in a new shard that has no units. Whatever you then change, be it the image or only the configuration, touches no unit until "shardgate rollout start".`,
		Example: `  shardgate upgrade begin eck
  shardgate upgrade begin eck --image '*/eck-operator:3.5.0'
  shardgate upgrade begin eck --print > shardgate-eck.yaml`,
		PreRunE: func(*cobra.Command, []string) error { return checkNameFlag("shard", options.Shard) },
	}
	cmd.Flags().StringSliceVar(&options.Images, "image", nil, "`Globs` for the new version's images. Pods with any image but these and the old ones are refused. Default: *")
	cmd.Flags().StringVar(&options.Shard, "shard", "", "`Name` of the new shard. Default: the version in --image, or else next, next-2 and so on")
	cmd.Flags().StringSliceVar(&options.FreezeSecrets, "freeze-secret", nil, "`Names` of Secrets to copy. The others are shared with the new version, so that they can be rotated")
	cmd.Flags().BoolVar(&options.KeepServiceAccount, "keep-service-account", false, "Run the copy as the operator's own service account, which the upgrade must then keep")
	cmd.Flags().BoolVar(&options.UseCurrentConfig, "use-current-config", false, "If the operator has been upgraded already, or the copy was deleted, copy its earlier revision with the ConfigMaps as they are now")
	return a.withPlan(cmd, func(cluster upgrade.Cluster, ctx context.Context, name string) (*upgrade.Plan, error) {
		return cluster.Begin(ctx, name, options)
	})
}

func newFinishCommand(a *app) *cobra.Command {
	return a.withPlan(&cobra.Command{
		Use:   "finish RULES",
		Short: "Delete the copy, its shard and the rollout",
		Long: `Delete the copy, its shard and the rollout, once the rollout has completed.

The new shard becomes the default, takes the place of the old one in every rule, and admits only the images that the operator has now. No unit moves, but writes are refused for a moment while the default changes.`,
		Example: `  shardgate upgrade finish eck`,
	}, upgrade.Cluster.Finish)
}

func newCancelCommand(a *app) *cobra.Command {
	var acceptChanges bool
	cmd := &cobra.Command{
		Use:   "cancel RULES",
		Short: "Return the units to the old version",
		Long: `Return the units to the copy of the old version, and delete the rollout. That works until "shardgate upgrade finish", even if the rollout has completed.

Then roll the operator back with your own tool, and run this again: it gives the operator its shard back and deletes the copy. Or upgrade to a mended version, and run "shardgate rollout start" again.`,
		Example: `  shardgate upgrade cancel eck
  helm rollback elastic-operator -n elastic-system
  shardgate upgrade cancel eck`,
	}
	cmd.Flags().BoolVar(&acceptChanges, "accept-changes", false, "Count the operator as rolled back if it has the old image, even if its Pod template or configuration differs")
	return a.withPlan(cmd, func(cluster upgrade.Cluster, ctx context.Context, name string) (*upgrade.Plan, error) {
		return cluster.Cancel(ctx, name, acceptChanges)
	})
}

func newRemoveCommand(a *app) *cobra.Command {
	var acceptChanges bool
	cmd := &cobra.Command{
		Use:   "remove RULES",
		Short: "Let an adopted operator run without the proxy again",
		Long: `Let an adopted operator run without the proxy again.

Its Pods restart, and the ShardRules is deleted with its assignments, rollouts, roles and Leases. The controller stays installed. An upgrade must be finished or cancelled first.`,
		Example: `  shardgate remove eck`,
	}
	cmd.Flags().BoolVar(&acceptChanges, "accept-changes", false, "Go on even if the operator has been upgraded to an image that was being refused, which then takes every unit at once")
	return a.withPlan(cmd, func(cluster upgrade.Cluster, ctx context.Context, name string) (*upgrade.Plan, error) {
		return cluster.Remove(ctx, name, acceptChanges)
	})
}
