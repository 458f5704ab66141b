// Package doctor examines an installation, and says how to mend what is wrong. It changes nothing.
// Start at Examine, which calls the checks in order.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// Level says how much a finding matters.
type Level string

// The levels. A check that could not be made is a Warning.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Problem Level = "problem"
)

// Finding is the outcome of one check.
type Finding struct {
	// Check is one of crds, controller, rules, webhook, proxies, admission, network, permissions, leases,
	// rollouts, pins, limits, failover and description.
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	Remedy  string `json:"remedy,omitempty"`
}

// Report is all findings, in the order in which to mend them.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Healthy says whether no finding is a Problem.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Level == Problem })
}

// NoCRDs is the report on a cluster where Examine cannot begin.
func NoCRDs() Report {
	return Report{Findings: []Finding{{"crds", Problem, "Shardgate's CRDs are not installed", installRemedy}}}
}

// examination collects the findings of one run, and holds the objects that several checks read.
type examination struct {
	Report
	client          client.Client
	systemNamespace string
	systemLeases    []coordinationv1.Lease
	allRules        []rules.ShardRules
	// otherLeases are the Leases of the whole cluster that may be an operator's.
	otherLeases []coordinationv1.Lease
}

// Examine checks Shardgate itself, and the named ShardRules or, with no name, all.
func Examine(ctx context.Context, c client.Client, systemNamespace, name string) (Report, error) {
	e := &examination{client: c, systemNamespace: systemNamespace}
	if !e.checkCRDs(ctx) {
		return e.Report, nil
	}
	var all rules.ShardRulesList
	if err := c.List(ctx, &all); err != nil {
		return Report{}, err
	}
	e.allRules = all.Items
	chosen := slices.DeleteFunc(slices.Clone(all.Items), func(r rules.ShardRules) bool { return name != "" && r.Name != name })
	if name != "" && len(chosen) == 0 {
		return Report{}, fmt.Errorf("there is no ShardRules %q: `kubectl get shardrules` lists them", name)
	}
	var leases coordinationv1.LeaseList
	if err := c.List(ctx, &leases, client.InNamespace(systemNamespace)); err != nil {
		return Report{}, err
	}
	e.systemLeases = leases.Items

	e.checkController(ctx, chosen)
	e.checkLeftoverHooks(ctx)
	if len(chosen) == 0 {
		e.add("rules", Warning, "run `shardgate adopt`, or apply one and put the operator behind the proxy with `shardgate inject`", "there is no ShardRules")
	} else if err := e.listOtherLeases(ctx); err != nil {
		e.unchecked("leases", "which leases operators hold", err)
	}
	for _, shardRules := range chosen {
		e.checkRules(&shardRules)
		e.checkInjecting(&shardRules)
		e.checkPods(ctx, &shardRules)
		if shardRules.Status.Configuration != nil {
			e.checkProxies(&shardRules)
			e.checkRouting(ctx, &shardRules)
			e.checkWorkloads(ctx, &shardRules)
			e.checkLeases(&shardRules)
			e.checkBreakers(&shardRules)
			e.checkDescription(ctx, &shardRules)
		}
		e.checkWarnings(&shardRules)
	}
	e.checkRollouts(ctx, name)
	return e.Report, ctx.Err()
}

func (e *examination) add(check string, level Level, remedy, format string, args ...any) {
	finding := Finding{Check: check, Level: level, Message: fmt.Sprintf(format, args...), Remedy: remedy}
	if !slices.Contains(e.Findings, finding) {
		e.Findings = append(e.Findings, finding)
	}
}

// remedyFor chooses between the remedy for an operator whose Pods get the proxy from the webhook,
// and the remedy for one whose manifests went through `shardgate inject`.
func remedyFor(r *rules.ShardRules, adopted, injected string) string {
	if len(r.Spec.Pods) > 0 {
		return adopted
	}
	return injected
}

func (e *examination) unchecked(check, what string, err error) {
	e.add(check, Warning, "run doctor again, as a cluster administrator", "could not check %s: %v", what, err)
}

// clockSlack allows for this machine's clock being ahead of the cluster's.
const clockSlack = 10 * time.Second

// holder returns who holds a Lease, or "" if it is released or has run out.
func holder(lease *coordinationv1.Lease) string {
	spec := lease.Spec
	if spec.HolderIdentity == nil || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil ||
		time.Since(spec.RenewTime.Time) > time.Duration(*spec.LeaseDurationSeconds)*time.Second+clockSlack {
		return ""
	}
	return *spec.HolderIdentity
}
