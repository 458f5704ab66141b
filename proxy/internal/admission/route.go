package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/rules"
)

// The wait between two attempts at a call starts short, because an assignment takes milliseconds, and grows for a handover.
const firstRetry, slowestRetry = 10 * time.Millisecond, 200 * time.Millisecond

// rootHeader carries owner.root to a peer, as JSON.
const rootHeader = "Shardgate-Root"

// route has a call judged by its owner. While the object's unit is moving it tries again, until the call's time is up.
func (s *Server) route(ctx context.Context, c *call) (*answer, error) {
	if c.isConversion() {
		return s.convert(ctx, c)
	}
	var waitedFor error
	for wait := firstRetry; ; wait = min(2*wait, slowestRetry) {
		var result *answer
		judge, err := s.ownerOf(ctx, c)
		if err == nil {
			result, err = s.offer(ctx, c, judge)
		}
		if err != nil && ctx.Err() != nil && waitedFor != nil {
			return nil, waitedFor // That says more than an attempt that was cut short.
		}
		if failed, isFailure := errors.AsType[*failure](err); !isFailure || !failed.clearsSoon() || !pause.For(ctx, wait) {
			return result, err
		}
		waitedFor = err
	}
}

// convert sends a ConversionReview to the newest version that is running, which is the last in spec.shards.
// Only that one knows every API version and field of the CRD. An older one is the fall-back because without
// any conversion no client could read the kind, and the objects of every shard would go unmanaged.
func (s *Server) convert(ctx context.Context, c *call) (*answer, error) {
	for _, shard := range slices.Backward(s.ShardsByAge()) {
		if result, err := s.offer(ctx, c, owner{shard: shard}); err == nil && result.status != http.StatusNotFound {
			return result, nil
		}
	}
	return nil, &failure{reason: reasonNoOperator, message: "no running version of the operator serves this conversion"}
}

// offer tries each proxy of the owner's shard until one has had the call judged. It never tries another shard.
func (s *Server) offer(ctx context.Context, c *call, judge owner) (*answer, error) {
	var failures []*failure
	endpoints, withoutWebhook := s.peers.of(judge.shard)
	if judge.shard == s.Assignments.Shard() { // This proxy's own operator is the nearest.
		endpoints = append([]peer.Endpoint{s.endpoint}, slices.DeleteFunc(endpoints, func(e peer.Endpoint) bool { return e == s.endpoint })...)
	}
	for _, endpoint := range endpoints {
		var result *answer
		var failed *failure
		if endpoint == s.endpoint {
			result, failed = s.askOperator(ctx, c, judge.root)
		} else {
			result, failed = s.askPeer(ctx, c, judge.root, endpoint)
		}
		if failed == nil {
			return result, nil
		}
		failures = append(failures, failed)
	}

	switch i := slices.IndexFunc(failures, (*failure).clearsSoon); {
	case i >= 0:
		return nil, &failure{reason: reasonMoving, owner: judge.shard, message: failures[i].message}
	case len(failures) > 0:
		return nil, &failure{reason: reasonNoOperator, owner: judge.shard, message: noOperator(judge.shard) + ": " + failures[0].message}
	case withoutWebhook && c.isAdmission():
		return c.allow(), nil // Another version has added the operator's first webhook.
	}
	return nil, &failure{reason: reasonNoOperator, owner: judge.shard, message: noOperator(judge.shard) + ": it has no proxy that routes admission calls"}
}

func noOperator(shard string) string {
	return fmt.Sprintf("shard %s must judge this object, and no operator of it answers", shard)
}

// askPeer has another proxy pass a call to its operator.
func (s *Server) askPeer(ctx context.Context, c *call, root *rules.RootReference, endpoint peer.Endpoint) (*answer, *failure) {
	request := c.requestTo(ctx, endpoint.Address)
	if root != nil {
		encoded, _ := json.Marshal(root) // Text always encodes.
		request.Header.Set(rootHeader, string(encoded))
	}
	result, err := send(s.identity.Transport(endpoint), request)
	if err != nil {
		return nil, &failure{reason: reasonNoOperator, message: fmt.Sprintf("its proxy cannot be reached: %v", err)}
	}
	if result.failureReason != "" {
		return nil, &failure{reason: result.failureReason, message: strings.TrimPrefix(string(bytes.TrimSpace(result.body)), messagePrefix)}
	}
	return result, nil
}

// servePeer passes another proxy's call to this proxy's operator. It routes nothing further, so calls cannot loop.
func (s *Server) servePeer(ctx context.Context, w http.ResponseWriter, r *http.Request) error {
	if !s.peers.has(peer.Caller(r)) {
		// The caller tries again, because the Lease of a proxy that has just started may not have arrived here yet.
		return &failure{reason: reasonMoving, message: "the caller has no proxy Lease of these rules"}
	}
	c, err := readCall(w, r)
	if err != nil {
		return err
	}
	var root *rules.RootReference
	if encoded := r.Header.Get(rootHeader); encoded != "" {
		if err := json.Unmarshal([]byte(encoded), &root); err != nil {
			return notAReview("its header %s is not a root", rootHeader)
		}
	}
	result, failed := s.askOperator(ctx, c, root)
	if failed != nil {
		return failed
	}
	result.write(w)
	return nil
}
