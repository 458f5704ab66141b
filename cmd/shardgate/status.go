package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

const statusEvery = 500 * time.Millisecond

func newStatusCommand(a *app) *cobra.Command {
	var (
		watch  bool
		output outputFormat
	)
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show each shard's units and proxies",
		Long:  "Show each shard's units and proxies, for one ShardRules or for all, and whether every unit is where the rules put it.",
		Example: `  shardgate status
  shardgate status eck --watch`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeRules,
		RunE: func(cmd *cobra.Command, args []string) error {
			cluster, err := a.client(cmd.Context())
			if err != nil {
				return err
			}
			name := strings.Join(args, "")
			var shown []byte
			var separator string
			err = wait.PollUntilContextCancel(cmd.Context(), statusEvery, true, func(ctx context.Context) (bool, error) {
				all, err := sharding.ListRules(ctx, cluster, name)
				if err != nil {
					if shown != nil && ctx.Err() == nil {
						a.log.Warn("cannot read the status", "error", err)
						return false, nil
					}
					return false, err
				}
				var next bytes.Buffer
				err = output.print(&next, statusValue(all, name), func(out io.Writer) error { return statusText(all, a.Out).write(out) })
				if err != nil || bytes.Equal(next.Bytes(), shown) {
					return false, err
				}
				_, err = fmt.Fprint(a.Out, separator, next.String())
				shown, separator = next.Bytes(), map[outputFormat]string{"": "\n", "yaml": "---\n"}[output]
				return !watch, err
			})
			if watch && cmd.Context().Err() != nil {
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print again at each change, until interrupted")
	addOutputFlag(cmd, &output)
	return cmd
}

// statusValue is what kubectl get would print: the one object that was named, else a list.
func statusValue(all []rules.ShardRules, name string) any {
	for i := range all {
		all[i].SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRules"))
		all[i].ManagedFields = nil
	}
	if name != "" {
		return all[0]
	}
	list := rules.ShardRulesList{Items: append([]rules.ShardRules{}, all...)}
	list.SetGroupVersionKind(rules.GroupVersion.WithKind("ShardRulesList"))
	return list
}

func statusText(all []rules.ShardRules, terminal io.Writer) *table {
	text := &table{}
	if len(all) == 0 {
		text.paragraph("There is no ShardRules yet. Try one with `shardgate plan -f FILE`, then apply it.")
	}
	for _, shardRules := range all {
		status := shardRules.Status
		switch ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady); {
		case ready == nil || status.ObservedGeneration != shardRules.Generation:
			text.paragraph(fmt.Sprintf("%s: %s: the controller has not seen the latest spec. If this lasts, run `shardgate doctor`", shardRules.Name, yellow.paint(terminal, "Pending")))
		case ready.Status == metav1.ConditionTrue:
			text.paragraph(fmt.Sprintf("%s: %s: %s", shardRules.Name, green.paint(terminal, "Ready"), ready.Message))
		default:
			text.paragraph(fmt.Sprintf("%s: %s: %s", shardRules.Name, red.paint(terminal, ready.Reason), ready.Message))
		}
		if len(status.Shards) == 0 {
			continue
		}
		text.row("  SHARD", "UNITS", "UNHEALTHY", "UNWATCHED", "PROXIES")
		for _, shard := range status.Shards {
			name := "  " + shard.Name
			if status.Configuration != nil && shard.Name == status.Configuration.DefaultShard {
				name += " (default)"
			}
			text.row(name, shard.Units, shard.Unhealthy, shard.Unwatched, shard.LiveProxies)
		}
		text.row(fmt.Sprintf("  %d moving, %d held", status.Moving, status.Held))
		for _, split := range status.Splits {
			text.row("  Split: " + split)
		}
	}
	return text
}

// completeRules completes the name of a ShardRules.
func (a *app) completeRules(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cluster, err := a.client(cmd.Context()); err == nil {
		all, _ := sharding.ListRules(cmd.Context(), cluster, "")
		for _, shardRules := range all {
			names = append(names, shardRules.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
