package proxy

import (
	"net/http"
	"slices"

	"github.com/gorilla/mux"
	"k8s.io/streaming/pkg/httpstream"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/credentials"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/upstream"
)

// handler is the whole filter chain. A request passes the last wrapper first.
func (s *server) handler(identity *credentials.Identity) http.Handler {
	handler := identity.WithCaller(s.restarter.WithClients(s.router(), s.concernsNoUnit))
	handler = s.metrics.WithRequests(handler)
	return apirequest.WithInfo(handler)
}

// router has one route for each kind of request, and the first that matches is taken. Routes match
// on the API server's own classification, since a path alone does not tell a watch from a list.
func (s *server) router() *mux.Router {
	router := mux.NewRouter().SkipClean(true) // Otherwise mux would redirect a path that has "//", which a Service's proxy may.
	route := func(name string, handler http.Handler, matches func(*apirequest.Info, *http.Request) bool) {
		router.NewRoute().Name(name).Handler(handler).MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool {
			return matches(apirequest.From(r.Context()), r)
		})
	}
	unfiltered := upstream.Forward(s.upstream.Dedicated, s.Log)

	route("non-resource", unfiltered, isNonResource)
	route("review", unfiltered, isReview)
	route("watch", http.HandlerFunc(s.reads.Watch), hasVerb("watch"))
	route("list", http.HandlerFunc(s.reads.List), hasVerb("list"))
	route("connect", s.fence.WithConnections(unfiltered), isConnection)
	route("get-subresource", s.fence.WithVisibleParent(unfiltered), getsSubresource)
	route("get-leader-lease", unfiltered, s.getsLeaderLease)
	route("get", upstream.Forward(upstream.RoundTripFunc(s.reads.Get), s.Log), hasVerb("get"))
	// This route has no matcher, so a verb that is not known here is fenced.
	router.NewRoute().Name("write").Handler(s.fence.WithBodies(upstream.Forward(s.fence, s.Log)))
	return router
}

func hasVerb(verb string) func(*apirequest.Info, *http.Request) bool {
	return func(info *apirequest.Info, _ *http.Request) bool { return info.Verb == verb }
}

func isNonResource(info *apirequest.Info, _ *http.Request) bool { return !info.IsResourceRequest }

// isReview matches TokenReviews, SubjectAccessReviews and the like, which are answered and never stored.
func isReview(info *apirequest.Info, _ *http.Request) bool {
	return info.APIGroup == "authentication.k8s.io" || info.APIGroup == "authorization.k8s.io"
}

var connectingSubresources = []string{"exec", "attach", "portforward", "proxy"}

// isConnection matches streams that can change what runs behind an object. A log only reads, even over a WebSocket.
func isConnection(info *apirequest.Info, r *http.Request) bool {
	return slices.Contains(connectingSubresources, info.Subresource) ||
		info.Subresource != "" && info.Subresource != "log" && httpstream.IsUpgradeRequest(r)
}

func getsSubresource(info *apirequest.Info, _ *http.Request) bool {
	return info.Verb == "get" && info.Subresource != ""
}

func (s *server) getsLeaderLease(info *apirequest.Info, _ *http.Request) bool {
	return info.Verb == "get" && leases.IsLeader(s.assignments.Configuration(), info.GroupResource(), info.Name)
}
