package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/internal/cli/verify"
	"shardgate.dev/shardgate/rules"
)

// verifyExitCodes are those that preview has for the like verdicts.
var verifyExitCodes = map[verify.Verdict]int{verify.Inconclusive: 4, verify.Failed: 5}

func newVerifyCommand(a *app) *cobra.Command {
	var (
		options              = verify.Options{Progress: a.ErrOut}
		presets, files       []string
		rulesName, rulesFile string
		output               outputFormat
	)
	cmd := &cobra.Command{
		Use:   "verify -n NAMESPACE -f SAMPLES --old COMMAND --new COMMAND",
		Short: "Try a description of an operator on two real versions of it",
		Long: `Run two versions of an operator on this machine, each behind a proxy, and take your samples through
create, move, move back, a restart of each version and delete. Report the objects that were harmed.

The scratch namespace must be empty or not exist, and is cleaned up afterwards. The operators can
change nothing outside it through the kubeconfig that they are given. Each command is run by sh, with
KUBECONFIG and NAMESPACE set. Use a cluster in which no other instance of the operator watches that namespace.

The exit code is 0 if the verdict is passed, 4 if it is inconclusive and 5 if it is failed.`,
		Example: `  shardgate verify -n scratch --rules-file rules.yaml -f samples.yaml --old ./operator-1.4 --new ./operator-1.5
  shardgate verify -n scratch --preset eck -f samples.yaml -o json \
    --old './eck-3.4.1 manager --operator-namespace $NAMESPACE' \
    --new './eck-3.5.0 manager --operator-namespace $NAMESPACE'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			options.Namespace = a.overrides.Context.Namespace
			if err := checkVerifyFlags(options); err != nil {
				return err
			}
			if options.Operator, err = a.operatorToVerify(cmd.Context(), presets, rulesName, rulesFile); err != nil {
				return err
			}
			for _, file := range files {
				samples, err := manifest.ReadObjects(file, a.In)
				if err != nil {
					return err
				}
				options.Samples = append(options.Samples, samples...)
			}
			if options.Config, err = a.connect(cmd.Context()); err != nil {
				return err
			}
			return a.runVerify(cmd.Context(), options, output)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&presets, "preset", nil, "`Names` of built-in descriptions of the operator: "+strings.Join(rules.Presets(), ", "))
	flags.StringVar(&rulesFile, "rules-file", "", "`File` with a ShardRules that describes the operator. Its shards and rules are not used")
	flags.StringVar(&rulesName, "rules", "", "`Name` of a ShardRules in the cluster that describes the operator. It is only read")
	flags.StringArrayVarP(&files, "filename", "f", nil, "`File` of samples, or - for standard input: roots, and whatever else the operator needs in its namespace. May be repeated")
	flags.StringArrayVar(&options.Old, "old", nil, "Shell `command` that runs the old version. Repeat it for an operator of several programs")
	flags.StringArrayVar(&options.New, "new", nil, "Shell `command` that runs the new version. Repeat it likewise")
	flags.DurationVar(&options.Quiet, "quiet-period", 15*time.Second, "How long nothing may change before a step counts as at rest")
	flags.DurationVar(&options.Timeout, "timeout", 10*time.Minute, "How long each step may take")
	flags.BoolVar(&options.SkipHealth, "skip-health", false, "Go on with roots that do not become healthy, as in a cluster that runs no Pods")
	flags.StringArrayVar(&options.Ignore, "ignore", nil, "`KIND/NAME` of objects whose changes are no harm, such as 'secret/*-config'. May be repeated")
	flags.StringVar(&options.Logs, "logs", "", "`Folder` for the logs of the commands. Default: a temporary one, which is kept unless the verdict is passed")
	addOutputFlag(cmd, &output)
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("filename"), cmd.MarkFlagRequired("old"), cmd.MarkFlagRequired("new")))
	cmd.MarkFlagsOneRequired("preset", "rules", "rules-file")
	cmd.MarkFlagsMutuallyExclusive("rules", "preset")
	cmd.MarkFlagsMutuallyExclusive("rules", "rules-file")
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(rules.Presets(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func checkVerifyFlags(options verify.Options) error {
	if options.Namespace == "" {
		return usageErrorf("name the scratch namespace with -n: one that is empty, or does not exist")
	}
	if options.Quiet <= 0 || options.Timeout < 2*options.Quiet {
		return usageErrorf("--quiet-period must be above 0, and --timeout at least twice as long")
	}
	for _, pattern := range options.Ignore {
		if _, err := path.Match(pattern, ""); err != nil || strings.Count(pattern, "/") != 1 {
			return usageErrorf("--ignore %q is not a pattern: write KIND/NAME, such as 'secret/*-config'", pattern)
		}
	}
	return checkNameFlag("namespace", options.Namespace)
}

func (a *app) operatorToVerify(ctx context.Context, presets []string, name, file string) (rules.Operator, error) {
	if name == "" {
		described, err := readDescription(presets, file, a.In)
		if err != nil {
			return rules.Operator{}, err
		}
		return described.Spec.EffectiveOperator()
	}
	cluster, err := a.client(ctx)
	if err != nil {
		return rules.Operator{}, err
	}
	var stored rules.ShardRules
	if err := cluster.Get(ctx, client.ObjectKey{Name: name}, &stored); err != nil {
		return rules.Operator{}, fmt.Errorf("%w: `kubectl get shardrules` lists them", err)
	}
	return stored.Spec.EffectiveOperator()
}

func (a *app) runVerify(ctx context.Context, options verify.Options, output outputFormat) (err error) {
	temporary := options.Logs == ""
	if temporary {
		options.Logs, err = os.MkdirTemp("", "shardgate-verify-logs-")
	} else {
		err = os.MkdirAll(options.Logs, 0o700)
	}
	if err != nil {
		return err
	}
	report, err := verify.Run(ctx, options)
	if logs, _ := os.ReadDir(options.Logs); temporary && (len(logs) < 2 || report != nil && report.Verdict == verify.Passed) {
		_ = os.RemoveAll(options.Logs) // No command has run, or nothing needs explaining.
	} else if len(logs) > 0 {
		_, _ = fmt.Fprintln(a.ErrOut, "the logs are in", options.Logs)
	}
	if report == nil {
		return err
	}
	err = errors.Join(err, output.print(a.Out, report, func(out io.Writer) error { return printVerification(out, report) }))
	if code := verifyExitCodes[report.Verdict]; code != 0 {
		return exitError{code: code, err: err}
	}
	return err
}

func printVerification(out io.Writer, report *verify.Report) error {
	var t table
	t.row("STEP", "TIME", "CHANGES")
	for _, step := range report.Steps {
		t.row(step.Name, time.Duration(step.Seconds)*time.Second, step.Changes)
	}
	findings := func(heading string, list []verify.Finding) {
		if len(list) > 0 {
			t.paragraph(heading, "WHAT", "STEP", "DETAIL")
		}
		for _, f := range list {
			t.row(f.Kind+"/"+f.Name, f.Harm, f.Step, f.Detail)
		}
	}
	findings("TOLERATED", report.Tolerated)
	findings("HARMED", report.Harmed)
	for _, split := range report.Splits {
		t.paragraph("Split: " + split)
	}
	for _, note := range report.Notes {
		t.paragraph("Note: " + note)
	}
	if report.Reason != "" {
		t.paragraph("Stopped: " + report.Reason)
	}
	t.paragraph(map[verify.Verdict]string{
		verify.Passed:       green.paint(out, "Passed") + fmt.Sprintf(": every step came to rest, and none of %d objects was harmed.", report.Objects),
		verify.Inconclusive: yellow.paint(out, "Inconclusive") + ": the exercise could not be completed.",
		verify.Failed:       red.paint(out, "Failed") + ": do not move a fleet with this description of the operator.",
	}[report.Verdict])
	return t.write(out)
}
