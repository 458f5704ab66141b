package pods_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// eventually is harness.Eventually for Pods: it waits longer, and asks less often.
func eventually(t *testing.T, what string, check func() error) {
	t.Helper()
	var last error
	if wait.PollUntilContextTimeout(t.Context(), time.Second, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	}) != nil {
		t.Fatalf("gave up waiting until %s: %v", what, last)
	}
}

// repeat calls f in the background until the test ends. An error fails the test and ends the calls.
func repeat(t *testing.T, period time.Duration, f func(context.Context) error) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		err := wait.PollUntilContextCancel(t.Context(), period, true, func(ctx context.Context) (bool, error) { return false, f(ctx) })
		if t.Context().Err() == nil {
			t.Error(err)
		}
	})
}
