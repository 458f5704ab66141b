package overlay

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// errMoved means that the real object changed between reading it and the dry run, so that the write must start again.
var errMoved = errors.New("the object keeps changing")

// maxAttempts bounds how often a write starts again because someone else has changed the real object.
const maxAttempts = 5

// outcome is a write that has succeeded.
type outcome struct {
	found *state
	// after is nil if the object is gone.
	after *unstructured.Unstructured
}

func (o *Overlay) serveWrite(ctx context.Context, w http.ResponseWriter, req *request) error {
	done, err := o.write(ctx, req)
	switch {
	case err != nil:
		return err
	case req.subresource == "eviction":
		writeJSON(w, http.StatusCreated, encodeStatus(metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}))
		return nil
	case done.found.shown == nil:
		return o.answer(ctx, w, http.StatusCreated, req, done.after)
	case done.after == nil:
		return o.answer(ctx, w, http.StatusOK, req, done.found.shown)
	}
	return o.answer(ctx, w, http.StatusOK, req, done.after)
}

// write makes one write to one object, and reports it.
func (o *Overlay) write(ctx context.Context, req *request) (done outcome, err error) {
	var sent *unstructured.Unstructured
	if req.verb == "create" && req.subresource == "" {
		if sent, err = decodeObject(req.body); err != nil {
			return done, err
		}
		req.key.Name = sent.GetName()
	}
	for range maxAttempts {
		if done, err = o.attempt(ctx, req, sent); !errors.Is(err, errMoved) {
			break
		}
	}
	if errors.Is(err, errMoved) {
		err = apierrors.NewConflict(req.key.GroupResource, req.key.Name, err)
	}
	if o.options.Wrote != nil && !req.dryRun && done.found != nil {
		write := Write{Key: done.found.key, Verb: req.verb, Subresource: req.subresource, Before: done.found.shown, After: done.after, Err: err}
		if err != nil {
			write.After = sent
		}
		o.options.Wrote(ctx, write)
	}
	return done, err
}

// attempt reads the object, works out what the request makes of it, and keeps that. For a create, sent is the body.
func (o *Overlay) attempt(ctx context.Context, req *request, sent *unstructured.Unstructured) (done outcome, err error) {
	done.found = &state{key: req.key}
	if req.key.Name != "" {
		defer o.store.lock(req.key)()
		found, err := o.lookUp(ctx, req.resource, req.key)
		if err != nil {
			return done, err
		}
		done.found = found
	}
	switch {
	case sent != nil:
		done.after, err = o.create(ctx, req, done.found, sent)
	case req.verb == "delete", req.verb == "create" && req.subresource == "eviction":
		done.after, err = o.delete(ctx, req, done.found)
	case req.verb == "create" || req.key.Name == "" || req.subresource == "eviction":
		err = apierrors.NewMethodNotSupported(req.key.GroupResource, req.verb)
	default:
		done.after, err = o.update(ctx, req, done.found)
	}
	if err != nil || req.dryRun {
		return done, err
	}
	if req.key.Name == "" {
		done.found.key.Name = done.after.GetName() // The API server has generated it.
	}
	done.after = o.keep(done.found, done.after)
	return done, nil
}

// keep stores the result of a write unless that changes nothing, and returns it with its resourceVersion.
func (o *Overlay) keep(found *state, after *unstructured.Unstructured) *unstructured.Unstructured {
	switch {
	case after == nil || found.shown == nil:
	case sameContent(after, found.shown) && sameManagers(after, found.shown):
		return found.shown
	case found.entry == nil && found.shown != found.real && sameContent(after, found.real):
		o.store.reveal(found)
		return found.real
	}
	o.store.put(found, after)
	return after
}

// sameContent compares two states of an object, apart from the API server's bookkeeping.
func sameContent(a, b *unstructured.Unstructured) bool {
	content := func(object *unstructured.Unstructured) map[string]any {
		fields := maps.Clone(object.Object)
		metadata, _ := fields["metadata"].(map[string]any)
		fields["metadata"] = without(metadata, "resourceVersion", "generation", "managedFields")
		return fields
	}
	return reflect.DeepEqual(content(a), content(b))
}

// sameManagers says whether the same fields have been applied to two states, which decides what a later apply removes.
func sameManagers(a, b *unstructured.Unstructured) bool {
	return slices.EqualFunc(appliers(a), appliers(b), func(a, b metav1.ManagedFieldsEntry) bool {
		return a.Manager == b.Manager && reflect.DeepEqual(a.FieldsV1, b.FieldsV1)
	})
}

func without(fields map[string]any, names ...string) map[string]any {
	fields = maps.Clone(fields)
	for _, name := range names {
		delete(fields, name)
	}
	return fields
}

// copyField makes a field of one object what it is in another, which includes being unset.
func copyField(to, from *unstructured.Unstructured, path ...string) {
	if value, found, _ := unstructured.NestedFieldNoCopy(from.Object, path...); found {
		_ = unstructured.SetNestedField(to.Object, value, path...) // The API server rejects an object whose metadata is no map.
	} else {
		unstructured.RemoveNestedField(to.Object, path...)
	}
}
