package fence

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	apijson "k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/proxy/internal/upstream"
)

// A creationTimestamp and a Date header are both cut to whole seconds.
const timestampBlur = 2 * time.Second

// inspected is what a guard needs to know of a stored object. The zero value is one that may not be read.
type inspected struct {
	absent, read bool
	// age is the most that the object's age can have been at the time asked, by the API server's clock alone.
	age   time.Duration
	asked time.Time
	data  map[string][]byte // of a Secret
}

// mayPredate says whether the object can have existed when a guard's fence opened.
func (o inspected) mayPredate(guard *assignments.Guard) bool {
	return !o.read || o.age+time.Since(o.asked) >= guard.Age()
}

// document is a Secret, the metadata of any other object, or a list of either.
type document struct {
	Metadata struct {
		CreationTimestamp metav1.Time `json:"creationTimestamp"`
	} `json:"metadata"`
	Data  map[string][]byte `json:"data"`
	Items []document        `json:"items"`
}

// inspect reads the target live. It lists by name where a get is not allowed.
func (w *write) inspect(ctx context.Context) (inspected, error) {
	acceptOne, acceptList := upstream.AcceptMetadata, upstream.AcceptMetadataList
	if w.GroupResource() == secrets {
		acceptOne, acceptList = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	}
	read := func(path string, query url.Values, accept string) (*http.Response, error) {
		return readAsAnyone(ctx, func(ctx context.Context) (*http.Response, error) {
			return upstream.Send(w.Upstream.Multiplexed, apirequest.NewRequest(ctx, http.MethodGet, path, query, accept))
		})
	}
	asked, collection := time.Now(), w.CollectionPath(w.Namespace)
	response, err := read(collection+"/"+w.name, nil, acceptOne)
	listed := apierrors.IsForbidden(err)
	if listed {
		response, err = read(collection, url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", w.name).String()}}, acceptList)
	}
	switch {
	case apirequest.IsAbsent(err, w.name):
		return inspected{absent: true}, nil
	case apierrors.IsForbidden(err), apierrors.IsMethodNotSupported(err):
		return inspected{}, nil
	case err != nil:
		return inspected{}, err
	}
	defer response.Body.Close()
	object, err := readDocument(response)
	switch {
	case err != nil:
		return inspected{}, err
	case listed && len(object.Items) == 0:
		return inspected{absent: true}, nil
	case listed:
		object = object.Items[0]
	}
	now, err := http.ParseTime(response.Header.Get("Date"))
	if err != nil {
		return inspected{}, nil
	}
	return inspected{read: true, age: now.Add(time.Second).Sub(object.Metadata.CreationTimestamp.Time), asked: asked, data: object.Data}, nil
}

// losesData says whether a write to a Secret would replace or drop one of its keys. The API server applies it
// in a dry run, so every format and every kind of patch is judged alike.
func (w *write) losesData(ctx context.Context, before inspected) (bool, error) {
	request := w.rehearsal(ctx)
	request.Header.Set("Accept", runtime.ContentTypeJSON)
	response, err := upstream.Send(w.Upstream.Multiplexed, request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	after, err := readDocument(response)
	if err != nil {
		return false, err
	}
	for key, value := range before.data {
		if kept, found := after.Data[key]; !found || !bytes.Equal(kept, value) {
			return true, nil
		}
	}
	return !before.read && !before.absent, nil
}

func readDocument(response *http.Response) (object document, err error) {
	_, body, err := upstream.ReadObject(response)
	if err == nil && apijson.Unmarshal(body, &object) != nil { // The decoder's error could quote a Secret.
		err = errors.New("the API server's answer is not the object that was asked for")
	}
	return object, err
}
