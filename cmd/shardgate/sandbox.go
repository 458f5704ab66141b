package main

import (
	"context"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/preview/sandbox/inside"
)

// newSandboxCommand is hidden because only `shardgate preview` runs it, beside the operator that it previews.
func newSandboxCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "sandbox", Short: "Run inside a preview's sandbox", Example: "  shardgate sandbox relay", Hidden: true}
	add := func(verb, short string, run func(context.Context) error) {
		cmd.AddCommand(&cobra.Command{
			Use: verb, Short: short, Example: "  shardgate sandbox " + verb, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd.Context()) },
		})
	}
	add("relay", "Pass the operator's connections through standard input and output", inside.Relay)
	add("pod-relay", "Relay, and then end the Pod", inside.RelayInPod)
	add("gate", "Wait until the relay lets the operator start", inside.AwaitGate)
	add("idle", "Keep the relay's container running", func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
	return cmd
}
