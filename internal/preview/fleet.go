package preview

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// fleet is the units that are previewed, as they were when the preview began.
type fleet struct {
	policy *rules.Policy
	config rules.Configuration
	links  *ownership.Table
	kinds  *kinds.Cache
	// rootKinds has the root kinds that are installed.
	rootKinds map[schema.GroupResource]*kinds.Resource
	units     []*unit
	roots     map[rules.RootReference]*root
	// leftOut is the set of roots that exist and are not previewed. It maps each to whether it was created after the
	// preview began.
	leftOut sync.Map
}

// unit has its lead as the first root.
type unit struct{ roots []*root }

type root struct {
	ref        rules.RootReference
	unit       *unit
	generation int64
	// awaited is false for a root whose silence means nothing, such as a task that has ended.
	awaited bool
	// kindHasStatus says that the operator writes a status for this kind, which is then the proof of a reconcile.
	kindHasStatus bool
	// observesGeneration says that the status has an observedGeneration.
	observesGeneration bool
	healthy            bool
}

func readFleet(ctx context.Context, options Options) (*fleet, error) {
	// A preview is a single shard that has every unit.
	spec := rules.ShardRulesSpec{Preset: options.Rules.Spec.Preset, Operator: options.Rules.Spec.Operator, Shards: []rules.Shard{{Name: "preview"}}, DefaultShard: "preview"}
	policy, err := spec.Compile()
	if err != nil {
		return nil, err
	}
	client, err := kinds.NewClient(options.Config, 30*time.Second)
	if err != nil {
		return nil, err
	}
	f := &fleet{
		policy: policy, config: *policy.Configuration(), kinds: kinds.NewCache(client),
		rootKinds: map[schema.GroupResource]*kinds.Resource{}, roots: map[rules.RootReference]*root{},
	}
	f.links = ownership.NewTable(f.config.Links)
	if err := f.readUnits(ctx, options); err != nil {
		return nil, err
	}
	for _, kind := range policy.Operator.Roots {
		if resource, err := f.kinds.ByKind(ctx, kind.GroupKind, time.Hour); err != nil {
			return nil, err
		} else if resource != nil {
			f.rootKinds[resource.GroupResource()] = resource
		}
	}
	return f, nil
}

func (f *fleet) readUnits(ctx context.Context, options Options) error {
	all, withStatus := map[rules.RootReference]*root{}, sets.New[rules.GroupKind]()
	groups, err := sharding.GroupRoots(ctx, options.Config, f.policy, func(ref rules.RootReference, object *unstructured.Unstructured) {
		all[ref] = &root{ref: ref, generation: object.GetGeneration(), observesGeneration: observesGeneration(object), healthy: f.isHealthy(ref.GroupKind, object)}
		if len(statusOf(object)) > 0 {
			withStatus.Insert(ref.GroupKind)
		}
	})
	selected := func(ref rules.RootReference) bool { return slices.Contains(options.Namespaces, ref.Namespace) }
	for _, group := range groups {
		if len(options.Namespaces) > 0 && !slices.ContainsFunc(group, selected) {
			for _, ref := range group {
				f.leftOut.Store(ref, false)
			}
			continue
		}
		u := &unit{}
		for i, ref := range group {
			r := all[ref]
			r.unit, r.kindHasStatus, r.awaited = u, withStatus.Has(ref.GroupKind), i == 0 || !f.isAlwaysHealthy(ref.GroupKind)
			u.roots, f.roots[ref] = append(u.roots, r), r
		}
		f.units = append(f.units, u)
	}
	return err
}

func (f *fleet) isHealthy(kind rules.GroupKind, object *unstructured.Unstructured) bool {
	return f.policy.Traits(kind, object).Healthy
}

// isAlwaysHealthy says whether the rules declare that a kind's status tells nothing.
func (f *fleet) isAlwaysHealthy(kind rules.GroupKind) bool {
	return slices.ContainsFunc(f.policy.Operator.Roots, func(root rules.Root) bool { return root.GroupKind == kind && root.Healthy == "true" })
}

// referenceTo returns the name of an object as a root, if it is of a root kind.
func (f *fleet) referenceTo(key overlay.Key) (ref rules.RootReference, isRoot bool) {
	resource := f.rootKinds[key.GroupResource]
	if resource == nil {
		return ref, false
	}
	return rules.RootReference{GroupKind: resource.Kind, Namespace: key.Namespace, Name: key.Name}, true
}

// rootAt returns nil unless an object is a root that is previewed.
func (f *fleet) rootAt(key overlay.Key) *root {
	ref, _ := f.referenceTo(key)
	return f.roots[ref]
}

// isLeaderLease says whether an object is one of the leader leases that the rules name.
func (f *fleet) isLeaderLease(key overlay.Key) bool {
	return slices.ContainsFunc(f.config.Leases, func(entry string) bool {
		resource, name := rules.ParseLease(entry)
		return resource == key.GroupResource && name == key.Name
	})
}

// hides says whether a real object is kept from the operator: a leader lease, which the running version holds, and the
// roots that are not previewed, with the children that link straight to them.
func (f *fleet) hides(key overlay.Key, object metav1.Object) bool {
	if ref, isRoot := f.referenceTo(key); isRoot {
		if f.roots[ref] == nil {
			f.leftOut.LoadOrStore(ref, true)
		}
		return f.roots[ref] == nil
	}
	if f.isLeaderLease(key) {
		return true
	}
	links := f.links.Append(nil, ownership.ObjectOf(object))
	// The rules may lack the leader lease. Any Lease could be it that belongs neither to a unit nor to Kubernetes.
	if key.GroupResource == leases && len(links) == 0 {
		return key.Namespace != metav1.NamespaceSystem && key.Namespace != corev1.NamespaceNodeLease
	}
	var targets []rules.RootReference
	for _, link := range links {
		// The kind may be cluster-scoped. At most one of the two can exist.
		targets = append(targets, link.Target, rules.RootReference{GroupKind: link.Target.GroupKind, Name: link.Target.Name})
	}
	return f.placeOf(targets).leftOut
}

// place is the units that an object belongs to. An object with none is shared, unless it is left out.
type place struct {
	units   []*unit
	leftOut bool
	// unknown is set if the object's links could not be read.
	unknown bool
}

func (f *fleet) placeOf(targets []rules.RootReference) (p place) {
	for _, ref := range targets {
		if r := f.roots[ref]; r != nil && !slices.Contains(p.units, r.unit) {
			p.units = append(p.units, r.unit)
		} else if _, is := f.leftOut.Load(ref); is {
			p.leftOut = true
		}
	}
	p.leftOut = p.leftOut && len(p.units) == 0
	return p
}
