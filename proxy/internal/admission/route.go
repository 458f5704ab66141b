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
	"unique"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/peer"
)

// The wait between two attempts at a call starts short, because an assignment takes milliseconds, and grows for a handover.
const firstRetry, slowestRetry = 10 * time.Millisecond, 200 * time.Millisecond

// ownerHeader carries the owner to a peer.
const ownerHeader = "Shardgate-Owner"

// route has a call judged by its owner. While the object's unit is moving it tries again, until the call's time is up.
func (s *Server) route(ctx context.Context, c *call) (*answer, error) {
	if c.isConversion() {
		return s.convert(ctx, c)
	}
	var waitedFor error
	for wait := firstRetry; ; wait = min(2*wait, slowestRetry) {
		result, err := s.attempt(ctx, c)
		if err != nil && ctx.Err() != nil && waitedFor != nil {
			return nil, waitedFor // That says more than an attempt that was cut short.
		}
		if failed, isFailure := errors.AsType[*failure](err); !isFailure || !failed.clearsSoon() || !pause.For(ctx, wait) {
			return result, err
		}
		waitedFor = err
	}
}

// attempt is one try at having an AdmissionReview judged.
func (s *Server) attempt(ctx context.Context, c *call) (*answer, error) {
	judge, err := s.ownerOf(ctx, c)
	if err != nil {
		return nil, err
	}
	judge.Writes = s.peers.isUserOf(judge.Shard, c.Request.UserInfo.Username)
	result, failed := s.offer(ctx, c, judge)
	if failed == nil && result != nil {
		return result, nil
	}
	if failed == nil {
		if s.Assignments.Serving() && !s.isLeaving(judge) {
			return c.allow(), nil // Another version has added this webhook, so the owner has nothing against the write.
		}
		failed = notWhole(judge.Shard)
	}
	// A drain waits until the operator's writes have been answered, so a call about one must not wait for the drain.
	// The write is refused instead, as the fence would have done a moment later.
	if failed.clearsSoon() && judge.Writes && (s.isLeaving(judge) || s.Assignments.Configuration().Draining) {
		return c.conflict(fmt.Sprintf("shard %q is handing this object's unit over", judge.Shard)), nil
	}
	failed.owner = judge.Shard
	return nil, failed
}

func (s *Server) isLeaving(judge owner) bool {
	return judge.Root != nil && s.Assignments.RootState(unique.Make(*judge.Root)).Draining
}

// convert sends a ConversionReview to the newest version that is running, which is the last in spec.shards.
// Only that one knows every API version and field of the CRD. An older one is the fall-back because without
// any conversion no client could read the kind, and the objects of every shard would go unmanaged.
func (s *Server) convert(ctx context.Context, c *call) (*answer, error) {
	for _, shard := range slices.Backward(s.ShardsByAge()) {
		if result, _ := s.offer(ctx, c, owner{Shard: shard}); result != nil {
			return result, nil
		}
	}
	return nil, &failure{reason: reasonNoOperator, message: "no running version of the operator serves this conversion"}
}

// offer tries each proxy of the owner's shard until one has had the call judged. It never tries another shard.
// It returns neither an answer nor a failure if the shard's version does not have this webhook.
func (s *Server) offer(ctx context.Context, c *call, judge owner) (*answer, *failure) {
	endpoints, notServed := s.peers.of(judge.Shard)
	if judge.Shard == s.Assignments.Shard() { // This proxy's own operator is the nearest.
		endpoints = append([]peer.Endpoint{s.endpoint}, slices.DeleteFunc(endpoints, func(e peer.Endpoint) bool { return e == s.endpoint })...)
	}
	var failures []*failure
	for _, endpoint := range endpoints {
		var result *answer
		var failed *failure
		if endpoint == s.endpoint {
			result, failed = s.askOperator(ctx, c, judge)
		} else {
			result, failed = s.askPeer(ctx, c, judge, endpoint)
		}
		switch {
		case failed != nil:
			failures = append(failures, failed)
		case result.status == http.StatusNotFound: // This replica may only be starting, so the others are asked too.
			notServed = true
		default:
			return result, nil
		}
	}

	cause := "it has no proxy that routes admission calls"
	switch i := slices.IndexFunc(failures, (*failure).clearsSoon); {
	case i >= 0:
		return nil, failures[i]
	case notServed:
		return nil, nil
	case len(failures) > 0:
		cause = failures[0].message
	}
	return nil, &failure{reason: reasonNoOperator, message: fmt.Sprintf("shard %s must judge this object, and no operator of it answers: %s", judge.Shard, cause)}
}

// askPeer has another proxy pass a call to its operator.
func (s *Server) askPeer(ctx context.Context, c *call, judge owner, endpoint peer.Endpoint) (*answer, *failure) {
	request := c.requestTo(ctx, endpoint.Address)
	encoded, _ := json.Marshal(judge) // Text and booleans always encode.
	request.Header.Set(ownerHeader, string(encoded))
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
	c, release, err := s.readCall(w, r)
	defer release()
	if err != nil {
		return err
	}
	var judge owner
	if err := json.Unmarshal([]byte(r.Header.Get(ownerHeader)), &judge); err != nil {
		return notAReview("its header %s names no owner", ownerHeader)
	}
	result, failed := s.askOperator(ctx, c, judge)
	if failed != nil {
		return failed
	}
	result.write(w)
	return nil
}
