package overlay

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
)

// controlPlaneFinalizers are removed by controllers of Kubernetes, which never see the overlay. They do not hold up a delete.
var controlPlaneFinalizers = []string{
	metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents,
	"kubernetes.io/pvc-protection", "kubernetes.io/pv-protection", "batch.kubernetes.io/job-tracking", "service.kubernetes.io/load-balancer-cleanup",
}

// isFinalized says whether an object is being deleted, and nothing holds that up.
func isFinalized(object *unstructured.Unstructured) bool {
	holds := func(finalizer string) bool { return !slices.Contains(controlPlaneFinalizers, finalizer) }
	return object.GetDeletionTimestamp() != nil && !slices.ContainsFunc(object.GetFinalizers(), holds)
}

// delete returns what a delete or an eviction leaves of an object: nil, unless it has finalizers.
func (o *Overlay) delete(ctx context.Context, req *request, found *state) (*unstructured.Unstructured, error) {
	options, err := deleteOptionsOf(req)
	if err != nil {
		return nil, err
	}
	req.dryRun = len(options.DryRun) > 0
	if found.shown == nil {
		return nil, req.notFound()
	}
	if conditions := options.Preconditions; conditions != nil {
		if err := checkPreconditions(req, found.shown, ptr.Deref(conditions.UID, ""), ptr.Deref(conditions.ResourceVersion, "")); err != nil {
			return nil, err
		}
	}
	if !found.onlyInOverlay() {
		if err := o.dryDelete(ctx, req, options); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	after := found.shown.DeepCopy()
	if after.GetDeletionTimestamp() == nil {
		after.SetDeletionTimestamp(new(metav1.Now()))
		after.SetDeletionGracePeriodSeconds(new(int64(0)))
		if generation := after.GetGeneration(); generation > 0 {
			after.SetGeneration(generation + 1)
		}
	}
	if isFinalized(after) {
		return nil, nil
	}
	return after, nil
}

// deleteOptionsOf reads the options as the API server does. A delete has them in its body, or only if it has none, in
// its query. An eviction is a dry run if either says so.
func deleteOptionsOf(req *request) (options metav1.DeleteOptions, err error) {
	switch {
	case req.subresource == "eviction":
		options.DryRun = req.query["dryRun"]
		err = json.Unmarshal(req.body, &policyv1.Eviction{DeleteOptions: &options})
	case len(req.body) > 0:
		err = json.Unmarshal(req.body, &options)
	default:
		err = metav1.Convert_url_Values_To_v1_DeleteOptions(&req.query, &options, nil)
	}
	if err != nil {
		return options, apierrors.NewBadRequest(err.Error())
	}
	return options, nil
}

func (o *Overlay) dryDelete(ctx context.Context, req *request, options metav1.DeleteOptions) (err error) {
	options.TypeMeta, options.Preconditions = metav1.TypeMeta{}, nil // The preconditions were about the object in the overlay.
	c := call{method: http.MethodDelete, path: req.resource.path(req.key.Namespace, req.key.Name, req.subresource)}
	if req.subresource == "eviction" {
		c.method = http.MethodPost
		c.body, err = json.Marshal(policyv1.Eviction{
			TypeMeta:      metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"},
			ObjectMeta:    metav1.ObjectMeta{Namespace: req.key.Namespace, Name: req.key.Name},
			DeleteOptions: &options,
		})
	} else {
		c.body, err = json.Marshal(options)
	}
	if err == nil {
		_, err = o.upstream.read(ctx, c)
	}
	return err
}

// serveDeleteCollection deletes what the client would list, one object at a time.
func (o *Overlay) serveDeleteCollection(ctx context.Context, w http.ResponseWriter, req *request) error {
	list, err := o.newListing(req, nil)
	if err != nil {
		return err
	}
	reported := false
	_, err = list.each(ctx, 0, func(key Key, _ []byte) error {
		if key.Namespace != req.key.Namespace {
			return apierrors.NewMethodNotSupported(key.GroupResource, "deletecollection in all namespaces")
		}
		one := *req
		one.verb, one.key = "delete", key
		if _, err := o.write(ctx, &one); !apierrors.IsNotFound(err) {
			reported = err != nil
			return err
		}
		return nil
	})
	if err == nil {
		writeJSON(w, http.StatusOK, encodeStatus(metav1.Status{Status: metav1.StatusSuccess}))
	} else if !reported && !req.dryRun && o.options.Wrote != nil {
		o.options.Wrote(ctx, Write{Key: req.key, Verb: req.verb, Err: err})
	}
	return err
}
