// Package e2e tests Shardgate as users run it: a controller, proxies and unmodified operators, each a
// process of its own, on a real API server. What was written, and by whom, is read from the audit log.
package e2e

import (
	"testing"

	"shardgate.dev/shardgate/internal/test/controlplane"
	"shardgate.dev/shardgate/internal/test/harness"
)

func TestMain(m *testing.M) {
	harness.MainWith(m, controlplane.Options{AuditPolicy: harness.AuditWrites})
}
