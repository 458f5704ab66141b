package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

const rolloutExitCodes = `With --wait, the command ends when a status of the latest spec is no longer Progressing, and -o then prints the ShardRollout. Only with --wait does the exit code tell the phase: 0 for Completed, 3 for AwaitingPromotion, 4 for Paused and 5 for Aborted. 1 is an error, and 2 wrong usage.`

const waitUsage = "Wait until the rollout is no longer Progressing, and exit with its phase's code"

func newRolloutCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Start, follow, pause or abort a ShardRollout",
		Long:  "Start, follow, pause or abort a ShardRollout, which moves units from one shard to another.\n\n" + rolloutExitCodes,
		Example: `  shardgate rollout start eck --steps ns:staging,25%,100% --manual --wait
  shardgate rollout promote eck --wait`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var step uint16
	promote := newRolloutVerb(a, "promote", "Open the gate at which a manual rollout waits", func() rollout.Action { return rollout.Promote(int32(step)) })
	promote.Flags().Uint16Var(&step, "step", 0, "Promote only the step of this `number`, which makes the command safe to repeat")
	cmd.AddCommand(
		newRolloutStartCommand(a),
		newRolloutVerb(a, "status", "Show a rollout's progress", nil),
		promote,
		newRolloutVerb(a, "pause", "Start no more moves", func() rollout.Action { return rollout.Pause }),
		newRolloutVerb(a, "resume", "Go on after a pause or a failure", func() rollout.Action { return rollout.Resume }),
		newRolloutVerb(a, "abort", "Return the moved units to the old shard", func() rollout.Action { return rollout.Abort }),
	)
	return cmd
}

type rolloutFlags struct {
	wait    bool
	timeout time.Duration
	output  outputFormat
}

// newRolloutVerb makes a command that acts on an existing rollout. The action comes from a function because it may
// depend on flags, which are parsed later. With a nil function, the command only shows the rollout.
func newRolloutVerb(a *app, verb, short string, action func() rollout.Action) *cobra.Command {
	var flags rolloutFlags
	cmd := &cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Long:              short + ".\n\n" + rolloutExitCodes,
		Example:           fmt.Sprintf("  shardgate rollout %[1]s eck\n  shardgate rollout %[1]s eck --wait --timeout 2h", verb),
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeRollouts,
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := withTimeoutFlag(cmd.Context(), flags.timeout)
			defer cancel()
			return a.runRolloutVerb(ctx, args[0], action, flags)
		},
	}
	cmd.Flags().BoolVar(&flags.wait, "wait", false, waitUsage)
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "Give up after this long, with exit code 1. 0 is no limit")
	addOutputFlag(cmd, &flags.output)
	return cmd
}

func (a *app) runRolloutVerb(ctx context.Context, name string, action func() rollout.Action, flags rolloutFlags) error {
	kube, err := a.client(ctx)
	if err != nil {
		return err
	}
	var current *rules.ShardRollout
	var done string
	if action == nil {
		current, err = rollout.Get(ctx, kube, name)
	} else {
		current, done, err = rollout.Apply(ctx, kube, name, action())
	}
	if err != nil {
		return err
	}

	display := &rollout.Display{Out: io.Discard, Terminal: isTerminal(a.Out), Paint: a.paintPhase}
	if flags.output == "" {
		display.Out = a.Out
	}
	if done != "" {
		if _, err := fmt.Fprintf(display.Out, "rollout %s: %s\n", name, done); err != nil || (!flags.wait && flags.output == "") {
			return err
		}
	}
	if flags.wait {
		current, err = rollout.Follow(ctx, kube, current, display.Update)
		if errors.Is(err, rollout.ErrAbortedAndGone) {
			_, _ = fmt.Fprintf(a.ErrOut, "rollout %s: %v\n", name, err)
			return exitError{code: rollout.ExitCode(rules.PhaseAborted)}
		} else if err != nil {
			return err
		}
	}
	current.ManagedFields = nil
	if err := flags.output.print(a.Out, current, func(io.Writer) error { return display.Finish(current) }); err != nil || !flags.wait {
		return err
	}
	return exitError{code: rollout.ExitCode(current.Status.Phase)}
}

func (a *app) paintPhase(phase rules.RolloutPhase) string {
	switch phase {
	case rules.PhaseCompleted:
		return green.paint(a.Out, string(phase))
	case rules.PhaseAborted:
		return red.paint(a.Out, string(phase))
	case rules.PhaseProgressing:
		return string(phase)
	default:
		return yellow.paint(a.Out, string(phase))
	}
}

func (a *app) completeRollouts(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	var list rules.ShardRolloutList
	if kube, err := a.client(cmd.Context()); err == nil && len(args) == 0 && kube.List(cmd.Context(), &list) == nil {
		for _, rollout := range list.Items {
			names = append(names, rollout.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
