package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/rollout"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

func newRolloutSkipCommand(a *app) *cobra.Command {
	return newRolloutUnitVerb(a, "skip", "Leave one unit where it is, and go on without it",
		`No step waits for a skipped unit, and an abort does not return it. The rollout's status names it until the end, and "shardgate upgrade finish" refuses until "shardgate rollout unskip".`,
		a.onUnit(rollout.Skip))
}

func newRolloutUnskipCommand(a *app) *cobra.Command {
	return newRolloutUnitVerb(a, "unskip", "Give a skipped unit back to the rollout",
		"If the rollout has completed, the unit moves at once, healthy or not.", a.onUnit(rollout.Unskip))
}

func newRolloutAllowCommand(a *app) *cobra.Command {
	var all bool
	cmd := newRolloutUnitVerb(a, "allow", "Let a unit move although the preview says that it loses something",
		`A rollout with a preview passes over each unit whose verdict is "destroys", until it is allowed or skipped.`,
		func(ctx context.Context, kube client.Client, args []string) (rollout.Action, error) {
			if all {
				return rollout.AllowAll, nil
			}
			return a.onUnit(rollout.Allow)(ctx, kube, args)
		})
	oneUnit := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !all:
			return oneUnit(cmd, args)
		case len(args) != 1:
			return usageErrorf("with --all, name the rollout and no unit")
		}
		return nil
	}
	cmd.Flags().BoolVar(&all, "all", false, "Allow every unit")
	return cmd
}

// newRolloutUnitVerb makes a command that acts on one unit of a rollout.
func newRolloutUnitVerb(a *app, verb, short, long string, maker actionMaker) *cobra.Command {
	cmd := newRolloutVerb(a, verb, short, maker)
	cmd.Use += " KIND/NAME"
	cmd.Long = fmt.Sprintf("%s. Name any root of the unit.\n\n%s\n\n%s", short, long, rolloutExitCodes)
	cmd.Example = fmt.Sprintf("  shardgate rollout %s eck elasticsearch/search -n shop", verb)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if kind, name := objectArgument(args); kind == "" || name == "" || strings.Contains(name, "/") {
			return usageErrorf("name the rollout, then the unit as KIND/NAME, and its namespace with -n")
		}
		return nil
	}
	return cmd
}

// objectArgument reads what follows the rollout's name, which is KIND/NAME or KIND NAME.
func objectArgument(args []string) (kind, name string) {
	kind, name, _ = strings.Cut(strings.Join(args[min(len(args), 1):], "/"), "/")
	return kind, name
}

// onUnit makes an action for the unit that the arguments name.
func (a *app) onUnit(action func(rollout.Unit) rollout.Action) actionMaker {
	return func(ctx context.Context, kube client.Client, args []string) (rollout.Action, error) {
		current, err := rollout.Get(ctx, kube, args[0])
		if err != nil {
			return nil, err
		}
		config, err := a.restConfig()
		if err != nil {
			return nil, err
		}
		question := sharding.Question{Rules: current.Spec.ShardRules}
		question.Kind, question.Name = objectArgument(args)
		if question.Namespace, _, err = a.kube.Namespace(); err != nil {
			return nil, err
		}
		units, err := rollout.ListUnits(ctx, kube, question.Rules)
		if err != nil {
			return nil, err
		}
		answer, err := sharding.Explain(ctx, config, question)
		if err != nil {
			// The entry of a root that has been deleted can still be removed.
			for _, entry := range current.Spec.Skip {
				gone := !slices.ContainsFunc(units, func(unit rollout.Unit) bool { return unit.NamedBy(entry) })
				if gone && strings.EqualFold(entry.Kind, question.Kind) && entry.Name == question.Name && (entry.Namespace == "" || entry.Namespace == question.Namespace) {
					return action(rollout.Unit{Lead: entry, Roots: []rules.RootReference{entry}}), nil
				}
			}
			return nil, err
		}
		i := slices.IndexFunc(units, func(unit rollout.Unit) bool { return unit.NamedBy(answer.Object) })
		if i < 0 {
			return nil, fmt.Errorf("%s is no root of a unit of ShardRules %s: `shardgate units %[2]s` lists them", answer.Object, question.Rules)
		}
		return action(units[i]), nil
	}
}
