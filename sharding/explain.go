package sharding

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/cluster"
)

// Question names the object to explain.
type Question struct {
	// Kind is as kubectl takes it, such as secret or sts.
	Kind, Namespace, Name string
	// Rules, if not empty, is the only ShardRules to consider.
	Rules string
	// SystemNamespace has the proxies' Leases. Default: shardgate-system.
	SystemNamespace string
}

func (q Question) systemNamespace() string { return cmp.Or(q.SystemNamespace, "shardgate-system") }

// Role is what an object is to a ShardRules.
type Role string

// The values of Role.
const (
	RoleRoot      Role = "root"
	RoleChild     Role = "child"
	RoleOrphan    Role = "orphan"
	RoleSplit     Role = "split"
	RoleSingleton Role = "singleton"
	RoleShared    Role = "shared"
)

// Explanation says who has an object, and why.
type Explanation struct {
	Object rules.RootReference `json:"object"`
	Role   Role                `json:"role"`
	// Rules names the ShardRules that the answer is for. AlsoIn names others that have a say in the object.
	Rules  string   `json:"rules,omitempty"`
	AlsoIn []string `json:"alsoIn,omitempty"`
	// Links has the way to each root that the object links to.
	Links []LinkedRoot `json:"links,omitempty"`
	// Root and Lead are absent for an object that belongs to no one unit.
	Root *rules.RootReference `json:"root,omitempty"`
	Lead *rules.RootReference `json:"lead,omitempty"`
	Rule string               `json:"rule,omitempty"`
	// Shard may write the object. It is empty if none may, and for a shared object, which all may write.
	Shard string `json:"shard"`
	// Draining says that Shard is giving the object up.
	Draining bool   `json:"draining,omitempty"`
	Reason   string `json:"reason"`
	// Previous names the shards that had the root before, the latest first.
	Previous []string `json:"previous,omitempty"`
	// Admission is absent unless the proxies route admission calls.
	Admission *Admission `json:"admission,omitempty"`
	// Pins are those that name a root of the unit.
	Pins []rules.Pin `json:"pins,omitempty"`
	// Moves are the root's last moves, and Refused samples the unit's refused writes. Both have the latest first.
	Moves   []rules.Move   `json:"moves,omitempty"`
	Refused []RefusedWrite `json:"refused,omitempty"`
	// Warnings are those of the ShardRules that say that the unit is very large, and what joins it.
	Warnings []string `json:"warnings,omitempty"`
	// Unknown names the parts of the answer that could not be read, each with the error.
	Unknown []string `json:"unknown,omitempty"`

	// assignment is that of Root, if it has one.
	assignment *rules.ShardAssignmentSpec
}

// LinkedRoot is a root that an object links to.
type LinkedRoot struct {
	// Via has one entry for each link on the way, such as "ownerReference to StatefulSet db/main".
	Via    []string            `json:"via"`
	Root   rules.RootReference `json:"root"`
	Exists bool                `json:"exists"`
	Shard  string              `json:"shard"`

	state ownership.Root
	// assignment is nil if the root has none of its own.
	assignment *rules.ShardAssignmentSpec
}

// Explain answers from the assignments, which are what proxies go by.
func Explain(ctx context.Context, config *rest.Config, question Question) (*Explanation, error) {
	c, err := cluster.New(config)
	if err != nil {
		return nil, err
	}
	all, err := ListRules(ctx, c, question.Rules)
	if err != nil {
		return nil, err
	}
	resource, err := findRootKind(ctx, c, all, question.Kind)
	if err != nil {
		return nil, err
	}
	ref := rules.RootReference{GroupKind: resource.Kind, Name: question.Name}
	if resource.Namespaced {
		ref.Namespace = question.Namespace
	}
	object, err := c.Metadata(ctx, resource, ref.Namespace, ref.Name)
	if err != nil {
		return nil, cluster.Remedy(err)
	} else if object == nil {
		return nil, fmt.Errorf("%s does not exist: check the name, and the namespace with -n", ref)
	}

	answer := &Explanation{Object: ref, Role: RoleShared, Rules: question.Rules, Reason: "it links to no root, so every shard sees it and may write it"}
	for _, shardRules := range all {
		if shardRules.Status.Configuration == nil {
			if question.Rules != "" {
				return nil, errNotInForce(question.Rules)
			}
			continue
		}
		e := explainer{c, shardRules.Name, shardRules.Status.Configuration}
		switch found, err := e.explain(ctx, ref, resource, object); {
		case err != nil:
			return nil, cluster.Remedy(err)
		case found == nil:
			// With several ShardRules, nothing says whose webhooks are called for a shared object.
			if len(all) == 1 {
				answer.Admission = admissionOf(answer, &shardRules.Status)
			}
		case answer.Role == RoleShared:
			answer = found
			answer.addHistory(ctx, c, question.systemNamespace(), &shardRules)
			answer.Admission = admissionOf(answer, &shardRules.Status)
		default:
			answer.AlsoIn = append(answer.AlsoIn, found.Rules)
		}
	}
	return answer, nil
}

type explainer struct {
	cluster *cluster.Cluster
	rules   string
	config  *rules.Configuration
}

