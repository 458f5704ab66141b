// Package conformance_test checks the proxy from a client's side, against a real API server and a real
// controller: that it behaves as the API server does, and that every way of talking to it is filtered and fenced.
package conformance_test

import (
	"testing"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

// featureGates turns on what older API servers have off.
const featureGates = "--feature-gates=WatchList=true,PortForwardWebsockets=true"

func TestMain(m *testing.M) {
	harness.MainWith(m, controlplane.Options{APIServerFlags: []string{featureGates}})
}
