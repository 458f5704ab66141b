package manifest_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/cli/manifest"
)

const (
	first, second         = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a # ours\n", "apiVersion: v1\nkind: Pod\nmetadata: {name: b}\n"
	firstJSON, secondJSON = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}`, "{\n\t\"apiVersion\":\"v1\",\"kind\":\"Pod\",\"metadata\":{\"name\":\"b\"}}"
	clean                 = first + "---\n" + second
)

func read(t *testing.T, text string) (raw []string, objects []map[string]any) {
	t.Helper()
	documents, err := manifest.ReadFile("-", strings.NewReader(text))
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	for _, document := range documents {
		raw = append(raw, string(document.Raw))
		for _, object := range document.Objects {
			objects = append(objects, object.Object)
		}
	}
	return raw, objects
}

func TestFilesAsUsersKeepThemGiveTheSameObjects(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	_, want := read(t, clean)
	if len(want) != 2 {
		t.Fatalf("the clean file gives %v", want)
	}
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(clean),
		"empty documents":  "---\n---\n# note\n---\n" + first + "--- # next\n\n---\n" + second + "---",
		"end markers":      first + "...\n---\n" + second + "...\n",
		"a JSON stream":    firstJSON + "\n" + secondJSON,
		"JSON and YAML":    firstJSON + "\n---\n" + second,
		"flow YAML":        first + "---\n{apiVersion: v1, kind: Pod, metadata: {name: b}}",
		"nested lists":     `{"apiVersion":"v1","kind":"List","items":[` + firstJSON + `,{"apiVersion":"v1","kind":"PodList","items":[` + secondJSON + `]}]}`,
	} {
		if _, got := read(t, text); !cmp.Equal(got, want) {
			t.Errorf("%s: %s", name, cmp.Diff(want, got))
		}
	}
}

func TestDocumentsKeepTheirText(t *testing.T) {
	got, _ := read(t, "---\n# licence\n---\n"+clean)
	if diff := cmp.Diff([]string{"# licence\n", first, second}, got); diff != "" {
		t.Error(diff)
	}
}

func TestBadInputNamesItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		first + second:            `"apiVersion" already set`,
		first + "---\nkind: [":    "rules.yaml, document 2: yaml: line 1",
		first + "---\njust words": "document 2: not a Kubernetes object",
		"metadata: {name: a}":     "apiVersion or kind is missing",
	} {
		if _, err := manifest.Read("rules.yaml", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	if _, err := manifest.Read("big", strings.NewReader(strings.Repeat(" ", manifest.MaxSize+1))); err == nil || !strings.Contains(err.Error(), "64 MiB") {
		t.Errorf("a file past the limit gives %v", err)
	}
}

func TestDecodeNamesAnUnknownField(t *testing.T) {
	documents, err := manifest.Read("pod", strings.NewReader(first+"spec: {nodename: x}"))
	if err != nil {
		t.Fatal(err)
	}
	if err := manifest.Decode(documents[0].Objects[0], &corev1.Pod{}); err == nil || err.Error() != `Pod a: unknown field "spec.nodename"` {
		t.Errorf("got %v", err)
	}
}
