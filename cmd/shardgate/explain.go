package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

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
names the unit's lead, the rule that placed the unit, its pins, and a rule that a rollout overrides.
It comes from the ShardAssignments, which are what the proxies obey. If admission calls are routed,
it also says which shard's webhooks judge the object.

It ends with the unit's last five moves, and a sample of the writes to the unit that proxies have
refused in the last 20 minutes.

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
			config, err := a.ask(cmd.Context(), &question, args)
			if err != nil {
				return err
			}
			answer, err := sharding.Explain(cmd.Context(), config, question)
			if err != nil {
				return err
			}
			return output.print(a.Out, answer, func(out io.Writer) error { return printExplanation(out, answer) })
		},
	}
	a.addQuestionFlags(cmd, &question)
	addOutputFlag(cmd, &output)
	return cmd
}

func (a *app) addQuestionFlags(cmd *cobra.Command, question *sharding.Question) {
	cmd.Flags().StringVar(&question.Rules, "rules", "", "`Name` of the ShardRules to use, if the object belongs to several")
	_ = cmd.RegisterFlagCompletionFunc("rules", a.completeRules)
	addSystemNamespaceFlag(cmd, &question.SystemNamespace)
}

// ask fills in the object that the arguments and -n name, and connects.
func (a *app) ask(ctx context.Context, question *sharding.Question, args []string) (*rest.Config, error) {
	question.Kind, question.Name, _ = strings.Cut(strings.Join(args, "/"), "/")
	if question.Kind == "" || question.Name == "" || strings.Contains(question.Name, "/") {
		return nil, usageErrorf("name the object as KIND/NAME, and its namespace with -n")
	}
	config, err := a.connect(ctx)
	if err != nil {
		return nil, err
	}
	question.Namespace, _, err = a.kube.Namespace()
	return config, err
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
	for _, warning := range answer.Warnings {
		field("Warning", warning)
	}
	for _, pin := range answer.Pins {
		field("Pin", fmt.Sprintf("%s to %s", pin.Root(), pin.Shard))
	}
	if answer.Admission != nil {
		field("Admission", answer.Admission.Reason)
	}
	field("Before", strings.Join(answer.Previous, ", "))
	field("Also in", strings.Join(answer.AlsoIn, ", "))
	for _, move := range answer.Moves {
		field("Moved", fmt.Sprintf("%s ago, from %s to %s: %s", age(move.Time.Time), shardText(move.From), shardText(move.To), move.Reason))
	}
	for _, write := range answer.Refused {
		field("Refused", fmt.Sprintf("%s ago, to %s: %s %s (%s, x%d)", age(write.Last.Time), write.Shard, write.Verb, write.Object, write.Reason, write.Count))
	}
	for _, unknown := range answer.Unknown {
		field("Unknown", unknown)
	}
	return text.write(out)
}
