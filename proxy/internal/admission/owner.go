package admission

import (
	"context"
	"fmt"
	"unique"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/proxy/internal/visibility"
	"shardgate.dev/shardgate/rules"
)

// owner is who should judge a call. It is sent to a peer as JSON.
type owner struct {
	Shard string `json:"shard"`
	// Root is a root of the unit that the judge must see. It is nil if the object is in no existing unit.
	Root *rules.RootReference `json:"root,omitempty"`
	// Writes means that the call is about a write by this shard's own operator.
	Writes bool `json:"writes,omitempty"`
}

// ownerOf finds the shard that should judge an AdmissionReview:
//
//	a root or a child                  the shard of its unit
//	a root that is being created       the shard that will get it
//	anything else                      the default shard
func (s *Server) ownerOf(ctx context.Context, c *call) (owner, error) {
	graph, request := s.Resolver.Graph(), &c.Request
	kind := rules.GroupKind{Group: request.Kind.Group, Kind: request.Kind.Kind}
	switch {
	case !graph.IsRoot(kind):
		return s.ownerOfChild(ctx, graph, c)
	case request.OldObject != nil:
		stored := &request.OldObject.Metadata
		return s.ownerOfRoot(rules.RootReference{GroupKind: kind, Namespace: stored.Namespace, Name: stored.Name}, string(stored.UID))
	case request.Operation == admissionv1.Create:
		return s.ownerOfNewRoot(ctx, c)
	}
	return owner{}, notAReview("its %s of a root lacks the old object", request.Operation)
}

// ownerOfRoot goes by the root's assignment. The UID is empty if it is not known.
func (s *Server) ownerOfRoot(root rules.RootReference, uid string) (owner, error) {
	switch state := s.Assignments.RootState(unique.Make(root)); {
	case !state.Assigned || uid != "" && uid != state.UID:
		return owner{}, &failure{reason: reasonOwnerUnknown, message: "the controller has not given the object's root to a shard yet"}
	case state.Shard == "":
		return owner{}, &failure{reason: reasonHeld, message: "the object's unit is held, so no version of the operator sees it: `shardgate explain` says why"}
	default:
		return owner{Shard: state.Shard, Root: &root}, nil
	}
}

func (s *Server) ownerOfNewRoot(ctx context.Context, c *call) (owner, error) {
	root, err := c.wholeObject()
	if err != nil {
		return owner{}, unknownOwner(err)
	}
	switch answer, err := s.controller.Ask(ctx, root); {
	case err != nil:
		return owner{}, unknownOwner(err)
	case answer.Joins != nil:
		return s.ownerOfRoot(*answer.Joins, "")
	case answer.Shard == "": // It will be held. It has no children yet, so nothing of it is hidden from the default shard.
		return s.defaultOwner(), nil
	default:
		return owner{Shard: answer.Shard}, nil
	}
}

// ownerOfChild follows an object's links. The stored object's come first, so an update that takes an object
// out of a unit is judged by the shard that has it now. A split object goes to the shard of its first root.
func (s *Server) ownerOfChild(ctx context.Context, graph *visibility.Graph, c *call) (owner, error) {
	objects, err := linkedObjects(ctx, graph, c)
	if err != nil {
		return owner{}, unknownOwner(err)
	}
	for _, object := range objects {
		roots, err := graph.Roots(ctx, graph.Links(object))
		if err != nil {
			return owner{}, unknownOwner(err)
		}
		for _, root := range roots {
			if !s.Assignments.RootState(root).Assigned {
				// The root is either gone, or so new that its assignment is still to come.
				if uid, err := graph.ReadRoot(ctx, root); err != nil {
					return owner{}, unknownOwner(err)
				} else if uid == "" {
					continue
				}
			}
			return s.ownerOfRoot(root.Value(), "")
		}
	}
	return s.defaultOwner(), nil
}

// linkedObjects returns the metadata that says whose a call's object is.
func linkedObjects(ctx context.Context, graph *visibility.Graph, c *call) (objects []*ownership.Object, err error) {
	request := &c.Request
	if request.SubResource != "" {
		parent, err := graph.LinkedKindOf(ctx, schema.GroupResource{Group: request.Resource.Group, Resource: request.Resource.Resource})
		if err != nil {
			return nil, err
		}
		// A Scale, an Eviction or the options of an exec have no links. They belong to the object that they are for.
		if parent != (rules.GroupKind{}) && parent != (rules.GroupKind{Group: request.Kind.Group, Kind: request.Kind.Kind}) {
			version := schema.GroupVersion{Group: parent.Group, Version: request.Resource.Version}
			return []*ownership.Object{{Namespace: request.Namespace, Owners: []ownership.Owner{{APIVersion: version.String(), Kind: parent.Kind, Name: request.Name}}}}, nil
		}
	}
	for _, version := range []*object{request.OldObject, request.Object} {
		if version != nil {
			objects = append(objects, version.links())
		}
	}
	return objects, nil
}

func (s *Server) defaultOwner() owner {
	return owner{Shard: s.Assignments.Configuration().DefaultShard}
}

func unknownOwner(cause error) error {
	return &failure{reason: reasonOwnerUnknown, message: fmt.Sprintf("cannot tell which shard the object belongs to: %v", cause)}
}
