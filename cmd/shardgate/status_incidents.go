package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
)

// maxPinsShown is how many pins status names. `shardgate units` shows them all.
const maxPinsShown = 10

// rolloutLines returns a line for each current rollout, under the name of its ShardRules.
// A user who may not read rollouts still gets the rest of the status.
func (a *app) rolloutLines(ctx context.Context, cluster client.Reader, all []rules.ShardRules) map[string][]string {
	var list rules.ShardRolloutList
	lines := map[string][]string{}
	if err := cluster.List(ctx, &list); err != nil {
		for _, shardRules := range all {
			lines[shardRules.Name] = []string{"Rollouts are unknown: " + err.Error()}
		}
	}
	for _, r := range rollout.Current(list.Items) {
		state := a.paintPhase(cmp.Or(r.Status.Phase, rules.PhaseProgressing))
		if r.Status.Sequence > 0 {
			state += fmt.Sprintf(", %d/%d moved", r.Status.Units.Moved, r.Status.Units.Total)
		}
		lines[r.Spec.ShardRules] = append(lines[r.Spec.ShardRules], fmt.Sprintf("Rollout %s, from %s to %s: %s. %s", r.Name, r.Spec.From, r.Spec.To, state, rollout.Message(&r)))
	}
	return lines
}

// addIncidents adds a line for each thing that keeps units from where the rules alone would put them, or that needs attention.
// It leaves out the one that the headline has given already.
func addIncidents(text *table, shardRules *rules.ShardRules, headline metav1.Condition, rollouts []string, terminal io.Writer) {
	line := func(format string, args ...any) {
		text.row("  " + strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "))
	}
	for _, rollout := range rollouts {
		line("%s", rollout)
	}
	if edit := shardRules.Status.PendingEdit; edit != nil && headline.Reason != "AwaitingApproval" {
		line("%s: generation %d is not in force, because it would move %d units (%s). Undo it, or set spec.approvedGeneration to %[2]d",
			yellow.paint(terminal, "PendingEdit"), edit.Generation, edit.Moves, edit.Summary)
	}
	for i, pin := range shardRules.Spec.Pins {
		if i == maxPinsShown {
			line("Pin: %d more are in spec.pins", len(shardRules.Spec.Pins)-i)
			break
		}
		line("Pin: %s to %s", pin.Root(), pin.Shard)
	}
	for _, warning := range shardRules.Status.Warnings {
		if warning.Message == headline.Message {
			continue
		}
		paint := yellow
		if warning.Reason == rules.WarningBreakerTripped {
			paint = red
		}
		line("%s: %s", paint.paint(terminal, string(warning.Reason)), warning.Message)
	}
}
