package main

import (
	"cmp"
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"shardgate.dev/shardgate/internal/cli/upgrade"
	"shardgate.dev/shardgate/rules"
)

func newAdoptCommand(a *app) *cobra.Command {
	var (
		flags     planFlags
		options   upgrade.AdoptOptions
		presets   []string
		rulesFile string
	)
	cmd := &cobra.Command{
		Use:   "adopt WORKLOAD...",
		Short: "Put a running operator behind the proxy",
		Long: `Put a running operator behind the proxy. Name each of its workloads, as deployment/NAME or statefulset/NAME. With neither --preset nor --rules-file, it recognises an operator that has a preset, and describes any other as "shardgate learn" does.

This creates a ShardRules that selects the operator's Pods, grants the controller and the proxy their permissions, and deletes the Pods once, so that they come back with a proxy. The workloads are not edited. From then on, a Pod with another image is refused until you run "shardgate upgrade begin".

` + planHelp,
		Example: `  shardgate adopt statefulset/elastic-operator -n elastic-system --preset eck
  shardgate adopt deploy/k8ssandra-operator deploy/k8ssandra-operator-cass-operator -n k8ssandra --preset k8ssandra
  shardgate adopt deployment/my-operator -n operators --rules-file my-operator.yaml --dry-run`,
		Args: workloadArgs(&options.Workloads),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := describeOperator(&options, presets, rulesFile, a.In); err != nil {
				return err
			}
			if err := cmp.Or(checkNameFlag("name", options.Name), checkNameFlag("shard", options.Shard)); err != nil {
				return err
			}
			return a.runPlan(cmd.Context(), flags, func(ctx context.Context, cluster upgrade.Cluster) (*upgrade.Plan, error) {
				if options.Namespace, _, err = a.kube.Namespace(); err != nil {
					return nil, err
				}
				options.Recognize = func(ctx context.Context) (*rules.ShardRulesSpec, error) {
					return a.recognize(ctx, cluster, options.Workloads)
				}
				return cluster.Adopt(ctx, options)
			})
		},
	}
	cmd.Flags().StringSliceVar(&presets, "preset", nil, "`Names` of built-in descriptions of the operator: "+strings.Join(rules.Presets(), ", "))
	cmd.Flags().StringVar(&rulesFile, "rules-file", "", "`File` with a ShardRules that describes the operator. It needs only roots, and leases if the operator elects a leader")
	cmd.Flags().StringVar(&options.Name, "name", "", "`Name` of the ShardRules. One that exists is used as it is. Default: the name in --rules-file, the preset, or the workload's name")
	cmd.Flags().StringVar(&options.Shard, "shard", "", "`Name` of the operator's shard. Default: the version in its image's tag, such as v3-4-1, or else stable")
	cmd.Flags().StringSliceVar(&options.Containers, "container", nil, "`Names` of the operator's container in each workload that has several")
	cmd.Flags().BoolVar(&options.KeepToken, "keep-token", false, "Leave the service account's token in the operator's container, for an operator that shows it to other systems")
	cmd.Flags().BoolVar(&options.KeepUser, "keep-user", false, "Set no runAsUser, for platforms such as OpenShift that give all containers of a Pod the same")
	addRoutingFlag(cmd, &options.WebhookRouting, rules.RoutingAuto)
	flags.add(cmd)
	_ = cmd.MarkFlagFilename("rules-file", "yaml", "yml", "json")
	_ = cmd.RegisterFlagCompletionFunc("preset", cobra.FixedCompletions(rules.Presets(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// describeOperator fills in the spec and the name from --preset and --rules-file.
func describeOperator(options *upgrade.AdoptOptions, presets []string, file string, stdin io.Reader) error {
	described, err := readDescription(presets, file, stdin)
	if err != nil {
		return err
	}
	if file != "" || len(presets) > 0 {
		options.Spec = &described.Spec
	}
	options.Name = cmp.Or(options.Name, described.Name, cmp.Or(presets...), options.Workloads[0].Name)
	return nil
}

// checkNameFlag refuses a name that cannot be part of other names and of labels. An empty one is left to its default.
func checkNameFlag(flag, name string) error {
	if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
		return usageErrorf("%q cannot be a name: pass --%s with up to 63 lower-case letters, digits and hyphens", name, flag)
	}
	return nil
}
