package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/internal/cli/learn"
	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/rules"
)

func newLearnCommand(a *app) *cobra.Command {
	var (
		workloads []upgrade.WorkloadName
		output    outputFormat
	)
	cmd := &cobra.Command{
		Use:   "learn WORKLOAD...",
		Short: "Work out the description of a running operator",
		Long: `Work out the description of a running operator, from its roles, its CRDs and the live objects. Name each of its workloads, as deployment/NAME or statefulset/NAME. This changes nothing, and Shardgate does not have to be installed.

It prints a ShardRules with the evidence for each line as a comment. Check each comment that starts with DOUBT. The more kinds and features your objects use, the more it finds.

You must be allowed to list CRDs, roles and their bindings, Leases, the operator's kinds, and the kinds that it creates. Of Secrets it reads only the metadata.`,
		Example: `  shardgate learn deployment/my-operator -n operators > my-operator.yaml`,
		Args:    workloadArgs(&workloads),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := a.connect(cmd.Context())
			if err != nil && !errors.Is(err, errNoCRDs) {
				return err
			}
			c, err := newClient(config)
			if err != nil {
				return err
			}
			learned, err := a.learn(cmd.Context(), upgrade.Cluster{Client: c}, workloads)
			if err != nil {
				return err
			}
			if preset := learned.Preset(); preset != "" {
				a.note("this is the operator of the preset %s, which was written from its source: prefer that", preset)
			}
			return output.print(a.Out, learned, func(out io.Writer) error { return learned.Write(out, workloads[0].Name) })
		},
	}
	addOutputFlag(cmd, &output)
	return cmd
}

func (a *app) note(format string, args ...any) {
	_, _ = fmt.Fprintln(a.ErrOut, yellow.paint(a.ErrOut, "note:"), fmt.Sprintf(format, args...))
}

// workloadArgs parses a command's arguments, of which there must be at least one.
func workloadArgs(names *[]upgrade.WorkloadName) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New("name the operator's workload, as deployment/NAME or statefulset/NAME")
		}
		for _, arg := range args {
			name, err := upgrade.ParseWorkload(arg)
			if err != nil {
				return err
			}
			*names = append(*names, name)
		}
		return nil
	}
}

func (a *app) learn(ctx context.Context, cluster upgrade.Cluster, names []upgrade.WorkloadName) (*learn.Description, error) {
	namespace, _, err := a.kube.Namespace()
	if err != nil {
		return nil, err
	}
	var workloads []learn.Workload
	for _, name := range names {
		template, err := cluster.Template(ctx, namespace, name)
		if err != nil {
			return nil, fmt.Errorf("%w in namespace %s: check -n, and find the operator with `kubectl get deployments,statefulsets -A`", err, namespace)
		}
		workloads = append(workloads, learn.Workload{Namespace: namespace, Name: name.Name, Template: template})
	}
	return learn.Learn(ctx, cluster, workloads)
}

// recognize describes an operator for `adopt`: by its preset if it has one, and else by what can be learned.
func (a *app) recognize(ctx context.Context, cluster upgrade.Cluster, names []upgrade.WorkloadName) (*rules.ShardRulesSpec, error) {
	learned, err := a.learn(ctx, cluster, names)
	if learned != nil && learned.Preset() != "" {
		a.note("this is the operator of the preset %s, which is used", learned.Preset())
		return &rules.ShardRulesSpec{Preset: []string{learned.Preset()}}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%w. Or say what the operator reconciles, with --rules-file or with --preset (%s)", err, strings.Join(rules.Presets(), ", "))
	}
	a.note("the operator has no preset, so this description was learned from the cluster. Check its doubts before the first upgrade:")
	return &rules.ShardRulesSpec{Operator: learned.Operator()}, learned.Write(a.ErrOut, names[0].Name)
}
