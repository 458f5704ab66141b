package conformance_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

// peakMemory is the most that the proxy has had resident. Under the race detector, whose own memory is
// several times that, and where there is no /proc, it is all that the Go runtime has ever mapped.
func (s *shard) peakMemory(t *testing.T) float64 {
	t.Helper()
	build, _ := debug.ReadBuildInfo()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.PID()))
	if err != nil || slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return s.Metric(t, "go_memstats_sys_bytes", nil)
	}
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	harness.Check(t, err)
	return kibibytes * 1024
}

// nestedAliases is YAML of a little over size bytes that holds 10^depth copies of a string of that size.
func nestedAliases(size, depth int) string {
	text := "a0: &a0 " + strings.Repeat("x", size) + "\n"
	for level := range depth {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", level+1, strings.Repeat(fmt.Sprintf("*a%d,", level), 10))
	}
	return text
}

func protobufWithMetadata(t *testing.T, metadata string) string {
	t.Helper()
	envelope := runtime.Unknown{
		TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		Raw:      protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), metadata),
	}
	encoded, err := envelope.Marshal()
	harness.Check(t, err)
	return "k8s\x00" + string(encoded)
}

func TestLargeBodiesKeepTheProxySmall(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.pair(t)
	f.Create(t, f.configMap("hidden", "theirs"))
	// The fence reads each of these and then refuses it, which spares the API server that other tests share.
	path, head := f.configMaps("hidden"), "apiVersion: v1\nkind: ConfigMap\n"
	filled := func(unit string) string { return strings.Repeat(unit, (maxRequestBody-200)/len(unit)) }
	const tooLarge, hidden = http.StatusRequestEntityTooLarge, http.StatusNotFound

	for _, test := range []struct {
		name          string
		request       request
		clients, code int
	}{
		{"15 MiB", apply(path, head+"data: ["+strings.Repeat("a,", 15<<19)+"]"), 4, tooLarge},
		{"aliases of a long string", apply(path, head+nestedAliases(250<<10, 3)), 4, tooLarge},
		{"aliases of a short string", apply(path, head+nestedAliases(1, 30)), 4, tooLarge},
		{"dense YAML", apply(path, head+"data: ["+filled("a,")+"]"), 4, tooLarge},
		{"the densest YAML that is read", apply(path, head+"a: &a b\nc: *a\ndata:\n"+strings.Repeat("- a:\n", 31_900)), 4, hidden},
		{"YAML that grows sixfold as JSON", apply(path, head+"data: {a: x"+filled("<")+"}"), 4, tooLarge},
		{"binary YAML", apply(path, head+"data: {a: !!binary "+filled("////")+"}"), 4, tooLarge},
		{"the longest YAML", apply(path, head+"data: {a: x"+filled(`"`)+"}"), 4, hidden},
		{"dense JSON", apply(path, `{"data":[`+filled("1,")+`1]}`), 4, hidden},
		{"many operations", patch(path, jsonPatch, "["+filled("{},")+"{}]"), 4, tooLarge},
		{"a long pointer", patch(path, jsonPatch, `[{"op":"remove","path":"`+filled("/")+`"}]`), 4, hidden},
		{"many owners", put(path, `{"metadata":{"ownerReferences":[`+filled("{},")+`{}]}}`), 4, tooLarge},
		{"many owners in protobuf", put(path, "").carrying(asProtobuf, protobufWithMetadata(t, filled("\x6a\x00"))), 4, tooLarge},
		{"many labels in protobuf", put(path, "").carrying(asProtobuf, protobufWithMetadata(t, filled("\x5a\x00"))), 4, tooLarge},
		{"many clients", put(path, `{"data":{"a":"`+filled("x")+`"}}`), 64, hidden},
	} {
		var clients sync.WaitGroup
		for range test.clients {
			clients.Go(func() {
				err := f.stable.answers(t.Context(), test.request, test.code)
				// On a slow machine a body waits so long for room that it gets 429. Its client tries again.
				for tries := 1; err != nil && strings.Contains(err.Error(), "got 429") && tries < 10; tries++ {
					err = f.stable.answers(t.Context(), test.request, test.code)
				}
				if err != nil {
					t.Errorf("%s: %v", test.name, err)
				}
			})
		}
		clients.Wait()
		peak := f.stable.peakMemory(t) / 1e6
		t.Logf("after %s, the peak is %.0f MB", test.name, peak)
		if peak >= 150 {
			t.Fatal("that is 150 MB or more")
		}
	}

	// A chunked body does not say how long it is.
	for size, code := range map[int]int{100: hidden, maxRequestBody: hidden, maxRequestBody + 1: tooLarge} {
		chunked, err := http.NewRequestWithContext(t.Context(), http.MethodPut, f.stable.Config.Host+path, io.MultiReader(strings.NewReader(strings.Repeat(" ", size-2)+"{}")))
		harness.Check(t, err)
		answer, err := f.stable.http.Do(chunked)
		harness.Check(t, err)
		if harness.Check(t, answer.Body.Close()); answer.StatusCode != code {
			t.Errorf("%d bytes in chunks: got %d, want %d", size, answer.StatusCode, code)
		}
	}

	f.stable.expect(t, apply(f.configMaps("aliased"), head+"metadata: {name: aliased}\ndata: {a: &same value, b: *same}\n"), http.StatusCreated)
	checkEqual(t, []string{f.direct.read(t, get(f.configMaps("aliased"))).Data["b"]}, "value")
}

// announce sends the headers of a write and never its body. The channel closes when the proxy asks for the body.
func (s *shard) announce(ctx context.Context, t *testing.T, path string, size int) <-chan struct{} {
	t.Helper()
	config, err := rest.TLSConfigFor(s.Config)
	harness.Check(t, err)
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", strings.TrimPrefix(s.Config.Host, "https://"))
	harness.Check(t, err)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: proxy\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", path, s.Config.BearerToken, size)
	harness.Check(t, err)
	asked := make(chan struct{})
	go func() {
		if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, "100 Continue") {
			close(asked)
		}
	}()
	return asked
}

func waitAsked(t *testing.T, asked <-chan struct{}) {
	t.Helper()
	select {
	case <-asked:
	case <-time.After(harness.Timeout):
		t.Fatal("the proxy did not ask for the body")
	}
}

func TestStalledBodiesDoNotStarveALeaderLease(t *testing.T) {
	t.Parallel()
	f := newFleet(t, withLeaderLease)
	f.stable.Create(t, f.lease("leader", "me"))
	stalling, hangUp := context.WithCancel(t.Context())
	defer hangUp()

	// These fill the room for large bodies, and then the room for small ones.
	var waiting []<-chan struct{}
	for size, fit := range map[int]int{maxRequestBody: 3, 64 << 10: 64} {
		for range fit {
			waitAsked(t, f.stable.announce(stalling, t, f.configMaps("stalled"), size))
		}
		waiting = append(waiting, f.stable.announce(t.Context(), t, f.configMaps("waiting"), size))
	}
	f.stable.expect(t, patch(f.leases("leader"), mergePatch, `{"spec":{"leaseTransitions":1}}`), http.StatusOK)
	for _, asked := range waiting {
		select {
		case <-asked:
			t.Fatal("a body was admitted beyond the bound, or the lease had to wait for room")
		default:
		}
	}
	hangUp()
	for _, asked := range waiting {
		waitAsked(t, asked)
	}
}
