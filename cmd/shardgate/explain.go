package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/sharding"
)

func newExplainCommand(a *app) *cobra.Command {
	var (
		question sharding.Question
		output   outputFormat
	)
	cmd := &cobra.Command{
		Use:   "explain KIND/NAME",
		Short: "Say which shard has an object, and why",
		Long:  "Say which shard has an object, and why: its links, its root, the unit's lead, the rule, and the shards that had it before.",
		Example: `  shardgate explain elasticsearch/logs -n observability
  shardgate explain secret/logs-es-elastic-user -n observability -o json`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			question.Kind, question.Name, _ = strings.Cut(strings.Join(args, "/"), "/")
			if question.Kind == "" || question.Name == "" || strings.Contains(question.Name, "/") {
				return usageErrorf("name the object as KIND/NAME, and its namespace with -n")
			}
			config, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			if question.Namespace, _, err = a.kube.Namespace(); err != nil {
				return err
			}
			answer, err := sharding.Explain(cmd.Context(), config, question)
			if err != nil {
				return err
			}
			return output.print(a.Out, answer, func(out io.Writer) error { return printExplanation(out, answer) })
		},
	}
	cmd.Flags().StringVar(&question.Rules, "rules", "", "`Name` of the ShardRules to answer for, if several have a say")
	_ = cmd.RegisterFlagCompletionFunc("rules", a.completeRules)
	addOutputFlag(cmd, &output)
	return cmd
}

func printExplanation(out io.Writer, x *sharding.Explanation) error {
	var text table
	field := func(name, value string) {
		if value != "" {
			text.row(name+":", value)
		}
	}
	field("Object", fmt.Sprintf("%s (%s)", x.Object, x.Role))
	field("Rules", x.Rules)
	for _, root := range x.Links {
		note := ""
		if !root.Exists {
			note = " (does not exist)"
		} else if x.Role == sharding.RoleSplit {
			note = " (" + shardText(root.Shard) + ")"
		}
		field("Link", strings.Join(root.Via, ", then ")+note)
	}
	shard := x.Shard
	if x.Root != nil {
		field("Root", x.Root.String())
	}
	if x.Lead != nil {
		field("Lead", x.Lead.String())
		field("Rule", cmp.Or(x.Rule, "none"))
		shard = shardText(shard)
	}
	if x.Draining {
		shard += " (draining)"
	}
	field("Shard", shard)
	field("Reason", x.Reason)
	field("Before", strings.Join(x.Previous, ", "))
	field("Also in", strings.Join(x.AlsoIn, ", "))
	return text.write(out)
}
