// Package pause sleeps in a way that a context can cut short.
package pause

import (
	"context"
	"time"
)

// For waits, and says whether ctx is still alive.
func For(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
