package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/cli/limits"
)

func newBreakerCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "breaker",
		Short:   "Reset the breaker that stops a shard from deleting too much",
		Example: "  shardgate breaker reset eck --shard next",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBreakerResetCommand(a))
	return cmd
}

func newBreakerResetCommand(a *app) *cobra.Command {
	var breaker limits.Breaker
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "reset RULES --shard NAME",
		Short: "Let a shard whose breaker has tripped delete again",
		Long: `Let a shard whose breaker has tripped delete again, and print what it had deleted.

The count starts again from zero, so mend or stop the operator first: it will retry the deletes that were refused.
A breaker that has not tripped keeps its count. A rollout that the breaker has paused stays paused.`,
		Example:           "  shardgate breaker reset eck --shard next",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeRules,
		RunE: func(cmd *cobra.Command, args []string) error {
			if breaker.Rules = args[0]; breaker.Rules == "" || breaker.Shard == "" {
				return usageErrorf("give the names of a ShardRules and of one of its shards")
			}
			kube, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			result, err := breaker.Reset(cmd.Context(), kube)
			if err != nil {
				return err
			}
			return output.print(a.Out, result, func(out io.Writer) error { return printReset(out, result) })
		},
	}
	cmd.Flags().StringVar(&breaker.Shard, "shard", "", "`Name` of the shard")
	_ = cmd.MarkFlagRequired("shard") // This fails only for a flag that does not exist.
	addSystemNamespaceFlag(cmd, &breaker.SystemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}

func printReset(out io.Writer, result limits.Reset) error {
	text := fmt.Sprintf("The breaker of shard %s of %s has not tripped, so nothing was changed.\n", result.Shard, result.Rules)
	if result.Reset {
		text = fmt.Sprintf("Reset the breaker of shard %s of %s.\nCause: %s.\n", result.Shard, result.Rules, result.Cause)
		if len(result.Deleted) > 0 {
			text += "Deletes that it had let through:\n  " + strings.Join(result.Deleted, "\n  ") + "\n"
		}
	}
	_, err := io.WriteString(out, text)
	return err
}
