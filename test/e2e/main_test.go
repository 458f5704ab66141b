// Package e2e tests Shardgate as users run it: a controller, proxies and unmodified operators, each a
// process of its own, on a real API server. What was written, and by whom, is read from the audit log.
package e2e

import (
	"testing"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

func TestMain(m *testing.M) {
	harness.MainWith(m, clusterOptions)
}

// Each shard's proxies have a user named after the shard, so that the audit log tells them apart.
var clusterOptions = controlplane.Options{
	AuditPolicy: harness.AuditWrites,
	Users:       map[string][]string{stable: {"system:masters"}, canary: {"system:masters"}, third: {"system:masters"}},
}

const (
	stable = harness.Stable
	canary = harness.Canary
	// third is only for the tests that need more than two shards.
	third = "third"
)

var shards = []string{stable, canary}
