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
