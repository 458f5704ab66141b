package rules

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	minDestructivePeriod, maxDestructivePeriod = time.Second, 24 * time.Hour
	maxDestructiveWrites                       = 1000
	minFailoverAfter, maxFailoverAfter         = 5 * time.Second, 24 * time.Hour
)

// ShardLimits bounds what the operator of one shard may do.
type ShardLimits struct {
	// WritesPerSecond delays the writes through each proxy of the shard that exceed this rate. Writes to leader leases are
	// never delayed.
	// +kubebuilder:validation:XValidation:rule="self > 0",message="write 1 or more, or remove the field to have no limit"
	WritesPerSecond *int32 `json:"writesPerSecond,omitempty"`
	// Destructive sets the shard's breaker, which counts deletes of volume claims, volumes, Secrets, workloads, roots,
	// Namespaces and CRDs.
	Destructive *DestructiveLimit `json:"destructive,omitempty"`
}

// DestructiveLimit is how many destructive writes a shard may make. One more trips its breaker, which then refuses them
// all until `shardgate breaker reset`.
type DestructiveLimit struct {
	// Max is the number of destructive writes that all the shard's proxies together let through within per. At most 1000.
	// +kubebuilder:validation:XValidation:rule="self > 0 && self <= 1000",message="write 1 to 1000, or remove destructive to have no limit"
	Max int32 `json:"max"`
	// Per is the length of the sliding window in which they are counted, from 1s to 24h.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('1s') && duration(self) <= duration('24h')",message="write a duration from 1s to 24h, such as 10m"
	Per metav1.Duration `json:"per"`
}

func (l *ShardLimits) validate() error {
	switch {
	case l == nil:
	case l.WritesPerSecond != nil && *l.WritesPerSecond < 1:
		return errors.New("limits.writesPerSecond: write 1 or more, or remove the field to have no limit")
	case l.Destructive == nil:
	case l.Destructive.Max < 1 || l.Destructive.Max > maxDestructiveWrites:
		return errors.New("limits.destructive.max: write 1 to 1000, or remove destructive to have no limit")
	case l.Destructive.Per.Duration < minDestructivePeriod || l.Destructive.Per.Duration > maxDestructivePeriod:
		return errors.New("limits.destructive.per: write a duration from 1s to 24h, such as 10m")
	}
	return nil
}

func (s *ShardRulesSpec) validateLimits() error {
	for _, shard := range s.Shards {
		if err := shard.Limits.validate(); err != nil {
			return fmt.Errorf("shard %s: %w", shard.Name, err)
		}
	}
	if s.MaxMovesPerEdit != nil && *s.MaxMovesPerEdit < 1 {
		return errors.New("spec.maxMovesPerEdit: write 1 or more, or remove the field to have no limit")
	}
	if s.ApprovedGeneration < 0 {
		return errors.New("spec.approvedGeneration: write the number in status.pendingEdit.generation, or remove the field")
	}
	return nil
}

func (r *Rule) validateFailover() error {
	switch after := r.FailoverAfter; {
	case after == nil:
	case len(r.Spread) < 2:
		return errors.New("failoverAfter needs a spread of two or more shards, among which the units fail over")
	case after.Duration < minFailoverAfter || after.Duration > maxFailoverAfter:
		return errors.New("failoverAfter: write a duration from 5s to 24h, such as 2m, or remove the field to have no failover")
	}
	return nil
}
