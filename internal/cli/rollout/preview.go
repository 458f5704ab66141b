package rollout

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/preview/digest"
	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// PackPreview returns the result of a preview as a rollout's spec holds it, and notes on what the rollout will make of it.
// It refuses the preview of another fleet, which would seem to protect this one.
func PackPreview(ctx context.Context, c client.Reader, rulesName string, found *result.Result) (_ *rules.RolloutPreview, notes []string, _ error) {
	preview, err := digest.Pack(found)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot use the preview: %w", err)
	}
	units, err := ListUnits(ctx, c, rulesName)
	if err != nil {
		return nil, nil, err
	}
	index, leads := digest.NewIndex(preview), map[result.Verdict][]rules.RootReference{}
	for _, unit := range units {
		verdict := index.Verdict(unit.Roots...)
		leads[verdict] = append(leads[verdict], unit.Lead)
	}
	unknown := leads[result.Inconclusive]
	if len(unknown) == len(units) && len(units) > 0 {
		return nil, nil, fmt.Errorf("the preview has no verdict on any unit of ShardRules %s: it is of another fleet, or was inconclusive. Preview again, or leave out --preview", rulesName)
	}
	if destroyed := leads[result.Destroys]; len(destroyed) > 0 {
		notes = append(notes, fmt.Sprintf("the new version would destroy a part of %s, which the rollout passes over until you run `shardgate rollout allow`", DescribeUnits(destroyed)))
	}
	if len(unknown) > 0 {
		notes = append(notes, fmt.Sprintf("the preview has no verdict on %s, which the rollout moves after those that restart", DescribeUnits(unknown)))
	}
	if object := destroyedShared(found); object != nil {
		notes = append(notes, fmt.Sprintf("the new version would destroy %s, which belongs to no unit, so the rollout cannot protect it", object))
	}
	return preview, notes, nil
}

// CheckShared refuses a preview that destroys a shared object. Any unit's move may set that off, so passing some units
// over would only seem to prevent it.
func CheckShared(found *result.Result) error {
	if object := destroyedShared(found); object != nil {
		return fmt.Errorf("the preview says that the new version destroys %s, which belongs to no unit, so a rollout cannot protect it: "+
			"mend the new version, or add --allow-shared", object)
	}
	return nil
}

func destroyedShared(found *result.Result) *result.Object {
	if i := slices.IndexFunc(found.Shared, func(change result.Change) bool { return change.Verdict == result.Destroys }); i >= 0 {
		return &found.Shared[i].Object
	}
	return nil
}

// DescribeUnits counts some units, and names the first. There must be one.
func DescribeUnits(leads []rules.RootReference) string {
	if len(leads) == 1 {
		return "1 unit, " + leads[0].String()
	}
	return fmt.Sprintf("%d units, such as %s", len(leads), leads[0])
}
