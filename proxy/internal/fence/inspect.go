package fence

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apijson "k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
)

// timestampError bounds the error in an object's age. Its creationTimestamp and the Date header are both cut to whole seconds.
const timestampError = 2 * time.Second

// inspected is what a guard or the breaker needs to know of a stored object. The zero value is an object that may not be read.
type inspected struct {
	content
	absent, read bool
	// links are those in the object's own metadata. For a root, they lead to the roots that it is a child of.
	links []assignments.Ref
	// maxAge is the most that the object's age can have been at askedAt. It comes from the API server's clock alone.
	maxAge  time.Duration
	askedAt time.Time
}

// content is the part of an object that they read. Only a Secret has data.
type content struct {
	Metadata struct {
		CreationTimestamp metav1.Time  `json:"creationTimestamp"`
		DeletionTimestamp *metav1.Time `json:"deletionTimestamp"`
		ResourceVersion   string       `json:"resourceVersion"`
		UID               string       `json:"uid"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// mayPredate says whether the object can have existed when a guard's fence opened.
func (o inspected) mayPredate(guard *assignments.Guard) bool {
	return !o.read || o.maxAge+time.Since(o.askedAt) >= guard.Age()
}

// inspect reads the stored object live.
func (w *write) inspect(ctx context.Context) (inspected, error) {
	accept, acceptList := upstream.AcceptMetadata, upstream.AcceptMetadataList
	if w.GroupResource() == secrets {
		accept, acceptList = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	}
	object := inspected{read: true, askedAt: time.Now()}
	live, err := w.readLive(ctx, accept, acceptList)
	switch {
	case apierrors.IsForbidden(err), apierrors.IsMethodNotSupported(err):
		return inspected{}, nil
	case err != nil:
		return inspected{}, err
	case live.object == nil:
		return inspected{absent: true}, nil
	}
	if err := decodeAnswer(live.object, &object.content); err != nil {
		return inspected{}, err
	}
	meta, err := wire.JSON.Object(live.object)
	if err != nil {
		return inspected{}, err
	}
	object.links = w.linksOf(meta)
	now, err := http.ParseTime(live.date)
	if err != nil {
		return inspected{}, nil
	}
	object.maxAge = now.Add(time.Second).Sub(object.Metadata.CreationTimestamp.Time)
	return object, nil
}

// losesData says whether a write to a Secret would replace or drop one of its keys.
// The API server applies it in a dry run, so every format and every kind of patch is treated alike.
func (w *write) losesData(ctx context.Context, before inspected) (bool, error) {
	// A patch may already have been tried, to find its links. That result serves if it is of the same version.
	var after content
	if decodeAnswer(w.dryRunResult, &after) != nil || before.read && after.Metadata.ResourceVersion != before.Metadata.ResourceVersion {
		if err := w.tryAsDryRun(ctx); err != nil {
			return false, err
		}
		after = content{}
		if err := decodeAnswer(w.dryRunResult, &after); err != nil {
			return false, err
		}
	}
	for key, value := range before.Data {
		if kept, found := after.Data[key]; !found || !bytes.Equal(kept, value) {
			return true, nil
		}
	}
	return !before.read && !before.absent, nil
}

// decodeAnswer decodes JSON from the API server. It hides the decoder's error, which could quote a Secret.
func decodeAnswer[T any](body []byte, into *T) error {
	if apijson.Unmarshal(body, into) != nil {
		return errors.New("the API server's answer is not the object that was asked for")
	}
	return nil
}
