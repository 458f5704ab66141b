package fence

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	apijson "k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// An object that changes faster than it can be judged gets the API server's conflict in the end.
const deleteAttempts = 10

func (w *write) delete() (*http.Response, error) {
	if w.isLeaderLease() {
		return w.Upstream.Multiplexed.RoundTrip(w.request)
	}
	options, err := w.deleteOptions()
	if err != nil {
		return nil, err
	}
	if w.isDryRun() {
		return w.writeSingleton(len(options.DryRun) > 0, func() (*http.Response, error) { return w.judgeDelete(options) })
	}
	return w.judgeDelete(options)
}

func (w *write) judgeDelete(options metav1.DeleteOptions) (*http.Response, error) {
	ctx := w.request.Context()
	stored, err := w.stored(ctx)
	if errors.Is(err, errUnreadable) {
		return w.deleteJudged(ctx, w.request, nil, options)
	}
	if err != nil {
		return nil, err
	}
	return w.deleteStored(ctx, w.request, stored, options)
}

// deleteStored deletes the very version that was judged, and judges again if that is no longer the stored one.
func (w *write) deleteStored(ctx context.Context, request *http.Request, stored *storedObject, options metav1.DeleteOptions) (*http.Response, error) {
	for attempt := 1; stored != nil; attempt++ {
		if !stored.live && !agrees(options.Preconditions, stored) {
			var err error
			if stored, err = w.readStored(ctx); err != nil {
				return nil, err
			}
			continue
		}
		response, err := w.deleteJudged(ctx, request, stored, options)
		if err != nil || response.StatusCode != http.StatusConflict || attempt == deleteAttempts || !agrees(options.Preconditions, stored) {
			return response, err
		}
		judged := stored
		if stored, err = w.readStored(ctx); err == nil && stored != nil && stored.resourceVersion == judged.resourceVersion {
			return response, nil // the conflict is not about the version
		}
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	return nil, apierrors.NewNotFound(w.GroupResource(), w.name)
}

func agrees(asked *metav1.Preconditions, stored *storedObject) bool {
	return asked == nil || (asked.UID == nil || string(*asked.UID) == stored.UID) &&
		(asked.ResourceVersion == nil || *asked.ResourceVersion == stored.resourceVersion)
}

func (w *write) deleteJudged(ctx context.Context, request *http.Request, stored *storedObject, options metav1.DeleteOptions) (*http.Response, error) {
	if stored != nil && stored.resourceVersion != "" {
		pinned := metav1.Preconditions{ResourceVersion: &stored.resourceVersion}
		if stored.UID != "" {
			pinned.UID = new(types.UID(stored.UID))
		}
		if asked := options.Preconditions; asked != nil { // where they differ the client's fail, as they would directly
			pinned = metav1.Preconditions{UID: cmp.Or(asked.UID, pinned.UID), ResourceVersion: cmp.Or(asked.ResourceVersion, pinned.ResourceVersion)}
		}
		options.Preconditions = &pinned
	}
	if w.isDryRun() {
		options.DryRun = []string{metav1.DryRunAll}
	}
	request, err := withOptions(request, options)
	if err != nil {
		return nil, err
	}
	ticket, err := w.admit(ctx, stored, nil, nil)
	if err != nil {
		return nil, err
	}
	return w.send(request, ticket)
}

func withOptions(request *http.Request, options metav1.DeleteOptions) (*http.Request, error) {
	options.TypeMeta = metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "DeleteOptions"}
	body, err := json.Marshal(options)
	request = request.Clone(request.Context())
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	apirequest.SetBody(request, body)
	return request, err
}

// deleteOptions reads the body, or the query if there is none, as the API server does.
func (w *write) deleteOptions() (options metav1.DeleteOptions, err error) {
	if len(w.body) == 0 {
		return options, apirequest.UnreadableBody(metascheme.ParameterCodec.DecodeParameters(w.request.URL.Query(), metav1.SchemeGroupVersion, &options))
	}
	body, codec, _, err := apirequest.DecodeBody(w.body, w.request.Header.Get("Content-Type"))
	if err != nil {
		return options, err
	}
	if codec == wire.JSON {
		return options, apirequest.UnreadableBody(apijson.Unmarshal(body, &options))
	}
	// The envelope names the API group of whatever is deleted, so no scheme could know it.
	var envelope runtime.Unknown
	if _, _, err := protobuf.NewSerializer(metascheme.Scheme, metascheme.Scheme).Decode(body, nil, &envelope); err != nil {
		return options, apirequest.UnreadableBody(err)
	}
	return options, apirequest.UnreadableBody(options.Unmarshal(envelope.Raw))
}
