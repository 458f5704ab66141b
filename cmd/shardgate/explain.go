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
		Long: `Say which shard has an object, and why. The answer follows the object's links to its root, and
names the unit's lead, the rule that placed the unit, and the shards that had it before. It comes
from the ShardAssignments, which are what the proxies obey. If admission calls are routed, it also
says which shard's webhooks judge the object.

KIND is written as for kubectl. If the object belongs to several ShardRules, the answer is for
the first, and names the others.

With -o json, "reason" is always present, and "shard" depends on "role":

- For a root or a child it is the unit's shard, or empty if the unit is held or not assigned yet.
- For an orphan or a singleton it is the one shard that may write the object.
- It is empty for a split object, which no shard may write, and for a shared one, which all may.`,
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
	cmd.Flags().StringVar(&question.Rules, "rules", "", "`Name` of the ShardRules to answer for, if the object belongs to several")
	_ = cmd.RegisterFlagCompletionFunc("rules", a.completeRules)
	addOutputFlag(cmd, &output)
	return cmd
}

func printExplanation(out io.Writer, answer *sharding.Explanation) error {
	var text table
	field := func(name, value string) {
		if value != "" {
			text.row(name+":", value)
		}
	}
	field("Object", fmt.Sprintf("%s (%s)", answer.Object, answer.Role))
	field("Rules", answer.Rules)
	for _, root := range answer.Links {
		note := ""
		if !root.Exists {
			note = " (does not exist)"
		} else if answer.Role == sharding.RoleSplit {
			note = " (" + shardText(root.Shard) + ")"
		}
		field("Link", strings.Join(root.Via, ", then ")+note)
	}
	shard := answer.Shard
	if answer.Root != nil {
		field("Root", answer.Root.String())
	}
	if answer.Lead != nil {
		field("Lead", answer.Lead.String())
		field("Rule", cmp.Or(answer.Rule, "none"))
		shard = shardText(shard)
	}
	if answer.Draining {
		shard += " (draining)"
	}
	field("Shard", shard)
	field("Reason", answer.Reason)
	if answer.Admission != nil {
		field("Admission", answer.Admission.Reason)
	}
	field("Before", strings.Join(answer.Previous, ", "))
	field("Also in", strings.Join(answer.AlsoIn, ", "))
	return text.write(out)
}
