package conformance_test

import (
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestPathsAreNeverCleanedOrRedirected(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	f.Create(t, f.configMap("shared", ""), &corev1.Service{
		ObjectMeta: f.meta("web", ""), Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.invalid"},
	})
	// The relay answers the marked requests itself, with the path that it was sent.
	relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if !r.URL.Query().Has("echo") {
			return false
		}
		path, _, _ := strings.Cut(r.RequestURI, "?")
		w.Header().Set("Sent-Path", path)
		w.WriteHeader(http.StatusTeapot)
		return true
	}))
	service := f.core("services", "web", "proxy")

	for _, r := range []request{
		get("/apis/apps/"),
		get("/openapi/v3/apis%2Fapps"),
		get(f.configMaps() + "/"),
		get(f.configMaps("shared") + "/"),
		get(f.configMaps("shared") + "%2Fstatus"),
		patch(f.configMaps()+"%2Fshared/", mergePatch, "{}"),
		get(service + "/a//b%2Fc/"),
		post(service+"//", "{}"),
	} {
		if sent := f.stable.expect(t, r.where("echo"), http.StatusTeapot).header.Get("Sent-Path"); sent != r.path {
			t.Errorf("%s reached the API server as %s", r, sent)
		}
	}

	// Something on the way to the API server could clean these, and so reach another object than the one that was checked.
	for _, path := range []string{
		f.configMaps() + "//shared",
		f.configMaps() + "/./shared",
		f.configMaps("absent") + "/../shared",
		f.configMaps("absent") + "%2F..%2Fshared",
		service + "/../../other/proxy",
	} {
		for _, r := range []request{get(path), remove(path)} {
			checkMentions(t, f.stable.refuses(t, r.where("echo"), http.StatusBadRequest), "empty or relative segment")
		}
	}
}
