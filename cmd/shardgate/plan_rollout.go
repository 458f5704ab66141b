package main

import (
	"fmt"

	"shardgate.dev/shardgate/sharding"
)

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
}
