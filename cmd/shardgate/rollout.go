package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

const rolloutExitCodes = `With --wait, the command ends when a status of the latest spec is no longer Progressing, and -o then prints the ShardRollout. Only with --wait does the exit code tell the phase: 0 for Completed, 3 for AwaitingPromotion, 4 for Paused and 5 for Aborted. 1 is an error, and 2 wrong usage.`

const waitUsage = "Wait until the rollout is no longer Progressing, and exit with its phase's code"

func newRolloutCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Start, follow and steer a ShardRollout",
		Long:  "Start, follow and steer a ShardRollout, which moves units from one shard to another.\n\n" + rolloutExitCodes,
		Example: `  shardgate rollout start eck --steps ns:staging,25%,100% --manual --wait
  shardgate rollout promote eck --wait`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var step uint16
	promote := newRolloutVerb(a, "promote", "Open the gate at which a manual rollout waits", func(context.Context, client.Client, []string) (rollout.Action, error) {
		return rollout.Promote(int32(step)), nil
	})
	promote.Flags().Uint16Var(&step, "step", 0, "Promote only the step of this `number`, which makes the command safe to repeat")
	cmd.AddCommand(
		newRolloutStartCommand(a),
		newRolloutVerb(a, "status", "Show a rollout's progress", nil),
		promote,
		newRolloutVerb(a, "pause", "Start no more moves", always(rollout.Pause)),
		newRolloutVerbWithPreview(a, "resume", "Go on after a pause or a failure", rollout.Resume),
		newRolloutVerb(a, "abort", "Return the moved units to the old shard", always(rollout.Abort)),
		newRolloutVerbWithPreview(a, "retry", "Start again from step 1, after an abort or a failure", rollout.Retry),
		newRolloutSkipCommand(a),
		newRolloutUnskipCommand(a),
		newRolloutAllowCommand(a),
	)
	return cmd
}

type rolloutFlags struct {
	wait    bool
	timeout time.Duration
	output  outputFormat
}

// actionMaker makes a command's action once its flags have been parsed. The first argument is the rollout's name.
type actionMaker func(ctx context.Context, kube client.Client, args []string) (rollout.Action, error)

func always(action rollout.Action) actionMaker {
	return func(context.Context, client.Client, []string) (rollout.Action, error) { return action, nil }
}

// newRolloutVerb makes a command that acts on an existing rollout. With a nil maker, the command only shows the rollout.
func newRolloutVerb(a *app, verb, short string, maker actionMaker) *cobra.Command {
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
			return a.runRolloutVerb(ctx, args, maker, flags)
		},
	}
	cmd.Flags().BoolVar(&flags.wait, "wait", false, waitUsage)
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 0, "Give up after this long, with exit code 1. 0 is no limit")
	addOutputFlag(cmd, &flags.output)
	return cmd
}

// newRolloutVerbWithPreview makes a command that can also give the rollout another preview, as of a mended version.
func newRolloutVerbWithPreview(a *app, verb, short string, action rollout.Action) *cobra.Command {
	var flags previewFileFlags
	cmd := newRolloutVerb(a, verb, short, func(ctx context.Context, kube client.Client, args []string) (rollout.Action, error) {
		if flags.file == "" {
			return action, nil
		}
		found, err := flags.read(a.In)
		if err != nil {
			return nil, err
		}
		current, err := rollout.Get(ctx, kube, args[0])
		if err != nil {
			return nil, err
		}
		preview, notes, err := rollout.PackPreview(ctx, kube, current.Spec.ShardRules, found)
		for _, note := range notes {
			_, _ = fmt.Fprintf(a.ErrOut, "Note: %s.\n", note)
		}
		return func(r *rules.ShardRollout) (string, error) {
			r.Spec.Preview = preview
			return action(r)
		}, err
	})
	flags.add(cmd)
	return cmd
}

type previewFileFlags struct {
	file        string
	allowShared bool
}

// read returns nil if no file is named.
func (f *previewFileFlags) read(stdin io.Reader) (*result.Result, error) {
	if f.file == "" {
		return nil, nil
	}
	found, err := result.ReadFile(f.file, stdin)
	if err != nil || f.allowShared {
		return found, err
	}
	return found, rollout.CheckShared(found)
}

func (f *previewFileFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.allowShared, "allow-shared", false, "Take a --preview in which the new version destroys an object that belongs to no unit")
	cmd.Flags().StringVar(&f.file, "preview", "", `Output of "shardgate preview -o json" as a `+"`file`"+`, or - for standard input. Unchanged units go first, and those that it destroys wait to be allowed`)
	_ = cmd.MarkFlagFilename("preview", "json", "yaml")
}

func (a *app) runRolloutVerb(ctx context.Context, args []string, maker actionMaker, flags rolloutFlags) error {
	name := args[0]
	kube, err := a.client(ctx)
	if err != nil {
		return err
	}
	var current *rules.ShardRollout
	var done string
	var action rollout.Action
	if maker == nil {
		current, err = rollout.Get(ctx, kube, name)
	} else if action, err = maker(ctx, kube, args); err == nil {
		current, done, err = rollout.Apply(ctx, kube, name, action)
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
