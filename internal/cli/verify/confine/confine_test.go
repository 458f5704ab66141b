package confine

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
)

func TestRequestsStayInTheNamespace(t *testing.T) {
	const refused, unchanged = "refused", "unchanged"
	cases := []struct{ method, path, want string }{
		{"GET", "/api/v1/secrets?watch=true", "/api/v1/namespaces/scratch/secrets?watch=true"},
		{"GET", "/api/v1/watch/secrets", "/api/v1/watch/namespaces/scratch/secrets"},
		{"GET", "/apis/apps/v1/statefulsets/", "/apis/apps/v1/namespaces/scratch/statefulsets"},
		{"DELETE", "/api/v1/namespaces/scratch/secrets/a", unchanged},
		{"GET", "/api/v1/nodes", unchanged},
		{"GET", "/api/v1/namespaces/shop", unchanged},
		{"GET", "/version", unchanged},
		{"POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", unchanged},
		{"PUT", "/apis/coordination.k8s.io/v1/namespaces/system/leases/exempt", unchanged},
		{"PUT", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/a", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/a?dryRun=All"},
		{"DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/a", refused},
		{"GET", "/api/v1/namespaces/shop/secrets", refused},
		{"DELETE", "/api/v1/namespaces/shop/secrets/a", refused},
		{"HEAD", "/livez/ping", unchanged},
		{"DELETE", "/api/v1/secrets", refused},
		{"DELETE", "/api/v1/namespaces/scratch", refused},
		{"PATCH", "/api/v1/nodes/a", refused},
		{"GET", "/api/v1/nodes/a/proxy/pods", refused},
		{"POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", refused},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { w.Header().Set("Received", r.RequestURI) }))
	defer server.Close()
	for _, prefix := range []string{"", "/clusters/a"} {
		config, err := Limits{
			Namespace:  "scratch",
			Namespaced: sets.New(schema.GroupResource{Resource: "secrets"}, schema.GroupResource{Group: "apps", Resource: "statefulsets"}),
			Exempt:     func(info *request.RequestInfo) bool { return info.Name == "exempt" },
			Blocked:    func(string) {},
		}.Apply(&rest.Config{Host: server.URL + prefix})
		if err != nil {
			t.Fatal(err)
		}
		client, err := rest.HTTPClientFor(config)
		if err != nil {
			t.Fatal(err)
		}
		for _, c := range cases {
			r, err := http.NewRequestWithContext(t.Context(), c.method, config.Host+c.path, nil)
			if err != nil {
				t.Fatal(err)
			}
			response, err := client.Do(r)
			if err != nil {
				t.Fatal(err)
			}
			_ = response.Body.Close()
			want, code := prefix+c.want, http.StatusOK
			switch c.want {
			case unchanged:
				want = prefix + c.path
			case refused:
				want, code = "", http.StatusForbidden
			}
			if got := response.Header.Get("Received"); got != want || response.StatusCode != code {
				t.Errorf("%s %s%s: the server received %q and the answer was %d, want %q and %d", c.method, prefix, c.path, got, response.StatusCode, want, code)
			}
		}
	}
}
