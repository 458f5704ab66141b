package learn

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
)

// Gap is something that the live objects show and a description lacks.
type Gap struct {
	Message, Remedy string
}

// Review makes the same inference as Learn for the root kinds of a ShardRules, and returns what its spec misses.
// It also says what it could not read. leads has the lead of each root's unit.
func Review(ctx context.Context, c client.Client, spec *rules.ShardRulesSpec, leads map[rules.RootReference]rules.RootReference) (gaps []Gap, doubts []string, _ error) {
	policy, err := spec.Compile()
	if err != nil {
		return nil, nil, err
	}
	ctx, e := withoutWarnings(ctx), &evidence{client: c}
	if err := e.readKinds(ctx); err != nil {
		return nil, nil, err
	}
	for _, k := range e.installed {
		if policy.IsRoot(k.GroupKind) {
			e.kinds = append(e.kinds, k)
		} else if slices.ContainsFunc(policy.Operator.Roots, func(root rules.Root) bool { return root.Group == k.Group }) || slices.Contains(policy.Operator.Owners, k.GroupKind) {
			e.created = append(e.created, k)
		}
	}
	if err := e.readObjects(ctx); err != nil {
		return nil, nil, err
	}
	links := policy.Configuration().Links
	shared := e.sharedUnder(ctx, links, e.objects)
	// A line is missing if it would link an object that now counts as shared.
	report := func(more rules.Links, remedy string) {
		still := e.sharedUnder(ctx, more, shared)
		if linked := len(shared) - len(still); linked > 0 {
			first := shared[slices.IndexFunc(shared, func(o *object) bool { return !slices.Contains(still, o) })]
			gaps = append(gaps, Gap{fmt.Sprintf("%s seems to be a unit's and counts as shared, so a shard without that unit may delete it (%s in all)", first, counted(linked, "object")), remedy})
			shared = still
		}
	}
	apart := func(pair [2]rules.RootReference) bool {
		a, knownA := leads[pair[0]]
		b, knownB := leads[pair[1]]
		return knownA && knownB && a != b
	}
	d := e.describe()
	for _, owner := range d.Owners {
		more := *links.DeepCopy()
		more.Owners = append(more.Owners, owner.Value)
		report(more, "add "+inline(owner.Value)+" to spec.owners")
	}
	for _, root := range d.Roots {
		kind := root.Kind.Value
		for _, label := range root.ChildLabels {
			more := *links.DeepCopy()
			more.Roots = append(more.Roots, rules.RootLinks{GroupKind: kind, ChildLabels: []rules.ChildLabel{label.Value}})
			report(more, fmt.Sprintf("add %s to the childLabels of %s", inline(label.Value), kind.Kind))
		}
		for _, reference := range root.References {
			if i := slices.IndexFunc(reference.pairs, apart); i >= 0 && reference.Doubt == "" {
				gaps = append(gaps, Gap{
					fmt.Sprintf("%s names %s in %s, and they are in different units", reference.pairs[i][0], reference.pairs[i][1], reference.Value.Path),
					fmt.Sprintf("add %s to the references of %s", inline(reference.Value), kind.Kind),
				})
			}
		}
	}
	return gaps, e.doubts, nil
}

func inline[T any](value T) string {
	encoded, _ := json.Marshal(value) // It is a struct of texts.
	return string(encoded)
}

// sharedUnder returns those of the objects that lead to no root under the links.
func (e *evidence) sharedUnder(ctx context.Context, links rules.Links, objects []*object) []*object {
	reader := linkReader{table: ownership.NewTable(links), objects: map[rules.RootReference]*object{}}
	for _, o := range e.objects {
		reader.objects[o.RootReference] = o
	}
	return slices.DeleteFunc(slices.Clone(objects), func(o *object) bool {
		reached, _ := ownership.Walk(ctx, reader.table, reader, reader.linksOf(o)) // It fails only on a chain that is too long.
		return o.root != nil || slices.ContainsFunc(reached, func(ref ownership.Ref) bool { return reader.table.IsRoot(ref.Value().GroupKind) })
	})
}

// linkReader is an ownership.Reader of the objects that were read.
type linkReader struct {
	table   *ownership.Table
	objects map[rules.RootReference]*object
}

// Scope gives every kind a namespace. That is wrong for some roots, but only their kind matters here.
func (linkReader) Scope(context.Context, rules.GroupKind) (installed, namespaced bool, err error) {
	return true, true, nil
}

// Links implements ownership.Reader.
func (r linkReader) Links(_ context.Context, owner ownership.Ref) ([]ownership.Ref, error) {
	return r.linksOf(r.objects[owner.Value()]), nil
}

func (r linkReader) linksOf(o *object) []ownership.Ref {
	if o == nil {
		return nil
	}
	return ownership.Targets(r.table.Append(nil, ownership.ObjectOf(&metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Name, Labels: o.labels, OwnerReferences: o.owners})))
}
