package main

import (
	"flag"
	"fmt"
	"slices"
)

var rounds = flag.Int("rounds", 5, "rounds of each measure that has a target")

// targets has the rows of the table that ends a run, in the order in which they were measured.
var targets [][]string

// target records a measure with one sample for each round. Its median must not exceed most.
func target(measure string, most float64, samples []float64) {
	verdict := "met"
	if median(samples) > most {
		verdict = "**missed**"
	}
	targets = append(targets, []string{measure, figure(most), spread(samples), verdict})
}

func printTargets() {
	if len(targets) > 0 {
		table("Targets", "measure", "at most", "median (least to most)", "")
	}
	for _, cells := range targets {
		row(cells...)
	}
}

// spread gives the median of some samples, with their range.
func spread(samples []float64) string {
	return fmt.Sprintf("%s (%s to %s)", figure(median(samples)), figure(slices.Min(samples)), figure(slices.Max(samples)))
}

// ratios divides each round's sample by the same round's baseline, so that a change in the machine's speed cancels out.
func ratios(samples, baselines []float64) (each []float64) {
	for round, sample := range samples {
		each = append(each, sample/baselines[round])
	}
	return each
}
