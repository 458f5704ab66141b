package main

import (
	"context"
	"fmt"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"shardgate.dev/shardgate/internal/pause"
)

// peer is this process's entry in a ClusterKopfPeering. Unlike kopf's it never expires, so a test notices one that is left behind.
type peer struct {
	peerings          dynamic.ResourceInterface
	peering, identity string
}

func newPeer(client dynamic.Interface, peering, identity string) peer {
	return peer{client.Resource(schema.GroupVersionResource{Group: "kopf.dev", Version: "v1", Resource: "clusterkopfpeerings"}), peering, identity}
}

// awaitTurn announces the process until it sees no other peer. It returns false if ctx ends first.
func (p peer) awaitTurn(ctx context.Context) bool {
	for {
		peers, err := p.put(`{"priority": 0}`)
		if peers == 1 {
			return true
		}
		log.Printf("pausing, with %d peers and the error %v", peers, err)
		if !pause.For(ctx, time.Second) {
			return false
		}
	}
}

func (p peer) leave() {
	_, err := p.put("null")
	check(err)
}

func (p peer) put(entry string) (peers int, err error) {
	body := fmt.Appendf(nil, `{"status": {%q: %s}}`, p.identity, entry)
	stored, err := p.peerings.Patch(context.Background(), p.peering, types.MergePatchType, body, metav1.PatchOptions{})
	if err != nil {
		return 0, err
	}
	status, _, err := unstructured.NestedMap(stored.Object, "status")
	return len(status), err
}
