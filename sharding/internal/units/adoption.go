package units

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/rules"
)

// ErrKindMissing is wrapped by every error that CheckKinds returns.
var ErrKindMissing = errors.New("not installed")

// CheckKinds returns an error if a root kind is neither installed nor optional. fatal means that the spec must not be used,
// because the kind may be a typo that would turn real roots into shared objects: no root kind is installed, or the spec drops a
// kind that lastGood has. lastGood may be nil.
func CheckKinds(policy *rules.Policy, lastGood *rules.Configuration, installed func(rules.GroupKind) bool) (fatal bool, err error) {
	roots := policy.Operator.Roots
	i := slices.IndexFunc(roots, func(root rules.Root) bool { return !root.Optional && !installed(root.GroupKind) })
	if i < 0 {
		return false, nil
	}
	noneInstalled := !slices.ContainsFunc(roots, func(root rules.Root) bool { return installed(root.GroupKind) })
	dropsKind := lastGood != nil && slices.ContainsFunc(lastGood.Links.Roots, func(root rules.RootLinks) bool { return !policy.IsRoot(root.GroupKind) })
	return noneInstalled || dropsKind, fmt.Errorf("root kind %s is %w: install its CRD, mend its group and kind in spec.roots, or give it optional: true",
		schema.GroupKind(roots[i].GroupKind), ErrKindMissing)
}

// Adopt returns how far adoption has come, or nil if the configuration needs none. During adoption an operator without a proxy
// may still be running, so no other shard gets a unit until the keepLeases shard holds all of the operator's leader leases.
// acquired lists the leases that this shard's proxies report. If another shard already has units, adoption counts as complete,
// so that they are not taken back.
func Adopt(config *rules.Configuration, before *rules.Adoption, acquired, occupiedShards []string) *rules.Adoption {
	if config.KeepLeases == "" || len(config.Leases) == 0 {
		return nil
	}
	if before != nil {
		if before.Complete {
			return before
		}
		acquired = slices.Concat(acquired, before.Acquired)
	}
	adoption := &rules.Adoption{}
	for _, lease := range config.Leases {
		if slices.Contains(acquired, lease) {
			adoption.Acquired = append(adoption.Acquired, lease)
		}
	}
	adoption.Complete = len(adoption.Acquired) == len(config.Leases) ||
		slices.ContainsFunc(occupiedShards, func(shard string) bool { return shard != config.KeepLeases })
	return adoption
}

// Adopting returns the only shard that may have units while adoption is incomplete, and otherwise "". It is the value for
// Judge.Adopting.
func Adopting(config *rules.Configuration, adoption *rules.Adoption) string {
	if adoption == nil || adoption.Complete {
		return ""
	}
	return config.KeepLeases
}
