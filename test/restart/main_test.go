// Package restart tests `handover: Restart` with the operator in test/handlers, which acts outside the cluster.
// What each version did, and in which order, is read from that operator's journal.
//
// These proxies end the processes that call them, so a test must never use a proxy's clients or StandIn.
package restart

import (
	"runtime"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/testenv"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	stable = harness.Stable
	canary = harness.Canary
)

func needsLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		testenv.Lacks(t, "--restart-operator needs Linux")
	}
}
