package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/wait"

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

const statusPollInterval = 500 * time.Millisecond

func newStatusCommand(a *app) *cobra.Command {
	var (
		watch  bool
		output outputFormat
	)
	cmd := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show each shard's units and proxies, and what needs attention",
		Long: `Show each shard's units and proxies, for the ShardRules called NAME or for all of them. It also
says whether every operator can write its units, and how old these facts are. Below that come the
rollouts, the pins and the warnings, such as a tripped breaker or a failover.

With -o, it prints the ShardRules as kubectl get would. The exit code does not depend on readiness.
For that, use "kubectl wait --for=condition=Ready shardrules/NAME".`,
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
			var shown []statusKey
			var separator string
			err = wait.PollUntilContextCancel(cmd.Context(), statusPollInterval, true, func(ctx context.Context) (bool, error) {
				all, err := sharding.ListRules(ctx, cluster, name)
				if err != nil {
					// A watch that has printed once outlasts an outage of the API server.
					if shown != nil && ctx.Err() == nil {
						a.log.Warn("cannot read the status", "error", err)
						return false, nil
					}
					return false, err
				}
				var rollouts map[string][]string
				if output == "" {
					rollouts = a.rolloutLines(ctx, cluster, all)
				}
				if ctx.Err() != nil { // The rollouts of an interrupted read would be printed as unknown.
					return false, ctx.Err()
				}
				keys := statusKeys(all, rollouts)
				if shown != nil && equality.Semantic.DeepEqual(keys, shown) {
					return false, nil
				}
				var next bytes.Buffer
				if err := output.print(&next, statusValue(all, name), func(out io.Writer) error { return statusText(all, rollouts, a.Out).write(out) }); err != nil {
					return false, err
				}
				_, err = fmt.Fprint(a.Out, separator, next.String())
				shown, separator = keys, map[outputFormat]string{"": "\n", "yaml": "---\n"}[output]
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

// statusKey is the part of a ShardRules whose change makes --watch print again. It leaves out the time of the
// heartbeat, which changes every few seconds, and keeps only whether the heartbeat has stopped.
type statusKey struct {
	Name       string
	Generation int64
	Status     rules.ShardRulesStatus
	Stale      bool
	Rollouts   []string
}

func statusKeys(all []rules.ShardRules, rollouts map[string][]string) []statusKey {
	keys := make([]statusKey, len(all))
	for i, shardRules := range all {
		keys[i] = statusKey{shardRules.Name, shardRules.Generation, shardRules.Status, heartbeat.Stopped(&shardRules.Status), rollouts[shardRules.Name]}
		keys[i].Status.LastHeartbeatTime = nil
	}
	return keys
}

// statusValue returns what kubectl get would print: the object if one was named, and otherwise a list.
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

// statusText lays out the status for people. It writes nothing to terminal, which only decides whether to use colour.
func statusText(all []rules.ShardRules, rollouts map[string][]string, terminal io.Writer) *table {
	text := &table{}
	if len(all) == 0 {
		text.paragraph("There is no ShardRules yet. Try one with `shardgate plan -f FILE`, then apply it.")
	}
	for _, shardRules := range all {
		status := shardRules.Status
		var headline metav1.Condition
		switch ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady); {
		case heartbeat.Stopped(&status):
			text.paragraph(fmt.Sprintf("%s: %s: no controller has confirmed this status for %s. Run `shardgate doctor`", shardRules.Name, red.paint(terminal, "Stale"), heartbeat.Age(&status)))
		case ready == nil || status.ObservedGeneration != shardRules.Generation:
			text.paragraph(fmt.Sprintf("%s: %s: the controller has not seen the latest spec. If this lasts, run `shardgate doctor`", shardRules.Name, yellow.paint(terminal, "Pending")))
		case ready.Status == metav1.ConditionTrue:
			text.paragraph(fmt.Sprintf("%s: %s: %s", shardRules.Name, green.paint(terminal, "Ready"), ready.Message))
		default:
			headline = *ready
			text.paragraph(fmt.Sprintf("%s: %s: %s", shardRules.Name, red.paint(terminal, ready.Reason), ready.Message))
		}
		addShards(text, &status)
		addIncidents(text, &shardRules, headline, rollouts[shardRules.Name], terminal)
	}
	return text
}

func addShards(text *table, status *rules.ShardRulesStatus) {
	if len(status.Shards) == 0 {
		return
	}
	text.row("  SHARD", "UNITS", "UNHEALTHY", "UNWATCHED", "PROXIES", "OPERATOR", "ADMISSION")
	for _, shard := range status.Shards {
		name := "  " + shard.Name
		if status.Configuration != nil && shard.Name == status.Configuration.DefaultShard {
			name += " (default)"
		}
		text.row(name, shard.Units, shard.Unhealthy, shard.Unwatched, shard.LiveProxies, operatorText(shard, status), admissionText(shard))
	}
	text.row(fmt.Sprintf("  %d moving, %d held, %s", status.Moving, status.Held, ageText(status)))
	for _, split := range status.Splits {
		text.row("  Split: " + split)
	}
}

func operatorText(shard rules.ShardStatus, status *rules.ShardRulesStatus) string {
	switch {
	case shard.LiveProxies == 0:
		return "-"
	case shard.NoClientSince != nil:
		return "absent for " + duration.HumanDuration(time.Since(shard.NoClientSince.Time))
	case status.LastHeartbeatTime == nil: // A controller too old to write heartbeats does not report clients either.
		return "unknown"
	default:
		return "connected"
	}
}

func admissionText(shard rules.ShardStatus) string {
	switch {
	case shard.LiveProxies == 0:
		return "-"
	case shard.Admission == rules.AdmissionRouted:
		return "routed"
	case shard.Admission == rules.AdmissionPartlyRouted:
		return "partly routed"
	case shard.Admission == rules.AdmissionNoWebhook:
		return "no webhook"
	default:
		return "not routed"
	}
}

func ageText(status *rules.ShardRulesStatus) string {
	if status.LastHeartbeatTime == nil {
		return "as of an unknown time: `shardgate doctor` tells whether a controller runs"
	}
	return "as of " + heartbeat.Age(status) + " ago"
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
