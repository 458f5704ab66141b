package fence

import (
	"cmp"
	"encoding/json"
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

// deleteAttempts bounds the retries for an object that keeps changing. The client then gets the API server's conflict.
const deleteAttempts = 10

// deleteCurrentVersion runs the pipeline for a delete, which applies only to the version that was checked.
// If the object has changed meanwhile, it runs the pipeline again with the new version.
func (w *write) deleteCurrentVersion() (*http.Response, error) {
	for attempt := 1; ; attempt++ {
		response, err := w.pipeline()
		checked := w.stored
		if err != nil || response.StatusCode != http.StatusConflict || attempt == deleteAttempts {
			return response, err
		}
		if checked == nil || !meets(checked, w.submitted.deleteOptions.Preconditions) {
			return response, nil // The fence added no precondition, or one of the client's has failed.
		}
		w.stored, err = w.readStored(w.request.Context())
		if w.stored != nil && w.stored.resourceVersion == checked.resourceVersion {
			return response, nil // The conflict is not about the version.
		}
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
		if w.stored == nil {
			return nil, apierrors.NewNotFound(w.GroupResource(), w.name)
		}
	}
}

func meets(stored *storedObject, asked *metav1.Preconditions) bool {
	return asked == nil || (asked.UID == nil || string(*asked.UID) == stored.UID) &&
		(asked.ResourceVersion == nil || *asked.ResourceVersion == stored.resourceVersion)
}

// pin adds the stored object's UID and resourceVersion to the client's preconditions.
// Where the client has named others, those stay, so the delete fails as it would without the proxy.
func pin(asked *metav1.Preconditions, stored *storedObject) *metav1.Preconditions {
	if stored == nil || stored.resourceVersion == "" {
		return asked
	}
	pinned := &metav1.Preconditions{ResourceVersion: &stored.resourceVersion}
	if stored.UID != "" {
		pinned.UID = new(types.UID(stored.UID))
	}
	if asked != nil {
		pinned.UID, pinned.ResourceVersion = cmp.Or(asked.UID, pinned.UID), cmp.Or(asked.ResourceVersion, pinned.ResourceVersion)
	}
	return pinned
}

// withOptions returns a copy of a delete that has the options as its body.
func withOptions(request *http.Request, options metav1.DeleteOptions) (*http.Request, error) {
	options.TypeMeta = metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "DeleteOptions"}
	body, err := json.Marshal(options)
	request = request.Clone(request.Context())
	request.Header.Set("Content-Type", runtime.ContentTypeJSON)
	apirequest.SetBody(request, body)
	return request, err
}

// parseDeleteOptions reads the body, or the query if there is none, as the API server does.
func (w *write) parseDeleteOptions() (options metav1.DeleteOptions, err error) {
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
	// Clients put the API group of the deleted object in the envelope, so no scheme knows this kind of DeleteOptions.
	var envelope runtime.Unknown
	if _, _, err := protobuf.NewSerializer(metascheme.Scheme, metascheme.Scheme).Decode(body, nil, &envelope); err != nil {
		return options, apirequest.UnreadableBody(err)
	}
	return options, apirequest.UnreadableBody(options.Unmarshal(envelope.Raw))
}
