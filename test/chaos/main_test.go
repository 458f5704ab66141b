// Package chaos checks guarantees 1 to 4 under faults: at random in TestChaos, and one narrow window at a
// time in the other tests. All are judged by the history that the API server stored, and by what the
// operators' reflectors received. See docs/chaos.md.
package chaos

import (
	"flag"
	"testing"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"shardgate.dev/shardgate/internal/test/harness"
)

var (
	seed  = flag.Uint64("seed", 1, "seed of TestChaos's schedule")
	moves = flag.Int("moves", 0, "run TestChaos on a large fleet until this many units have changed shard")
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard()) // Reflectors report every cut.
	harness.Main(m)
}
