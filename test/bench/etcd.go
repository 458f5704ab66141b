package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// etcdOperation is one step of a transaction in etcd's JSON gateway.
type etcdOperation struct {
	Put    *etcdEntry `json:"request_put,omitempty"`
	Delete *etcdEntry `json:"request_delete_range,omitempty"`
}

func (f *fleet) transact(t harness.T, operations ...etcdOperation) error {
	body, err := json.Marshal(map[string][]etcdOperation{"success": operations})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, f.EtcdURL+"/v3/kv/txn", bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answered with %s: %s", response.Status, answer)
	}
	return err
}

func etcdPrefix(resource schema.GroupVersionResource) string {
	if resource.Group == "" {
		return "/registry/" + resource.Resource
	}
	return "/registry/" + resource.Group + "/" + resource.Resource
}

// storeInEtcd writes namespaced objects straight to etcd, which is many times faster than creating them. Each must have its
// kind. One that is stored again keeps its UID.
func (f *fleet) storeInEtcd(t harness.T, resource schema.GroupVersionResource, count int, object func(int) client.Object) {
	const batch = 32 // A transaction may have 1.5 MB.
	created := metav1.Now()
	inParallel(t, (count+batch-1)/batch, func(n int) error {
		var operations []etcdOperation
		for i := n * batch; i < min(count, (n+1)*batch); i++ {
			stored := object(i)
			stored.SetUID(types.UID(fmt.Sprintf("%08x-0000-4000-8000-%012x", len(resource.Resource), i)))
			stored.SetCreationTimestamp(created)
			value, err := json.Marshal(stored)
			if err != nil {
				return err
			}
			key := etcdPrefix(resource) + "/" + stored.GetNamespace() + "/" + stored.GetName()
			operations = append(operations, etcdOperation{Put: &etcdEntry{Key: []byte(key), Value: value}})
		}
		return f.transact(t, operations...)
	})
	f.awaitWatchCache(t, resource)
}

// dropFromEtcd deletes every object of a resource.
func (f *fleet) dropFromEtcd(t harness.T, resource schema.GroupVersionResource) {
	prefix := etcdPrefix(resource)
	harness.Check(t, f.transact(t, etcdOperation{Delete: &etcdEntry{Key: []byte(prefix + "/"), RangeEnd: []byte(prefix + "0")}}))
	f.awaitWatchCache(t, resource)
}

// awaitWatchCache waits until the API server has caught up with etcd, so that the next measure does not pay for that.
func (f *fleet) awaitWatchCache(t harness.T, resource schema.GroupVersionResource) {
	harness.EventuallyWithin(t, 5*time.Minute, "the API server has the "+resource.Resource, func() error {
		now, err := f.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{Limit: 1})
		if err == nil {
			_, err = f.Dynamic.Resource(resource).List(t.Context(), metav1.ListOptions{
				ResourceVersion: now.GetResourceVersion(), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, FieldSelector: "metadata.name=none",
			})
		}
		return err
	})
}
