package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/sharding"
)

func newMoveCommand(a *app) *cobra.Command {
	var shard string
	cmd := newPinCommand(a, func(ctx context.Context, config *rest.Config, question sharding.Question) (*sharding.PinChange, error) {
		return sharding.Move(ctx, config, question, shard)
	})
	cmd.Use = "move KIND/NAME --to SHARD"
	cmd.Short = "Pin one unit to a shard, whatever the rules and rollouts say"
	cmd.Long = `Pin one unit to a shard, whatever the rules and rollouts say. Name any root of the unit. The pin
goes into spec.pins of the ShardRules, in place of the unit's earlier pins, and stays until
"shardgate unpin". It also moves a unit that is unhealthy or busy.

Nothing changes if the shard has no operator, does not watch the unit, or does not accept its version.`
	cmd.Example = `  shardgate move elasticsearch/search -n shop --to stable --wait`
	cmd.Flags().StringVar(&shard, "to", "", "The `shard` that is to have the unit")
	_ = cmd.MarkFlagRequired("to")
	_ = cmd.RegisterFlagCompletionFunc("to", a.completeShards)
	return cmd
}

func newUnpinCommand(a *app) *cobra.Command {
	cmd := newPinCommand(a, sharding.Unpin)
	cmd.Use = "unpin KIND/NAME"
	cmd.Short = "Give a pinned unit back to the rules and rollouts"
	cmd.Long = `Give a pinned unit back to the rules and rollouts, and say where they put it. Name any root of the
unit: all its pins are removed. A pin whose root no longer exists can be removed in the same way.`
	cmd.Example = `  shardgate unpin elasticsearch/search -n shop`
	return cmd
}

// newPinCommand has what move and unpin share.
func newPinCommand(a *app, change func(context.Context, *rest.Config, sharding.Question) (*sharding.PinChange, error)) *cobra.Command {
	var (
		question sharding.Question
		wait     bool
		timeout  time.Duration
		output   outputFormat
	)
	cmd := &cobra.Command{
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := withTimeoutFlag(cmd.Context(), timeout)
			defer cancel()
			config, err := a.ask(ctx, &question, args)
			if err != nil {
				return err
			}
			began := time.Now()
			changed, err := change(ctx, config, question)
			if err != nil {
				return err
			}
			text := io.Discard
			if output == "" {
				text = a.Out
			}
			_, _ = io.WriteString(text, describePinChange(changed))
			if wait && changed.Lead != nil {
				if changed.To, err = changed.Await(ctx, func(awaited string) { _, _ = fmt.Fprintf(text, "Waiting for %s\n", awaited) }); err != nil {
					return err
				}
				outcome := "the operator of " + changed.To + " may write it"
				if changed.Awaited = ""; changed.To == "" {
					outcome = "it is held"
				}
				_, _ = fmt.Fprintf(text, "After %.1fs %s\n", time.Since(began).Seconds(), outcome)
			}
			return output.print(a.Out, changed, func(io.Writer) error { return nil })
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "Wait until the unit is in its shard, and that shard's operator may write it")
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "Give up after this long, with exit code 1. 0 is no limit")
	a.addQuestionFlags(cmd, &question)
	addOutputFlag(cmd, &output)
	return cmd
}

func describePinChange(change *sharding.PinChange) string {
	var text strings.Builder
	for _, pin := range change.Removed {
		fmt.Fprintf(&text, "Removed the pin of %s to %s\n", pin.Root(), pin.Shard)
	}
	switch {
	case change.Pin != nil:
		fmt.Fprintf(&text, "Pinned %s to %s in ShardRules %s\n", change.Root, change.Pin.Shard, change.Rules)
	case len(change.Removed) == 0:
		fmt.Fprintf(&text, "The unit of %s has no pin\n", change.Root)
	}
	if change.Lead == nil {
		return text.String()
	}
	unit := "The unit"
	if *change.Lead != change.Root {
		unit += ", whose lead is " + change.Lead.String() + ","
	}
	switch {
	case change.To == "":
		fmt.Fprintf(&text, "%s gets no shard", unit)
	case change.To == change.From:
		fmt.Fprintf(&text, "%s stays in %s", unit, change.To)
	case change.From == "":
		fmt.Fprintf(&text, "%s goes to %s", unit, change.To)
	default:
		fmt.Fprintf(&text, "%s goes from %s to %s", unit, change.From, change.To)
	}
	if change.Pin == nil {
		text.WriteString(": " + change.Reason)
	}
	if change.Awaited != "" && !strings.Contains(change.Reason, change.Awaited) {
		text.WriteString(". It has to wait for " + change.Awaited)
	}
	return text.String() + "\n"
}
