package main

import (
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
		output          outputFormat
	)
	cmd := &cobra.Command{
		Use:   "plan -f FILE",
		Short: "Show what a ShardRules or a ShardRollout would move",
		Long:  "Show what a ShardRules or a ShardRollout would move, and why. It judges with the controller's own code, and changes nothing.",
		Example: `  shardgate plan -f rules.yaml
  kustomize build . | shardgate plan -f - -o json`,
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
			config, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			preview, err := sharding.Plan(cmd.Context(), config, systemNamespace, objects)
			if err != nil {
				return err
			}
			return output.print(a.Out, preview, func(out io.Writer) error { return printPreview(out, preview) })
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "`File` of YAML or JSON, or - for standard input. May be repeated")
	_ = cmd.MarkFlagRequired("filename")
	_ = cmd.MarkFlagFilename("filename", "yaml", "yml", "json")
	addSystemNamespaceFlag(cmd, &systemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}

func printPreview(out io.Writer, preview *sharding.Preview) error {
	var text table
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
			from := []string{"(new)"}
			for i, shard := range move.From {
				from = append(from[:i], shardText(shard))
			}
			text.row(move.Lead, move.Roots, strings.Join(from, ","), shardText(move.To), move.Reason)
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
	}
	return text.write(out)
}
