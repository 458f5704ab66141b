// Package limits is the command line's side of a shard's limits: `shardgate breaker reset`.
package limits

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

// Breaker names the breaker of one shard.
type Breaker struct {
	SystemNamespace, Rules, Shard string
}

// Reset is what a reset has found and done. Its JSON is the output of the command.
type Reset struct {
	Rules string `json:"rules"`
	Shard string `json:"shard"`
	// Reset is false if the breaker had not tripped. Its count is then kept.
	Reset bool `json:"reset"`
	// Cause says why it had tripped, or why its count could not be read.
	Cause string `json:"cause,omitempty"`
	// Deleted names the objects in the count, the oldest first. It has the last hundred at most.
	Deleted []string `json:"deleted,omitempty"`
}

// Reset lets a shard whose breaker has tripped delete again, from a count of zero. It returns
// when the shard's proxies have stopped reporting the trip, so that a rollout can be resumed at once.
func (b Breaker) Reset(ctx context.Context, c client.Client) (Reset, error) {
	var result Reset
	var trip *breaker.Trip
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		result = Reset{Rules: b.Rules, Shard: b.Shard}
		var lease coordinationv1.Lease
		if err := c.Get(ctx, client.ObjectKey{Namespace: b.SystemNamespace, Name: breaker.LeaseName(b.Rules, b.Shard)}, &lease); apierrors.IsNotFound(err) {
			return b.checkExists(ctx, c)
		} else if err != nil {
			return err
		}
		state, err := breaker.Read(&lease)
		for _, deleted := range state.Deletes {
			result.Deleted = append(result.Deleted, deleted.Object)
		}
		switch trip = state.Trip; {
		case err != nil:
			result.Cause = err.Error()
		case trip != nil:
			result.Cause = trip.String()
		default:
			return nil
		}
		result.Reset = true
		// With the precondition, two people who reset at once cannot also clear a later trip that neither has seen.
		return client.IgnoreNotFound(c.Delete(ctx, &lease, client.Preconditions{UID: &lease.UID, ResourceVersion: &lease.ResourceVersion}))
	})
	if err != nil || trip == nil {
		return result, err
	}
	// The proxies act on the reset already. One that never reports it has died, and is not waited for.
	err = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, proxylease.FenceAfter, true, func(ctx context.Context) (bool, error) {
		reported, err := b.isReported(ctx, c, *trip)
		return !reported, err
	})
	if err != nil && !wait.Interrupted(err) {
		return result, fmt.Errorf("the breaker is reset, but the proxies' reports cannot be read: %w", err)
	}
	return result, nil
}

// checkExists tells a breaker that has counted nothing yet from a mistyped name.
func (b Breaker) checkExists(ctx context.Context, c client.Client) error {
	var shardRules rules.ShardRules
	if err := c.Get(ctx, client.ObjectKey{Name: b.Rules}, &shardRules); apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no ShardRules %q: `shardgate status` lists them", b.Rules)
	} else if err != nil {
		return err
	}
	var names []string
	for _, shard := range shardRules.Spec.Shards {
		names = append(names, shard.Name)
	}
	i := slices.Index(names, b.Shard)
	if i < 0 {
		return fmt.Errorf("ShardRules %s has no shard %q: give --shard one of %s", b.Rules, b.Shard, strings.Join(names, ", "))
	}
	if limits := shardRules.Spec.Shards[i].Limits; limits == nil || limits.Destructive == nil {
		return fmt.Errorf("shard %s of %s has no breaker: set its limits.destructive to give it one", b.Shard, b.Rules)
	}
	// In the wrong namespace every breaker would seem not to have tripped.
	var leases coordinationv1.LeaseList
	if err := c.List(ctx, &leases, client.InNamespace(b.SystemNamespace), client.Limit(1)); err != nil || len(leases.Items) > 0 {
		return err
	}
	return fmt.Errorf("namespace %s has none of Shardgate's Leases: check --system-namespace", b.SystemNamespace)
}

func (b Breaker) isReported(ctx context.Context, c client.Client, trip breaker.Trip) (bool, error) {
	var leases coordinationv1.LeaseList
	err := c.List(ctx, &leases, client.InNamespace(b.SystemNamespace), client.MatchingLabels{rules.RulesLabel: b.Rules, rules.ShardLabel: b.Shard})
	return slices.ContainsFunc(leases.Items, func(lease coordinationv1.Lease) bool {
		report, _ := proxylease.Read(&lease) // An unreadable report shows no trip.
		alive := lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < proxylease.FenceAfter
		return alive && report.Breaker != nil && report.Breaker.Trip != nil && report.Breaker.Trip.At.Equal(trip.At)
	}), err
}
