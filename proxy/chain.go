package proxy

import (
	"net/http"
	"slices"

	"k8s.io/streaming/pkg/httpstream"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/credentials"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/view"
)

// handler is the whole filter chain. A request passes the last wrapper first.
func (p *parts) handler(identity *credentials.Identity) http.Handler {
	handler := p.routes()
	handler = identity.WithCaller(handler)
	handler = p.metrics.WithRequests(handler)
	return apirequest.WithInfo(handler)
}

var (
	connectingSubresources = []string{"exec", "attach", "portforward", "proxy"}
	// What these groups take is answered and never stored.
	reviewGroups = []string{"authentication.k8s.io", "authorization.k8s.io"}
)

// routes goes by the API server's own classification, since paths alone do not tell a watch from a get.
func (p *parts) routes() http.Handler {
	withCopies := *p.upstream
	withCopies.Dedicated = p.fence.Singletons.Wrap(withCopies.Dedicated, p.assignments)
	reads := &view.Server{Registry: p.views, Resolver: p.resolver, Assignments: p.assignments, Upstream: &withCopies, Metrics: p.metrics, Log: p.Log}
	var (
		untouched   = upstream.Forward(p.upstream.Dedicated, p.Log)
		get         = upstream.Forward(upstream.RoundTripFunc(reads.Get), p.Log)
		write       = p.fence.WithBodies(upstream.Forward(p.fence, p.Log))
		connect     = p.fence.WithConnections(untouched)
		subresource = p.fence.WithVisibleParent(untouched)
	)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch c := apirequest.From(r.Context()); {
		case !c.IsResourceRequest, slices.Contains(reviewGroups, c.APIGroup):
			untouched.ServeHTTP(w, r)
		case c.Verb == "watch":
			reads.Watch(w, r)
		case c.Verb == "list":
			reads.List(w, r)
		case slices.Contains(connectingSubresources, c.Subresource), c.Subresource != "" && c.Subresource != "log" && httpstream.IsUpgradeRequest(r):
			connect.ServeHTTP(w, r)
		case c.Verb != "get":
			write.ServeHTTP(w, r)
		case c.Subresource != "":
			subresource.ServeHTTP(w, r)
		case leases.IsLeader(p.assignments.Configuration(), c.GroupResource(), c.Name):
			untouched.ServeHTTP(w, r)
		default:
			get.ServeHTTP(w, r)
		}
	})
}
