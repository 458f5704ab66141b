// Package harness runs Shardgate and operators as processes against a real control plane, for tests,
// benchmarks and the demo.
//
// The tests of a package share one cluster, and keep apart by having their own kinds, namespaces and
// ShardRules. A test that disturbs the API server or the controller starts a cluster of its own.
// Start reading at Shared, and then at Cluster.Controller and Cluster.StartProxy.
package harness

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"shardgate.dev/shardgate/internal/test/controlplane"
)

// T is the part of testing.TB that the harness needs.
type T interface {
	Helper()
	Context() context.Context
	TempDir() string
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Timeout bounds every wait. It suits a loaded machine under the race detector.
const Timeout = 90 * time.Second

// A long wait polls less often, since most of a test's CPU time would otherwise go into polling.
const pollEvery, slowestPoll = 100 * time.Millisecond, 400 * time.Millisecond

// shared is the cluster that Shared returns. Its options are nil unless Main was called.
var shared struct {
	options *controlplane.Options
	once    sync.Once
	cluster *Cluster
	err     error
}

// Main is the body of a TestMain. It runs the tests, stops the shared cluster and exits.
func Main(m interface{ Run() int }) { MainWith(m, controlplane.Options{}) }

// MainWith is Main with options for the shared cluster.
func MainWith(m interface{ Run() int }, options controlplane.Options) {
	// These tests mostly wait, so more than one for each core can run. -parallel still overrides this.
	_ = flag.Set("test.parallel", "4")
	ctrllog.SetLogger(logr.Discard())
	shared.options = &options
	code := m.Run()
	if shared.cluster != nil {
		if err := shared.cluster.stop(); err != nil {
			fmt.Fprintln(os.Stderr, "FAIL:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Shared returns the package's cluster, which starts on first use.
func Shared(t T) *Cluster {
	t.Helper()
	if shared.options == nil {
		t.Fatalf("nothing would stop the shared cluster: add func TestMain(m *testing.M) { harness.Main(m) }")
	}
	shared.once.Do(func() { shared.cluster, shared.err = startCluster(t.Context(), *shared.options) })
	Check(t, shared.err)
	return shared.cluster
}

// Check ends the test on an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until check returns nil. After Timeout it ends the test with the last error.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	EventuallyWithin(t, Timeout, what, check)
}

// EventuallyWithin is Eventually with another limit.
func EventuallyWithin(t T, limit time.Duration, what string, check func() error) {
	t.Helper()
	for began := time.Now(); ; time.Sleep(min(pollEvery+time.Since(began)/20, slowestPoll)) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > limit || t.Context().Err() != nil {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
	}
}

// Consistently ends the test if check returns an error at any time in the period.
func Consistently(t T, period time.Duration, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(period); ; time.Sleep(pollEvery) {
		if err := check(); err != nil {
			t.Fatalf("it no longer holds that %s: %v", what, err)
		}
		if time.Now().After(deadline) {
			return
		}
	}
}

// UniqueName adds a random suffix to a DNS label.
func UniqueName(prefix string) string {
	return prefix + "-" + strings.ToLower(rand.Text()[:6])
}
