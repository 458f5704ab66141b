package harness

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/go-logr/logr"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// Run is Main for a program that is not a test. It calls body, cleans up and exits, with 1 after a
// failure. SIGINT and SIGTERM end the T's context.
func Run(body func(T)) {
	ctrllog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	t := &standalone{ctx: ctx}
	untilFatal(func() { body(t) })
	for _, cleanup := range slices.Backward(t.cleanups) {
		untilFatal(cleanup)
	}
	if t.Failed() {
		os.Exit(1)
	}
	os.Exit(0)
}

// untilFatal runs f in a goroutine of its own, because Fatalf ends the goroutine that calls it.
func untilFatal(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

// standalone is the T of a program that is not a test.
type standalone struct {
	ctx    context.Context
	failed atomic.Bool

	mu       sync.Mutex // guards cleanups
	cleanups []func()
}

func (s *standalone) Helper()                  {}
func (s *standalone) Context() context.Context { return s.ctx }
func (s *standalone) Failed() bool             { return s.failed.Load() }

func (s *standalone) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *standalone) TempDir() string {
	dir, err := os.MkdirTemp("", "shardgate-")
	Check(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Logf is silent after an interrupt: the failures that follow one are of no interest.
func (s *standalone) Logf(format string, args ...any) {
	if s.ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, format+"\n", args...)
	}
}

func (s *standalone) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *standalone) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
