package conformance_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"shardgate.dev/shardgate/internal/test/harness"
)

// kubelet stands in for a node behind the real API server. Its containers and ports echo what they are sent.
type kubelet struct {
	node string
	// reached has the name of each Pod that was asked for.
	reached sync.Map
}

// exitingPod names a Pod that ends each stream at once.
const exitingPod = "exiting"

func newKubelet(t *testing.T, cluster *harness.Cluster) *kubelet {
	t.Helper()
	k := &kubelet{node: harness.UniqueName("node")}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: k.node}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = portOf(serve(t, k))
	cluster.Create(t, node)
	return k
}

func portOf(server *httptest.Server) int32 { return int32(server.Listener.Addr().(*net.TCPAddr).Port) }

// ServeHTTP serves /ACTION/NAMESPACE/POD/...
func (k *kubelet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	segments := strings.Split(r.URL.Path, "/")
	k.reached.Store(segments[3], true)
	if segments[1] == "containerLogs" {
		_, _ = fmt.Fprintln(w, "log of", segments[3])
		if r.URL.Query().Get("follow") == "true" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{remotecommand.StreamProtocolV4Name, portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	input, output := io.Pipe()
	defer input.Close()
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			switch stream.Headers().Get(corev1.StreamType) {
			case corev1.StreamTypeStdin:
				_, _ = io.Copy(output, stream)
			case corev1.StreamTypeStdout:
				_, _ = io.Copy(stream, input)
			case corev1.StreamTypeData:
				_, _ = io.Copy(stream, stream)
			}
		}()
		return nil
	})
	switch {
	case conn == nil:
	case segments[3] == exitingPod:
		_ = conn.Close()
	default:
		<-conn.CloseChan()
	}
}
