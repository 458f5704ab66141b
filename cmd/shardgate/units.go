package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/duration"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

func newUnitsCommand(a *app) *cobra.Command {
	var (
		filter               sharding.UnitFilter
		watch, allNamespaces bool
		systemNamespace      string
		output               outputFormat
	)
	cmd := &cobra.Command{
		Use:   "units [RULES]",
		Short: "List the units, each with its shard and health",
		Long: `List the units of the ShardRules called RULES, or of all. Each has its shard, how long it has been
there, its health, and the reason why it is there. A unit goes by the name of its lead.

All namespaces are listed, unless -n names one in which a unit must have a root. The answer comes
from the roots and their ShardAssignments, so it is right even while no controller runs.

With -o, "items" has an entry for each unit, with "kind", "namespace", "name", "shard", "healthy"
and "reason". "shard" is empty for a unit that is held or not assigned yet.

--watch adds a line for each unit that changes, and a last one for a unit that is deleted or no
longer passes the filters. With -o, it prints the whole list at each change.`,
		Example: `  shardgate units
  shardgate units eck --shard next --unhealthy --watch
  shardgate units -n shop -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeRules,
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			if filter.Rules = strings.Join(args, ""); !allNamespaces {
				filter.Namespace = a.overrides.Context.Namespace
			}
			printer := &unitPrinter{app: a, output: output}
			return printer.follow(cmd.Context(), watch, func(ctx context.Context) (selected, others []sharding.Unit, err error) {
				return sharding.ListUnits(ctx, config, systemNamespace, filter)
			})
		},
	}
	cmd.Flags().StringVar(&filter.Shard, "shard", "", "List only the units of the shard of this `name`")
	cmd.Flags().BoolVar(&filter.Unhealthy, "unhealthy", false, "List only the units that have a root which is not healthy")
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "List all namespaces, even with -n")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "Print each change, until interrupted")
	_ = cmd.RegisterFlagCompletionFunc("shard", a.completeShards)
	addSystemNamespaceFlag(cmd, &systemNamespace)
	addOutputFlag(cmd, &output)
	return cmd
}

// unitPrinter prints a list of units, and then what changes in it.
type unitPrinter struct {
	*app
	output  outputFormat
	started bool
	// shown has the units that passed the filters at the last read.
	shown []sharding.Unit
	// headed is true once the table has its header, which has the column RULES if namesRules is true.
	headed, namesRules bool
}

// restFactor times the duration of a read is the least pause before the next, so that watching a large fleet does not load the API server.
const restFactor = 4

func (p *unitPrinter) follow(ctx context.Context, watch bool, list func(context.Context) (selected, others []sharding.Unit, err error)) error {
	for {
		began := time.Now()
		selected, others, err := list(ctx)
		switch {
		case watch && ctx.Err() != nil:
			return nil
		case err == nil:
			if err := p.print(selected, others); err != nil || !watch {
				return err
			}
		case p.started: // A watch that has printed once outlasts an outage of the API server.
			p.log.Warn("cannot read the units", "error", err)
		default:
			return err
		}
		pause.For(ctx, min(max(time.Second, restFactor*time.Since(began)), time.Minute))
	}
}

func (p *unitPrinter) print(selected, others []sharding.Unit) error {
	if p.started && equality.Semantic.DeepEqual(selected, p.shown) {
		return nil
	}
	if p.started && p.output == "yaml" {
		_, _ = fmt.Fprintln(p.Out, "---")
	}
	list := struct {
		Items []sharding.Unit `json:"items"`
	}{append([]sharding.Unit{}, selected...)}
	err := p.output.print(p.Out, list, func(out io.Writer) error { return p.printChanges(out, selected, others) })
	p.started, p.shown = true, selected
	return err
}

type unitKey struct {
	rules string
	lead  rules.RootReference
}

func byKey(units []sharding.Unit) map[unitKey]sharding.Unit {
	keyed := make(map[unitKey]sharding.Unit, len(units))
	for _, unit := range units {
		keyed[unitKey{unit.Rules, unit.RootReference}] = unit
	}
	return keyed
}

// printChanges lays out every row, so that the columns keep their widths, and prints those that differ from the last read.
func (p *unitPrinter) printChanges(out io.Writer, selected, others []sharding.Unit) error {
	before, passing, failing := byKey(p.shown), byKey(selected), byKey(others)
	rows := slices.Clone(selected)
	for _, unit := range p.shown {
		key := unitKey{unit.Rules, unit.RootReference}
		if now, exists := failing[key]; exists {
			rows = append(rows, now)
		} else if _, exists := passing[key]; !exists {
			unit.Reason, unit.Symptom = "deleted, or joined to another unit", ""
			rows = append(rows, unit)
		}
	}
	if len(rows) == 0 {
		message := "There are no units. `shardgate status` shows the ShardRules."
		if len(others) > 0 {
			message = fmt.Sprintf("No unit passes the filters, out of %d.", len(others))
		}
		_, err := fmt.Fprintln(p.ErrOut, message)
		return err
	}
	if !p.headed {
		p.namesRules = slices.ContainsFunc(slices.Concat(rows, others), func(unit sharding.Unit) bool { return unit.Rules != rows[0].Rules })
	}
	var aligned, changed bytes.Buffer
	if err := unitsTable(rows, p.namesRules).write(&aligned); err != nil {
		return err
	}
	lines := slices.Collect(bytes.Lines(aligned.Bytes()))
	if !p.headed {
		changed.Write(lines[0])
	}
	for i, unit := range rows {
		if !equality.Semantic.DeepEqual(unit, before[unitKey{unit.Rules, unit.RootReference}]) {
			changed.Write(lines[i+1])
		}
	}
	p.headed = true
	_, err := changed.WriteTo(out)
	return err
}

// unitsTable has a header, and exactly one line for each unit.
func unitsTable(units []sharding.Unit, namesRules bool) *table {
	text := &table{}
	row := func(cells ...any) {
		if !namesRules {
			cells = cells[1:]
		}
		text.row(cells...)
	}
	row("RULES", "NAMESPACE", "UNIT", "SHARD", "FOR", "HEALTHY", "REASON")
	for _, unit := range units {
		shard, since, healthy, reason := "(none)", "-", "yes", unit.Reason
		if unit.Since != nil {
			shard, since = shardText(unit.Shard), age(unit.Since.Time)
		}
		if !unit.Healthy {
			healthy = "no"
		}
		if unit.Symptom != "" {
			reason += ". Unhealthy: " + unit.Symptom
		}
		row(unit.Rules, cmp.Or(unit.Namespace, "-"), strings.ToLower(unit.Kind)+"/"+unit.Name, shard, since, healthy, strings.Join(strings.Fields(reason), " "))
	}
	return text
}

// age gives the time since a moment, as kubectl prints an age. This machine's clock may be behind the cluster's.
func age(since time.Time) string { return duration.HumanDuration(max(time.Since(since), 0)) }

// completeShards completes the name of a shard.
func (a *app) completeShards(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if cluster, err := a.client(cmd.Context()); err == nil {
		all, _ := sharding.ListRules(cmd.Context(), cluster, "")
		for _, shardRules := range all {
			for _, shard := range shardRules.Spec.Shards {
				names = append(names, shard.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
