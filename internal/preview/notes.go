package preview

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/preview/result"
)

// notes says what this preview could not know. running may be nil.
func notes(found *result.Result, fleet *fleet, options Options, next, running *outcome) (notes []string) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	add(len(next.otherLeases) > 0,
		"The operator read the Lease %s, which the rules do not name. If that is its leader lease, add it to spec.leases, or one version will wait for the other.",
		strings.Join(sets.List(next.otherLeases), " and "))
	add(len(next.deferred) > 0,
		"The next version sets RequiresUpdate on %s. It has a new Pod template for them, which it applies only at the next edit of the spec, or when you allow it. The verdict does not cover that restart.",
		countUnits(len(next.deferred)))
	add(len(next.unhealthy) > 0,
		"The next version reported %s as not healthy. That is to be expected if it cannot reach them or waits for Pods, but it may have stopped short of further steps.",
		countUnits(len(next.unhealthy)))
	add(len(next.halfway) > 0,
		"The operator did not finish every reconcile, perhaps because it cannot reach the databases. The steps after the one at which it stopped are not shown.")
	add(found.Count(result.Restarts)+found.Count(result.Destroys) > 0,
		"No Pod starts or stops in a preview, and nothing is garbage collected. What the operator would do after a restart or a delete is not shown.")
	add(len(found.Refusals) > 0, "Some requests were refused. What the operator would do after they succeed is not shown.")
	add(len(next.reconciled) > 0 && len(next.reconciled) < len(fleet.units),
		"The operator did not reconcile every unit. If it hangs on one, it may also have had more to do for the others.")
	add(slices.ContainsFunc(found.Shared, isHarmful),
		"The next version would restart or destroy an object that the rules link to no unit. No unit's verdict covers it, so a rollout would not hold it back.")
	add(slices.ContainsFunc(found.Shared, func(change result.Change) bool { return change.Kind == "CustomResourceDefinition" }),
		"The operator writes CRDs itself. The API server went on using the installed ones, so it served no new kind and dropped new fields.")
	add(next.restless, "The operator was still changing objects when the time was up.")
	add(len(next.cleared) > 0, "Some roots were shown without their status, to draw a sign of life from the operator. Changes to their status are not shown.")

	late := 0
	for _, createdLater := range fleet.leftOut.Range {
		if createdLater.(bool) {
			late++
		}
	}
	add(late > 0, "Roots that were created during the preview were left out (%d).", late)

	if running == nil {
		add(found.Count(result.Unchanged) < len(found.Units), "The running version was not previewed, so changes that it would make too are counted against the next one.")
	} else {
		add(len(running.incomplete) > 0, "The preview of the running version is incomplete for %s, so changes that it would make too may be counted against the next one.",
			countUnits(len(running.incomplete)))
		add(running.doesHarm(),
			"The running version would restart or destroy something too. It may do so whenever it starts, or only when it cannot reach a database. The verdicts count all such harm by the next version.")
	}
	add(true, "The preview ended once the operator had changed nothing for %s. What it does on a longer timer, or by calling a database, is not shown.", options.Quiet)
	return notes
}

func isHarmful(change result.Change) bool { return change.Verdict != result.Changes }

func countUnits(count int) string {
	if count == 1 {
		return "1 unit"
	}
	return fmt.Sprintf("%d units", count)
}