// explain returns nil for an object that is shared under these rules. Who has the object is
// decided by ownership.Placement, as it is in the proxy. This only finds the roots and words the answer.
func (e explainer) explain(ctx context.Context, ref rules.RootReference, resource kinds.Resource, object *metav1.PartialObjectMetadata) (*Explanation, error) {
	table := ownership.NewTable(e.config.Links)
	placement := ownership.Placement{
		IsRoot:      table.IsRoot(ref.GroupKind),
		IsSingleton: ownership.IsSingleton(e.config.Singletons, resource.GroupResource(), ref.Namespace, ref.Name),
	}
	answer := &Explanation{Object: ref, Rules: e.rules}
	roots := make([]LinkedRoot, 1)
	var err error
	if placement.IsRoot {
		roots[0], err = e.readRoot(ctx, ref)
	} else {
		roots, err = e.linkedRoots(ctx, table, object)
		answer.Links = roots
	}
	if err != nil {
		return nil, err
	}
	for _, root := range roots {
		placement.Roots = append(placement.Roots, root.state)
	}
	answer.Role = Role(placement.Role())
	answer.Shard, answer.Draining = placement.Writer(e.config.DefaultShard)

	switch answer.Role {
	case RoleShared:
		return nil, nil
	case RoleSingleton:
		answer.Reason = "every shard sees it, and only the default shard's writes are stored"
	case RoleSplit:
		answer.Reason = "its roots are not all in one shard, so none may write it: join them with a reference"
	case RoleOrphan:
		answer.describeOrphan(roots)
	case RoleRoot, RoleChild:
		answer.describeUnit(slices.DeleteFunc(slices.Clone(roots), func(root LinkedRoot) bool { return !root.Exists && !placement.IsRoot }))
	}
	if placement.IsSingleton && answer.Shard == "" {
		placement.IsSingleton = false
		if shard, _ := placement.Writer(e.config.DefaultShard); shard != "" {
			answer.Reason = fmt.Sprintf("it is a singleton, so the writes of its shard, %s, are only dry runs: take it out of spec.singletons", shard)
		}
	}
	return answer, nil
}

func (e explainer) linkedRoots(ctx context.Context, table *ownership.Table, object *metav1.PartialObjectMetadata) (roots []LinkedRoot, err error) {
	chains, err := e.cluster.Tracer(table).Chains(ctx, table.Append(nil, ownership.ObjectOf(object)))
	if err != nil {
		return nil, err
	}
	for _, chain := range chains {
		root, err := e.readRoot(ctx, chain.Root())
		if err != nil {
			return nil, err
		}
		for _, link := range chain {
			how := "ownerReference"
			if link.Label != "" {
				how = "label " + link.Label
			}
			root.Via = append(root.Via, how+" to "+link.Target.String())
		}
		roots = append(roots, root)
	}
	return roots, nil
}

// readRoot reads a root and its assignment live.
func (e explainer) readRoot(ctx context.Context, ref rules.RootReference) (LinkedRoot, error) {
	resource, err := e.cluster.Find(ctx, ref.GroupKind)
	if errors.Is(err, kinds.ErrNotInstalled) {
		return LinkedRoot{Root: ref}, nil
	} else if err != nil {
		return LinkedRoot{}, err
	}
	var uid string
	if object, err := e.cluster.Metadata(ctx, resource, ref.Namespace, ref.Name); err != nil {
		return LinkedRoot{}, err
	} else if object != nil {
		uid = string(object.UID)
	}
	root, assignment := LinkedRoot{Root: ref, Exists: uid != "", state: ownership.RootOf(uid, nil)}, &rules.ShardAssignment{}
	if err := e.cluster.Get(ctx, client.ObjectKey{Name: rules.AssignmentName(e.rules, ref)}, assignment); err != nil {
		return root, client.IgnoreNotFound(err)
	}
	if root.state = ownership.RootOf(uid, &assignment.Spec); root.state.Placed() || !root.Exists {
		root.Shard, root.assignment = assignment.Spec.Shard, &assignment.Spec
	}
	return root, nil
}

func (x *Explanation) describeOrphan(roots []LinkedRoot) {
	switch {
	case x.Shard == "":
		x.Reason = "its roots were deleted, and were last in different shards, so every shard sees it and none may write it"
	case slices.ContainsFunc(roots, func(root LinkedRoot) bool { return root.Shard != "" }):
		x.Reason = "its root was deleted, so every shard sees it and the root's last shard may write it"
	default:
		x.Reason = "its root does not exist, so every shard sees it and the default shard may write it"
	}
}

// describeUnit describes the unit of the first root, and says why no shard may write the object if the other roots are the cause.
func (x *Explanation) describeUnit(roots []LinkedRoot) {
	first := roots[0]
	x.Root = &first.Root
	if spec := first.assignment; spec != nil {
		x.Lead, x.Rule, x.Reason, x.Previous = x.Root, spec.Rule, spec.Reason, spec.Previous
		x.Moves, x.assignment = spec.Moves, spec
		if spec.Unit != nil {
			x.Lead = &spec.Unit.Lead
		}
	}
	unassigned := slices.IndexFunc(roots, func(root LinkedRoot) bool { return root.assignment == nil })
	switch {
	case !slices.ContainsFunc(roots, func(root LinkedRoot) bool { return root.assignment != nil }):
		x.Reason = fmt.Sprintf("hidden from every shard until the controller has assigned %s: see `shardgate status %s`", first.Root, x.Rules)
	case unassigned >= 0:
		x.Reason = fmt.Sprintf("no shard may write it until the controller has assigned %s: see `shardgate status %s`", roots[unassigned].Root, x.Rules)
	case slices.ContainsFunc(roots, func(root LinkedRoot) bool { return root.Shard != first.Shard }):
		x.Reason = "one of its roots is being handed over, and no shard may write it until they are all in one"
	}
}
