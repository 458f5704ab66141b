package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/cli/manifest"
	"shardgate.dev/shardgate/sharding"
)

func newPlanCommand(a *app) *cobra.Command {
	var (
		files           []string
		systemNamespace string
		local           bool
		output          outputFormat
	)
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what a ShardRules or a ShardRollout would move",
		Long: `Show what a ShardRules or a ShardRollout would move, and why. This reads the cluster and changes
nothing. It decides with the controller's own code, and takes the rollouts in force into account.
Shardgate need not be installed. With --local, no cluster is needed either: the roots and the
namespaces then come from the files, such as the output of "kubectl get -o yaml".

For a ShardRules it lists each shard's units now and afterwards, every move with its reason, the
five largest units that have several roots, and the rules that match nothing. It warns about units
that would wait, would be unwatched, or for which a rule cannot be evaluated.

For a ShardRollout it lists what each step would move or pass over, and says where it would be
blocked. A ShardRules in the same input is used in place of the stored one. It is an error if
another rollout of those rules is active.

A file may hold up to 64 MiB of YAML or JSON, with several documents, comments and Lists. Objects
of other API groups are ignored without --local. An unknown field or an invalid spec is an error that names it.

You must be allowed to list the root kinds, namespaces, Shardgate's kinds, the Leases of the system
namespace, and any resources in versioning.unmarked.withChildren.`,
		Example: `  shardgate plan -f rules.yaml
  kustomize build . | shardgate plan -f - -o json
  shardgate plan --local -f rules.yaml -f rollout.yaml -f fleet.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var objects []*unstructured.Unstructured
			for _, file := range files {
				documents, err := manifest.ReadFile(file, a.In)
				if err != nil {
					return err
				}
				for _, document := range documents {
					objects = append(objects, document.Objects...)
				}
			}
			plan := func() (*sharding.Preview, error) {
				if local {
					return sharding.PlanLocal(cmd.Context(), objects)
				}
				config, err := a.connect(cmd.Context())
				if err != nil && !errors.Is(err, errNoCRDs) {
					return nil, err
				}
				return sharding.Plan(cmd.Context(), config, systemNamespace, objects)
			}
			preview, err := plan()
			if err != nil {
				return err
			}
			return output.print(a.Out, preview, func(out io.Writer) error { return printPreview(out, preview) })
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "`File` of YAML or JSON, or - for standard input. May be repeated")
	_ = cmd.MarkFlagRequired("filename")
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml", "json")
	cmd.Flags().BoolVar(&local, "local", false, "Use no cluster, and take the roots and namespaces from the files")
	addSystemNamespaceFlag(cmd, &systemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}

func printPreview(out io.Writer, preview *sharding.Preview) error {
	var text table
	for _, note := range preview.Notes {
		text.paragraph("Note: " + note + ".")
	}
	for _, planned := range preview.Rules {
		text.paragraph(fmt.Sprintf("ShardRules %s: %d of %d units would be moved or newly assigned.", planned.Name, len(planned.Moves), planned.Units))
		text.paragraph("SHARD", "NOW", "AFTER")
		for _, count := range planned.Shards {
			text.row(shardText(count.Shard), count.Before, count.After)
		}
		if len(planned.Moves) > 0 {
			text.paragraph("UNIT", "ROOTS", "FROM", "TO", "REASON")
		}
		for _, move := range planned.Moves {
			var from []string
			for _, shard := range move.From {
				from = append(from, shardText(shard))
			}
			text.row(move.Lead, move.Roots, cmp.Or(strings.Join(from, ","), "(new)"), shardText(move.To), move.Reason)
		}
		if len(planned.Largest) > 0 {
			text.paragraph("LARGEST UNITS", "ROOTS", "SHARD")
		}
		for _, unit := range planned.Largest {
			text.row(unit.Lead, unit.Roots, shardText(unit.To))
		}
		if len(planned.Unmatched) > 0 {
			text.paragraph("Rules that match nothing: " + strings.Join(planned.Unmatched, ", "))
		}
		for _, warning := range planned.Warnings {
			text.paragraph(yellow.paint(out, "Warning:") + " " + warning)
		}
	}
	for _, planned := range preview.Rollouts {
		printRolloutPreview(&text, planned)
		if planned.Blocked != "" {
			text.paragraph(yellow.paint(out, "Blocked:") + " " + planned.Blocked)
		}
	}
	return text.write(out)
}

func printRolloutPreview(text *table, planned sharding.RolloutPreview) {
	text.paragraph(fmt.Sprintf("ShardRollout %s: from %s to %s, with %d of %d units taken so far.", planned.Rollout, planned.From, planned.To, planned.Moved, planned.Units))
	if planned.AssumesWatching {
		text.row(fmt.Sprintf("The operator of %s watches none of them yet. This supposes that it will watch all.", planned.To))
	}
	text.paragraph("STEP", "UNIT", "OUTCOME")
	for _, step := range planned.Steps {
		for _, move := range step.Moves {
			outcome := "moves"
			if move.Last > 0 {
				outcome = fmt.Sprintf("moves last, in group %d", move.Last)
			}
			if move.Verdict != "" {
				outcome += " (preview: " + move.Verdict + ")"
			}
			text.row(step.Number, move.Lead, outcome)
		}
		for _, unit := range step.PassedOver {
			text.row(step.Number, unit.Lead, "passed over: "+unit.Message)
		}
		switch {
		case step.Blocked:
			text.row(step.Number, "-", "waits for what it has passed over")
		case step.Empty != "":
			text.row(step.Number, "-", "stops the rollout: "+step.Empty)
		case len(step.Moves) == 0:
			text.row(step.Number, "-", "nothing to move")
		}
	}
	for _, unit := range planned.SetAside {
		text.row("-", unit.Lead, "left out: "+unit.Message)
	}
}
