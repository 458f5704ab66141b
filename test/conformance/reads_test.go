package conformance_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

// populate creates children of each shard and of a held root, an orphan and a shared object. The first is hidden from the stable shard.
func (f *fleet) populate(t *testing.T) (hidden, own *corev1.ConfigMap) {
	t.Helper()
	mine, _ := f.pair(t)
	held := f.kind.New(f.namespace, "held")
	f.Create(t, held)
	f.WaitShard(t, f.rules, held, "")
	hidden, own = f.configMap("a-theirs", "theirs"), f.configMap("labelled", "mine")
	owned := f.configMap("owned", "")
	owned.OwnerReferences = harness.OwnedBy(mine)
	f.Create(t, hidden, own, owned, f.configMap("held", "held"), f.configMap("orphan", "gone"), f.configMap("shared", ""))
	return hidden, own
}

var stableSees = []string{"labelled", "orphan", "owned", "shared"}

func TestListsAndGets(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.populate(t)
	list := get(f.configMaps())

	for name, format := range map[string]struct{ list, object, gives string }{
		"JSON":              {asJSON, asJSON, asJSON},
		"protobuf":          {asProtobuf, asProtobuf, asProtobuf},
		"metadata JSON":     {asJSON + metadataListOnly, asJSON + metadataOnly, asJSON},
		"metadata protobuf": {asProtobuf + metadataListOnly, asProtobuf + metadataOnly, asProtobuf},
		"metadata v1beta1":  {asProtobuf + metadataListOnly + "beta1", asProtobuf + metadataOnly + "beta1", asProtobuf},
		"Table":             {asTable, asTable, asJSON},
		"anything":          {"*/*", "*/*", asJSON},
		"CBOR first":        {"application/cbor," + asJSON, "application/cbor," + asJSON, asJSON},
		"YAML":              {"application/yaml", "application/yaml", asJSON},
	} {
		t.Run(name, func(t *testing.T) {
			checkEqual(t, f.stable.read(t, list.as(format.list)).names(), stableSees...)
			checkEqual(t, f.canary.read(t, list.as(format.list)).names(), "a-theirs", "orphan", "shared")
			if got := f.stable.do(t, list.as(format.list)).header.Get("Content-Type"); !strings.HasPrefix(got, format.gives) {
				t.Errorf("the list came as %s", got)
			}
			checkEqual(t, f.stable.read(t, get(f.widgets()).as(format.list+","+asJSON)).names(), "mine")
			checkEqual(t, f.stable.read(t, get(f.configMaps("labelled")).as(format.object)).names(), "labelled")
			for _, hidden := range []string{f.configMaps("a-theirs"), f.configMaps("held"), f.widgets("theirs"), f.widgets("held")} {
				f.stable.refuses(t, get(hidden).as(format.object+","+asJSON), http.StatusNotFound)
			}
		})
	}

	for include, want := range map[string]string{"None": "", "Metadata": "PartialObjectMetadata", "Object": "ConfigMap"} {
		t.Run("includeObject="+include, func(t *testing.T) {
			query := "includeObject=" + include
			table := f.stable.read(t, list.as(asTable).where(query))
			checkEqual(t, table.names(), stableSees...)
			for _, row := range append(table.Rows, f.stable.read(t, get(f.configMaps("owned")).as(asTable).where(query)).Rows...) {
				if (row.Object == nil) != (want == "") || row.Object != nil && row.Object.Kind != want {
					t.Errorf("a row has the object %+v", row.Object)
				}
			}
			f.stable.refuses(t, get(f.configMaps("a-theirs")).as(asTable).where(query), http.StatusNotFound)
		})
	}

	t.Run("selectors and scopes", func(t *testing.T) {
		checkEqual(t, f.stable.read(t, list.where("labelSelector="+f.kind.ChildLabel())).names(), "labelled", "orphan")
		checkEqual(t, f.stable.read(t, list.where("labelSelector="+f.kind.ChildLabel()+"%3Dtheirs")).names())
		checkEqual(t, f.stable.read(t, list.where("fieldSelector=metadata.name%3Downed")).names(), "owned")
		checkEqual(t, f.stable.read(t, list.where("fieldSelector=metadata.name%3Da-theirs")).names())
		checkEqual(t, f.stable.read(t, get("/api/v1/configmaps?fieldSelector=metadata.namespace%3D"+f.namespace)).names(), stableSees...)
		checkEqual(t, f.stable.read(t, get("/apis/"+f.kind.Group+"/v1/widgets")).names(), "mine")
		checkEqual(t, f.stable.read(t, list.where("watch=false")).names(), stableSees...)
		checkEqual(t, f.stable.read(t, get(f.configMaps()+"/")).names(), stableSees...)
		f.stable.refuses(t, get(f.configMaps("a-theirs")).where("watch=1"), http.StatusNotFound)
	})

	t.Run("pages", func(t *testing.T) {
		for _, accept := range []string{asJSON, asProtobuf, asTable} {
			for limit := 1; limit <= 3; limit++ {
				checkEqual(t, f.stable.readPages(t, list.as(accept).where(fmt.Sprint("limit=", limit)), ""), stableSees...)
			}
		}
	})

	t.Run("limit=1 with only the last object owned", func(t *testing.T) {
		checkEqual(t, f.canary.readPages(t, get(f.widgets()).where("limit=1"), ""), "theirs")
	})

	t.Run("gzip", func(t *testing.T) {
		for _, root := range []string{"mine", "theirs"} {
			f.Create(t, &corev1.Secret{ObjectMeta: f.meta(root, root), Data: map[string][]byte{"large": make([]byte, 200<<10)}})
		}
		for _, r := range []request{get(f.core("secrets")), get(f.core("secrets")).as(asProtobuf), get(f.core("secrets", "mine"))} {
			r = r.with("Accept-Encoding", "gzip")
			if f.direct.do(t, r).header.Get("Content-Encoding") != "gzip" {
				t.Fatalf("%s: the API server does not compress this", r)
			}
			checkEqual(t, decompress(t, f.stable.expect(t, r, http.StatusOK)).names(), "mine")
		}
		f.stable.refuses(t, get(f.core("secrets", "theirs")).with("Accept-Encoding", "gzip"), http.StatusNotFound)

		// client-go asks for gzip by itself, for watches too.
		watcher, err := kubernetes.NewForConfigOrDie(rest.CopyConfig(f.stable.Config)).CoreV1().Secrets(f.namespace).Watch(t.Context(), metav1.ListOptions{})
		harness.Check(t, err)
		if secret, ok := (<-watcher.ResultChan()).Object.(*corev1.Secret); !ok || secret.Name != "mine" {
			t.Error("a watch that allows gzip did not start with the shard's Secret")
		}
	})
}

func decompress(t *testing.T, answer response) document {
	t.Helper()
	if answer.header.Get("Content-Encoding") == "gzip" {
		plain, err := gzip.NewReader(bytes.NewReader(answer.body))
		harness.Check(t, err)
		answer.body, err = io.ReadAll(plain)
		harness.Check(t, err)
	}
	read, err := decode(answer.body)
	harness.Check(t, err)
	return read
}

// readPages returns the names on all pages from a continue token on.
func (e *endpoint) readPages(t *testing.T, list request, token string) []string {
	t.Helper()
	page := e.read(t, list.where("continue="+token))
	if page.Metadata.RemainingItemCount != nil {
		t.Errorf("%s: remainingItemCount counts hidden objects", list)
	}
	if page.Metadata.Continue == "" {
		return page.names()
	}
	return slices.Concat(page.names(), e.readPages(t, list, page.Metadata.Continue))
}
