package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/printers"

	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/rules"
)

const planHelp = `The command checks first, prints its plan, and then carries it out. If it is interrupted, run it again.`

// planFlags are the flags of the commands that make an upgrade.Plan.
type planFlags struct {
	dryRun, print   bool
	timeout         time.Duration
	systemNamespace string
	output          outputFormat
}

func (f *planFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "Make the checks and print the plan, but change nothing")
	cmd.Flags().BoolVar(&f.print, "print", false, "Write the manifests for Git, and change nothing. Run the command again once they are applied")
	cmd.Flags().DurationVar(&f.timeout, "timeout", 10*time.Minute, "Stop after this long, with exit code 1. 0 is no limit")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "print")
	addSystemNamespaceFlag(cmd, &f.systemNamespace)
	addOutputFlag(cmd, &f.output)
}

type planner func(context.Context, upgrade.Cluster) (*upgrade.Plan, error)

// runPlan makes a plan, and prints it, prints its manifests or carries it out.
func (a *app) runPlan(ctx context.Context, flags planFlags, makePlan planner) error {
	plan, err := a.carryOut(ctx, flags, makePlan)
	if err != nil || flags.print {
		return err
	}
	return flags.output.print(a.Out, plan, func(out io.Writer) error {
		if flags.dryRun {
			plan.Outcome = "This was a dry run, and nothing has changed."
		}
		_, err := fmt.Fprintln(out, plan.Outcome)
		return err
	})
}

// carryOut is runPlan without the last word.
func (a *app) carryOut(ctx context.Context, flags planFlags, makePlan planner) (*upgrade.Plan, error) {
	ctx, cancel := withTimeoutFlag(ctx, flags.timeout)
	defer cancel()
	kube, err := a.client(ctx)
	if errors.Is(err, errNoCRDs) {
		return nil, errors.New("this cluster does not have Shardgate: run `shardgate install --image IMAGE`")
	} else if err != nil {
		return nil, err
	}
	plan, err := makePlan(ctx, upgrade.Cluster{Client: kube, SystemNamespace: flags.systemNamespace, Progress: a.ErrOut})
	if err == nil && !flags.print {
		err = plan.Verify(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, note := range plan.Notes {
		_, _ = fmt.Fprintln(a.ErrOut, yellow.paint(a.ErrOut, "note:"), note)
	}
	if flags.print {
		return plan, a.printManifests(ctx, plan, flags.output)
	}
	progress := a.Out
	if flags.output != "" {
		progress = a.ErrOut
	}
	if err := plan.Describe(progress); err != nil || flags.dryRun {
		return plan, err
	}
	return plan, plan.Run(ctx, progress)
}

func (a *app) printManifests(ctx context.Context, plan *upgrade.Plan, format outputFormat) error {
	commit, obsolete, err := plan.Manifests(ctx)
	if err != nil {
		return err
	}
	for _, name := range obsolete {
		_, _ = fmt.Fprintln(a.ErrOut, "take out of Git:", name)
	}
	if format == "json" {
		list := &unstructured.UnstructuredList{}
		list.SetAPIVersion("v1")
		list.SetKind("List")
		for _, object := range commit {
			list.Items = append(list.Items, *object)
		}
		return format.print(a.Out, list, nil)
	}
	var printer printers.YAMLPrinter
	for _, object := range commit {
		if err := printer.PrintObj(object, a.Out); err != nil {
			return err
		}
	}
	return nil
}

// withTimeoutFlag applies the value of --timeout, for which 0 is no limit.
func withTimeoutFlag(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("--timeout of %s passed", timeout))
}

// rulesArgument accepts the one argument of the commands that follow adopt.
func rulesArgument(_ *cobra.Command, args []string) error {
	if len(args) != 1 || len(validation.IsDNS1123Subdomain(args[0])) > 0 {
		return errors.New("name one ShardRules, as `shardgate adopt` created it: `kubectl get shardrules` lists them")
	}
	return nil
}

func (a *app) completeAdopted(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	var list rules.ShardRulesList
	if kube, err := a.client(cmd.Context()); err == nil && len(args) == 0 && kube.List(cmd.Context(), &list) == nil {
		for _, shardRules := range list.Items {
			if len(shardRules.Spec.Pods) > 0 {
				names = append(names, shardRules.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
