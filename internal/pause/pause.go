// Package pause sleeps in a way that a context can cut short.
package pause

import (
	"context"
	"time"
)

// For waits until the duration has passed or ctx has ended. It returns false if ctx has ended.
func For(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
