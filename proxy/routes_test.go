package proxy

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/gorilla/mux"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/rules"
)

// newRouter returns the router of a proxy that is configured but not running, so it makes no request.
func newRouter(t *testing.T) *mux.Router {
	t.Helper()
	s, err := newServer(t.Context(), Options{
		Config: &rest.Config{}, Rules: "rules", Shard: "stable", Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.close)
	s.assignments.Configure(&rules.Configuration{DefaultShard: "stable", Leases: []string{"leader"}})
	return s.router()
}

func TestEachKindOfRequestHasItsRoute(t *testing.T) {
	const core, leases = "/api/v1/namespaces/shop", "/apis/coordination.k8s.io/v1/namespaces/shop/leases"
	router, taken := newRouter(t), sets.New[string]()
	for _, test := range []struct {
		method, path string
		upgrade      bool
		want         string
	}{
		{method: http.MethodGet, path: "/version", want: "non-resource"},
		{method: http.MethodGet, path: "/apis/apps/v1", want: "non-resource"},
		{method: http.MethodPost, path: "/apis/authentication.k8s.io/v1/tokenreviews", want: "review"},
		{method: http.MethodPost, path: "/apis/authorization.k8s.io/v1/subjectaccessreviews", want: "review"},
		{method: http.MethodGet, path: core + "/pods?watch=true", want: "watch"},
		{method: http.MethodGet, path: core + "/pods?watch=1", upgrade: true, want: "watch"},
		{method: http.MethodGet, path: "/api/v1/watch/namespaces/shop/pods/a", want: "watch"},
		{method: http.MethodGet, path: leases + "?watch=true&fieldSelector=metadata.name%3Dleader", want: "watch"},
		{method: http.MethodGet, path: "/api/v1/pods", want: "list"},
		{method: http.MethodGet, path: core + "/pods/?watch=false", want: "list"},
		{method: http.MethodGet, path: leases + "?fieldSelector=metadata.name%3Dleader", want: "list"},
		{method: http.MethodPost, path: core + "/pods/a/exec", upgrade: true, want: "connect"},
		{method: http.MethodGet, path: core + "/pods/a/attach", want: "connect"},
		{method: http.MethodGet, path: core + "/pods/a/portforward", upgrade: true, want: "connect"},
		{method: http.MethodGet, path: core + "/pods/a%2Fexec", want: "connect"},
		{method: http.MethodDelete, path: core + "/services/a/proxy/b//c", want: "connect"},
		{method: http.MethodGet, path: "/apis/example.com/v1/machines/a/console", upgrade: true, want: "connect"},
		{method: http.MethodGet, path: core + "/pods/a/status", want: "get-subresource"},
		{method: http.MethodGet, path: core + "/pods/a/log", upgrade: true, want: "get-subresource"},
		{method: http.MethodGet, path: leases + "/leader", want: "get-leader-lease"},
		{method: http.MethodGet, path: leases + "/other", want: "get"},
		{method: http.MethodGet, path: core + "/configmaps/leader", want: "get"},
		{method: http.MethodGet, path: core + "/pods/a?watch=true", want: "get"},
		{method: http.MethodHead, path: core, want: "get"},
		{method: http.MethodPost, path: core + "/pods", want: "write"},
		{method: http.MethodPost, path: core + "/pods/a/eviction", want: "write"},
		{method: http.MethodPut, path: leases + "/leader", want: "write"},
		{method: http.MethodPatch, path: core + "/pods/a/status", want: "write"},
		{method: http.MethodDelete, path: core + "/pods/a", upgrade: true, want: "write"},
		{method: http.MethodDelete, path: core + "/pods/", want: "write"},
		{method: http.MethodOptions, path: core + "/pods/a", want: "write"},
	} {
		request := httptest.NewRequestWithContext(t.Context(), test.method, test.path, http.NoBody)
		if test.upgrade {
			request.Header.Set("Connection", "Upgrade")
			request.Header.Set("Upgrade", "websocket")
		}
		var got string
		apirequest.WithInfo(http.HandlerFunc(func(_ http.ResponseWriter, classified *http.Request) {
			var match mux.RouteMatch
			if router.Match(classified, &match) {
				got = match.Route.GetName()
			}
		})).ServeHTTP(httptest.NewRecorder(), request)
		if taken.Insert(got); got != test.want {
			t.Errorf("%s %s takes the route %q, want %q", test.method, test.path, got, test.want)
		}
	}
	_ = router.Walk(func(route *mux.Route, _ *mux.Router, _ []*mux.Route) error {
		if !taken.Has(route.GetName()) {
			t.Errorf("no case takes the route %q", route.GetName())
		}
		return nil
	})
}

func TestTheRouterNeitherCleansNorRedirects(t *testing.T) {
	router := newRouter(t)
	var got string
	// A request that has not been classified counts as one for no resource.
	router.Get("non-resource").HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got = r.URL.EscapedPath() })
	for _, path := range []string{"/a//b", "/a/../b", "/a/./b", "/a%2Fb", "/a/"} {
		response := httptest.NewRecorder()
		router.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, http.NoBody))
		if got != path || response.Code != http.StatusOK {
			t.Errorf("%s was answered with %d, and its handler last saw %q", path, response.Code, got)
		}
	}
}
