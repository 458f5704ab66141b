package sharding

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
}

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
	// Shard may write the object. It is empty for one that is held, split or shared.
	Shard string `json:"shard"`
	// Draining says that Shard is giving the object up.
	Draining bool   `json:"draining,omitempty"`
	Reason   string `json:"reason"`
	// Previous names the shards that had the root before, the latest first.
	Previous []string `json:"previous,omitempty"`
}

// LinkedRoot is a root that an object links to.
type LinkedRoot struct {
	// Via has one entry for each link on the way, such as "ownerReference to StatefulSet db/main".
	Via    []string            `json:"via"`
	Root   rules.RootReference `json:"root"`
	Exists bool                `json:"exists"`
	Shard  string              `json:"shard"`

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
	kind, resource, err := c.Named(question.Kind)
	if err != nil {
		return nil, err
	}
	ref := rules.RootReference{GroupKind: kind, Name: question.Name}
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
				return nil, fmt.Errorf("ShardRules %s is not in force yet: see `shardgate status %[1]s`", question.Rules)
			}
			continue
		}
		e := explainer{c, shardRules.Name, shardRules.Status.Configuration}
		switch found, err := e.explain(ctx, ref, resource, object); {
		case err != nil:
			return nil, cluster.Remedy(err)
		case found == nil:
		case answer.Role == RoleShared:
			answer = found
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

// explain returns nil for an object that is shared under these rules.
func (e explainer) explain(ctx context.Context, ref rules.RootReference, resource cluster.Resource, object *metav1.PartialObjectMetadata) (*Explanation, error) {
	answer := &Explanation{Object: ref, Rules: e.rules}
	table := ownership.NewTable(e.config.Links)
	if table.IsRoot(ref.GroupKind) {
		root, err := e.look(ctx, ref)
		answer.belongTo(RoleRoot, root)
		return answer, err
	}
	chains, err := e.cluster.Tracer(table).Chains(ctx, table.Append(nil, ownership.ObjectOf(object)))
	if err != nil {
		return nil, err
	}
	for _, chain := range chains {
		root, err := e.look(ctx, chain.Root())
		if err != nil {
			return nil, err
		}
		chain[len(chain)-1].Target = root.Root
		for _, link := range chain {
			how := "ownerReference"
			if link.Label != "" {
				how = "label " + link.Label
			}
			root.Via = append(root.Via, how+" to "+link.Target.String())
		}
		answer.Links = append(answer.Links, root)
	}

	existing := slices.DeleteFunc(slices.Clone(answer.Links), func(root LinkedRoot) bool { return !root.Exists })
	switch {
	case slices.ContainsFunc(existing, func(root LinkedRoot) bool { return root.Shard != existing[0].Shard }):
		answer.Role, answer.Reason = RoleSplit, "its roots are not all in one shard, so none may write it: join them with a reference"
	case len(existing) > 0:
		answer.belongTo(RoleChild, existing[0])
	case len(answer.Links) > 0:
		answer.Role, answer.Shard, answer.Reason = RoleOrphan, e.config.DefaultShard, "its root does not exist, so every shard sees it and the default shard may write it"
		if i := slices.IndexFunc(answer.Links, func(root LinkedRoot) bool { return root.Shard != "" }); i >= 0 {
			answer.Shard, answer.Reason = answer.Links[i].Shard, "its root was deleted, so every shard sees it and the root's last shard may write it"
		}
	case slices.ContainsFunc(e.config.Singletons, func(s rules.Singleton) bool {
		return s.Group == resource.Group && s.Resource == resource.Resource && s.Name == ref.Name && (s.Namespace == "" || s.Namespace == ref.Namespace)
	}):
		answer.Role, answer.Shard, answer.Reason = RoleSingleton, e.config.DefaultShard, "every shard sees it, and only the default shard's writes are stored"
	default:
		return nil, nil
	}
	return answer, nil
}

// look reads a root and its assignment.
func (e explainer) look(ctx context.Context, ref rules.RootReference) (LinkedRoot, error) {
	resource, err := e.cluster.Find(ctx, ref.GroupKind)
	if errors.Is(err, cluster.ErrNotInstalled) {
		return LinkedRoot{Root: ref}, nil
	} else if err != nil {
		return LinkedRoot{}, err
	}
	if !resource.Namespaced {
		ref.Namespace = ""
	}
	object, err := e.cluster.Metadata(ctx, resource, ref.Namespace, ref.Name)
	if err != nil {
		return LinkedRoot{}, err
	}
	root, assignment := LinkedRoot{Root: ref, Exists: object != nil}, &rules.ShardAssignment{}
	err = e.cluster.Get(ctx, client.ObjectKey{Name: rules.AssignmentName(e.rules, ref)}, assignment)
	if err == nil && (object == nil || object.UID == assignment.Spec.UID) {
		root.Shard, root.assignment = assignment.Spec.Shard, &assignment.Spec
	}
	return root, client.IgnoreNotFound(err)
}

func (x *Explanation) belongTo(role Role, root LinkedRoot) {
	x.Role, x.Root = role, &root.Root
	spec := root.assignment
	if spec == nil {
		x.Reason = fmt.Sprintf("hidden from every shard until the controller has assigned %s: see `shardgate status %s`", root.Root, x.Rules)
		return
	}
	x.Lead, x.Rule, x.Shard, x.Draining, x.Reason, x.Previous = &root.Root, spec.Rule, spec.Shard, spec.Draining, spec.Reason, spec.Previous
	if spec.Unit != nil {
		x.Lead = &spec.Unit.Lead
	}
}
