package conformance_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/snapshot"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestAFrozenCopyReadsItsSnapshot(t *testing.T) {
	t.Parallel()
	f := planFleet(t, sharedCluster(t))
	const byLabel = "labelSelector=config%3Dimage"
	configMap := func(name, label, version string) *corev1.ConfigMap {
		object := f.configMap(name, "")
		object.Labels["config"], object.Data = label, map[string]string{"version": version}
		return object
	}
	images, settings, other := configMap("images", "image", "old"), configMap("settings", "", "old"), configMap("other", "", "live")
	file := filepath.Join(t.TempDir(), snapshot.Key)
	harness.Check(t, os.WriteFile(file, []byte(encode(snapshot.Snapshot{
		Namespace:  f.namespace,
		Selectors:  []rules.ConfigMapSelector{{MatchLabels: map[string]string{"config": "image"}}, {Name: "settings"}, {Name: "overrides"}},
		ConfigMaps: []corev1.ConfigMap{*images, *settings},
	})), 0o600))
	elsewhere := configMap("images", "image", "elsewhere")
	elsewhere.Namespace = f.Namespace(t, "elsewhere")
	f.Create(t, images, settings, other, elsewhere)
	f.start(t, "--frozen-configmaps="+file)
	theirs := f.root(t, "theirs", f.canary)

	versions := func(objects ...document) (found []string) {
		for _, object := range objects {
			if object.Metadata.Namespace == f.namespace {
				found = append(found, object.Metadata.Name+"="+object.Data["version"])
			}
		}
		return sorted(found)
	}
	readsSnapshot := func() {
		t.Helper()
		for _, accept := range []string{asJSON, asProtobuf} {
			for _, path := range []string{f.configMaps(), "/api/v1/configmaps"} {
				checkEqual(t, versions(f.stable.read(t, get(path).as(accept)).Items...), "images=old", "other=live", "settings=old")
				checkEqual(t, versions(f.stable.read(t, get(path).where(byLabel).as(accept)).Items...), "images=old")
			}
			checkEqual(t, versions(f.stable.read(t, get(f.configMaps("settings")).as(accept))), "settings=old")
			checkEqual(t, versions(f.stable.read(t, get(f.configMaps("images")).as(accept))), "images=old")
			checkEqual(t, f.stable.read(t, get(f.configMaps()).where(byLabel).as(accept+metadataListOnly)).names(), "images")
			checkEqual(t, f.stable.read(t, get(f.configMaps()).where("fieldSelector=metadata.name%3Dsettings").as(accept)).names(), "settings")
			checkEqual(t, f.stable.watch(t, watchOf(f.configMaps()).where(watchList).as(accept)).initial(t), "images", "other", "settings")
			checkEqual(t, versions(f.stable.watch(t, watchOf(f.configMaps()).where(byLabel).as(accept)).expect(t, "ADDED images")[0].document), "images=old")
		}
		var paged []document
		for token, more := "", true; more; more = token != "" {
			page := f.stable.read(t, get(f.configMaps()).where("limit=1&continue="+token))
			paged, token = append(paged, page.Items...), page.Metadata.Continue
		}
		checkEqual(t, versions(paged...), "images=old", "other=live", "settings=old")
		checkEqual(t, f.stable.read(t, get(f.configMaps()).as(asTable)).names(), "other")
		f.stable.refuses(t, get(f.configMaps("overrides")), http.StatusNotFound)
		f.stable.refuses(t, get(f.configMaps("images-2")), http.StatusNotFound)
	}
	readsSnapshot()
	changes := f.stable.watch(t, watchOf(f.configMaps()).from(f.stable.read(t, get(f.configMaps())).Metadata.ResourceVersion))

	// The upgrade edits one, renames another, and brings two more, of which the last gets its label late.
	f.Patch(t, settings, `{"data": {"version": "new"}}`)
	f.Patch(t, images, `{"metadata": {"labels": {"config": null}}}`)
	f.direct.expect(t, remove(f.configMaps("images")), http.StatusOK)
	renamed, late := configMap("images-2", "image", "new"), configMap("late", "", "new")
	f.Create(t, renamed, configMap("overrides", "", "new"), late)
	f.touch(t, renamed)
	f.Patch(t, late, `{"metadata": {"labels": {"config": "image"}}}`)
	f.touch(t, other)
	changes.expect(t, "ADDED late", "DELETED late", "MODIFIED other")
	readsSnapshot()
	checkEqual(t, versions(f.canary.read(t, get(f.configMaps()).where(byLabel)).Items...), "images-2=new", "late=new")
	if read := f.stable.read(t, get("/api/v1/configmaps").where(byLabel)); !slices.ContainsFunc(read.Items, func(d document) bool { return d.Data["version"] == "elsewhere" }) {
		t.Error("a ConfigMap of another namespace is hidden")
	}

	// The API server still authorizes each read, and an update from the snapshot does not replace what is live.
	stranger := f.stable.withToken(t, f.ServiceAccount(t, f.namespace, "stranger").BearerToken)
	stranger.refuses(t, get(f.configMaps("images")), http.StatusForbidden)
	stranger.refuses(t, get(f.configMaps()), http.StatusForbidden)
	stale := f.stable.expect(t, get(f.configMaps("settings")), http.StatusOK)
	f.stable.refuses(t, put(f.configMaps("settings"), string(stale.body)), http.StatusConflict)

	// The open watches differ from what is stored, and that holds up no move.
	f.move(t, theirs, harness.Stable)
	f.stable.checkNoRelist(t)

	f.stable.Stop(t)
	f.stable.Start(t)
	f.stable.WaitReady(t)
	readsSnapshot()

	f.stable.Stop(t)
	harness.Check(t, os.WriteFile(file, []byte("{}"), 0o600))
	f.stable.Start(t)
	if code := f.stable.WaitExit(t); code != 1 || !strings.Contains(f.stable.Log(), "not a snapshot") {
		t.Errorf("a proxy with no snapshot exited with %d:\n%s", code, f.stable.Log())
	}
}
