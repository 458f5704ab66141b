package view

import (
	"context"
	"encoding/json"
	"net/url"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/proxy/internal/upstream"
)

// cacheCatchesUpWithin is how long a list waits for the watch cache. Before upstream.ConsistentCacheSince the cache
// learns how far etcd has come only from the next change to the resource, or from etcd's periodic report.
const cacheCatchesUpWithin = time.Second

// freshCache returns parameters that let an old API server answer an unpaged list from its watch cache, and no less freshly
// than from etcd: they name the version that etcd has now. It returns nil if the list is better read from etcd.
func (r *readRequest) freshCache(ctx context.Context, v *view) url.Values {
	if !r.mayTry(byCache, v) {
		return nil
	}
	if minor := r.Release.Minor(); minor == 0 || minor >= upstream.ConsistentCacheSince {
		return nil
	}
	now, err := r.listMeta(ctx, query{}, url.Values{"limit": {"1"}})
	if err != nil {
		r.giveUp(ctx, byCache, v.query, err)
		return nil
	}
	if now.RemainingItemCount == nil || *now.RemainingItemCount < largeFleet {
		return nil
	}
	r.Registry.lists.accepted(v) // The list may be as old as this moment, so handovers must wait for it from here on.
	// The list itself would wait for longer, and then fail.
	atLeast := url.Values{"resourceVersion": {now.ResourceVersion}, "resourceVersionMatch": {"NotOlderThan"}}
	bounded, cancel := context.WithTimeout(ctx, cacheCatchesUpWithin)
	defer cancel()
	if _, err := r.listMeta(bounded, v.query.ofNoObject(), atLeast); err != nil {
		r.giveUp(ctx, byCache, v.query, err)
		return nil
	}
	return atLeast
}

// listMeta returns the metadata of a short list.
func (r *readRequest) listMeta(ctx context.Context, q query, options url.Values) (metav1.ListMeta, error) {
	response, err := r.openList(ctx, r.Upstream.Multiplexed, q, options, upstream.AcceptMetadataList)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer func() { _ = response.Body.Close() }()
	var list metav1.PartialObjectMetadataList
	err = json.NewDecoder(response.Body).Decode(&list)
	return list.ListMeta, err
}
