package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/rules"
)

// startFlags describe a new ShardRollout.
type startFlags struct {
	steps                              string
	preview                            previewFileFlags
	last                               []string
	manual                             bool
	maxInFlight                        uint16
	soak, minHealthy, progressDeadline time.Duration
}

func newRolloutStartCommand(a *app) *cobra.Command {
	var (
		flags planFlags
		start startFlags
		wait  bool
	)
	cmd := &cobra.Command{
		Use:   "start RULES",
		Short: "Move the units from the copy to the new version",
		Long: `Move the units from the copy to the new version, after "shardgate upgrade begin" and your own upgrade of the operator.

This waits until the new version runs, lets its shard admit no other image, and creates a ShardRollout with the name of the ShardRules. For analysis and the other fields that have no flag, edit what --print writes and apply that. With --wait, --timeout also limits the rollout itself, but only if you set it.

` + planHelp + "\n\n" + rolloutExitCodes,
		Example: `  shardgate rollout start eck --steps ns:staging,25%,100% --last tier=critical --wait
  shardgate rollout start eck --steps 1,10,100% --manual --min-healthy 2m
  shardgate rollout start eck --preview preview.json`,
		Args:              rulesArgument,
		ValidArgsFunction: a.completeAdopted,
		RunE: func(cmd *cobra.Command, args []string) error {
			spec, err := start.spec()
			if err != nil {
				return err
			}
			preview, err := start.preview.read(a.In)
			if err != nil {
				return err
			}
			makePlan := func(ctx context.Context, cluster upgrade.Cluster) (*upgrade.Plan, error) {
				return cluster.Start(ctx, args[0], spec, preview)
			}
			if !wait || flags.dryRun || flags.print {
				return a.runPlan(cmd.Context(), flags, makePlan)
			}
			ctx, cancel := cmd.Context(), func() {}
			if cmd.Flags().Changed("timeout") {
				ctx, cancel = withTimeoutFlag(ctx, flags.timeout)
			}
			defer cancel()
			if _, err := a.carryOut(ctx, flags, makePlan); err != nil {
				return err
			}
			return a.runRolloutVerb(ctx, args, nil, rolloutFlags{wait: true, output: flags.output})
		},
	}
	cmd.Flags().StringVar(&start.steps, "steps", "1,25%,100%", "`List` of steps, each of which includes those before it: ns:NAMESPACE (globs, joined by +), a number of units, or a share. The last is 100%")
	cmd.Flags().StringArrayVar(&start.last, "last", nil, "Label `selector` for the units that wait for the final step. Repeat it for groups that follow each other")
	cmd.Flags().BoolVar(&start.manual, "manual", false, `Stop after each step but the last, until "shardgate rollout promote"`)
	cmd.Flags().DurationVar(&start.soak, "soak", 0, "How long to wait after each step, unless --manual is set")
	cmd.Flags().Uint16Var(&start.maxInFlight, "max-in-flight", 1, "`Number` of units that may have moved without having been healthy for --min-healthy")
	cmd.Flags().DurationVar(&start.minHealthy, "min-healthy", 30*time.Second, "How long a moved unit must stay healthy. Set it above the time that the new version takes to start changing a unit")
	cmd.Flags().DurationVar(&start.progressDeadline, "progress-deadline", 30*time.Minute, "How long one unit may take to become healthy before the rollout pauses")
	start.preview.add(cmd)
	cmd.Flags().BoolVar(&wait, "wait", false, waitUsage)
	flags.add(cmd)
	return cmd
}

func (f startFlags) spec() (rules.ShardRolloutSpec, error) {
	spec := rules.ShardRolloutSpec{
		MaxInFlight: int32(f.maxInFlight), MinHealthy: &metav1.Duration{Duration: f.minHealthy}, ProgressDeadline: &metav1.Duration{Duration: f.progressDeadline},
	}
	if f.maxInFlight == 0 || f.minHealthy < 0 || f.soak < 0 || f.progressDeadline <= 0 {
		return spec, usageErrorf("--max-in-flight and --progress-deadline must be above 0, and no duration may be negative")
	}
	var err error
	if spec.Steps, err = rollout.ParseSteps(f.steps); err != nil {
		return spec, usageErrorf("--steps: %w", err)
	}
	for i := range spec.Steps {
		if f.soak > 0 {
			spec.Steps[i].Soak = &metav1.Duration{Duration: f.soak}
		}
	}
	for _, text := range f.last {
		match, err := rollout.ParseLast(text)
		if err != nil {
			return spec, usageErrorf("--last: %w", err)
		}
		spec.Last = append(spec.Last, match)
	}
	if f.manual {
		spec.ValidationMode = rules.ValidationManual
	}
	return spec, nil
}
