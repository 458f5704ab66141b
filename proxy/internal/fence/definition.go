package fence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/ownership"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/upstream"
)

var definitions = apiextensionsv1.Resource("customresourcedefinitions")

// definitionAttempts bounds the retries for a CRD that keeps changing. The client then gets a conflict.
const definitionAttempts = 5

// inUseWithin is how long a write to a CRD waits for the controller to notice a new shard.
const inUseWithin = 30 * time.Second

// changesDefinition says whether this is a write to a CRD. One that the rules list as a singleton is left to the default shard, as they ask.
func (w *write) changesDefinition() bool {
	return w.GroupResource() == definitions && w.Subresource == "" && !w.submitted.dryRun && !ownership.IsSingleton(w.config.Singletons, definitions, "", w.name)
}

// otherShards returns the shards before and after this one in the spec.
func (w *write) otherShards() (older, newer []string) {
	shards := w.ShardsByAge()
	own := slices.Index(shards, w.Assignments.Shard())
	return shards[:max(own, 0)], shards[own+1:]
}

// awaitInUse holds a shard's write to a CRD until the status shows that shard. An older one reads the status
// after the CRD, and so cannot see this write and yet believe that no newer version exists.
func (w *write) awaitInUse(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, inUseWithin)
	defer cancel()
	for ctx.Err() == nil {
		if inUse, _ := w.ShardsInUse(ctx); slices.Contains(inUse, w.Assignments.Shard()) { // A read that fails is tried again.
			return nil
		}
		pause.For(ctx, 250*time.Millisecond)
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf(
		"shardgate: shard %q may not write a CRD until the status of its rules shows its proxy: check that `shardgate controller` runs", w.Assignments.Shard()))
}

func (w *write) newerShardIsInUse(ctx context.Context) (bool, error) {
	inUse, err := w.ShardsInUse(ctx)
	_, newer := w.otherShards()
	return slices.ContainsFunc(newer, func(shard string) bool { return slices.Contains(inUse, shard) }), err
}

// writeDefinition keeps an older version from undoing a newer one's CRD. Operators that apply their CRDs at each start
// would otherwise have the API server prune the newer version's fields from every object. They exit on an error,
// so such a write becomes a dry run, which seems to succeed.
func (w *write) writeDefinition() (*http.Response, error) {
	older, newer := w.otherShards()
	if len(older) > 0 {
		if err := w.awaitInUse(w.request.Context()); err != nil {
			return nil, err
		}
	}
	if len(newer) == 0 || w.Verb == "create" {
		return w.run()
	}
	for attempt := 1; ; attempt++ {
		one := *w
		one.request = w.request.Clone(w.request.Context())
		apirequest.SetBody(one.request, w.body)
		response, err := one.tryDefinition()
		if !errors.Is(err, errDefinitionChanged) {
			return response, err
		}
		if attempt == definitionAttempts {
			return nil, apierrors.NewConflict(definitions, w.name, err)
		}
	}
}

var errDefinitionChanged = errors.New("the object has been modified; please try again")

// tryDefinition compares the write's result with the stored CRD, and sends it as a dry run or for that version alone.
func (w *write) tryDefinition() (*http.Response, error) {
	ctx := w.request.Context()
	if err := w.findStored(ctx); err != nil {
		return nil, err
	}
	if w.stored != nil {
		if roots, err := w.graph.Roots(ctx, w.stored.Links); err != nil {
			return nil, err
		} else if len(roots) > 0 { // The CRD of a unit, which an operator may generate, has only one writer anyway.
			return w.run()
		}
	} else if w.Verb == "patch" {
		// An apply that creates an object ignores the version. It conflicts with a CRD that another shard has created meanwhile.
		return w.runForVersion("1")
	}
	if w.deletes() {
		return w.runAsDryRun()
	}
	live, err := w.readLive(ctx, runtime.ContentTypeJSON, runtime.ContentTypeJSON)
	switch {
	case apierrors.IsForbidden(err):
		return w.runAsDryRun()
	case err != nil:
		return nil, err
	case live.object == nil && w.Verb == "update":
		return nil, apierrors.NewNotFound(definitions, w.name)
	case live.object == nil:
		return nil, errDefinitionChanged
	}

	response, err := upstream.Send(w.Upstream.Multiplexed, w.dryRunRequest(ctx, runtime.ContentTypeJSON))
	if lacksStoredVersion(err) { // Not even a dry run would succeed, so the answer is the CRD as it is.
		w.logDropped()
		response = &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}}
		upstream.SetBody(response, live.object)
		return response, nil
	} else if err != nil {
		return nil, err
	}
	_, result, err := upstream.ReadObject(response)
	var before, after apiextensionsv1.CustomResourceDefinition
	switch err := cmp.Or(err, decodeAnswer(live.object, &before), decodeAnswer(result, &after)); {
	case err != nil:
		return nil, err
	case before.ResourceVersion != after.ResourceVersion:
		return nil, errDefinitionChanged
	case !onlyAdds(before.Spec, after.Spec):
		if inUse, err := w.newerShardIsInUse(ctx); err != nil {
			return nil, err
		} else if inUse {
			return w.runAsDryRun()
		}
	}
	return w.runForVersion(before.ResourceVersion)
}

// lacksStoredVersion says whether the API server has refused a CRD for dropping a version in which objects are stored.
func lacksStoredVersion(err error) bool {
	return apierrors.IsInvalid(err) && slices.ContainsFunc(ptr.Deref(apirequest.StatusOf(err).Details, metav1.StatusDetails{}).Causes, func(cause metav1.StatusCause) bool {
		return strings.HasPrefix(cause.Field, "status.storedVersions")
	})
}

func (w *write) logDropped() {
	w.Log.Warn("a write to a CRD is not stored, because it could undo that of a newer shard", "verb", w.Verb, "name", w.name)
}

func (w *write) runAsDryRun() (*http.Response, error) {
	w.logDropped()
	w.submitted.dryRun, w.submitted.deleteOptions.DryRun = true, []string{metav1.DryRunAll}
	apirequest.SetQuery(w.request, "dryRun", metav1.DryRunAll)
	return w.run()
}

// runForVersion makes the write apply only to one version of the CRD. An update of a CRD always names a version itself.
func (w *write) runForVersion(resourceVersion string) (*http.Response, error) {
	if w.Verb != "patch" || w.submitted.resourceVersion != "" {
		return w.run()
	}
	body, err := pinPatch(w.body, w.request.Header.Get("Content-Type"), resourceVersion)
	if err != nil {
		return nil, err
	}
	w.body = body
	apirequest.SetBody(w.request, body)
	response, err := w.run()
	if err == nil && response.StatusCode == http.StatusConflict {
		_ = response.Body.Close()
		return nil, errDefinitionChanged
	}
	return response, err
}
