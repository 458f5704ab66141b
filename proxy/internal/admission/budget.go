package admission

import (
	"io"

	"golang.org/x/sync/semaphore"
)

var errOverloaded = &failure{reason: reasonOverloaded, message: "too many large calls are in flight"}

// chargedReader takes a body's bytes from a shared budget as they arrive. It never waits for the budget and ignores
// the length that was declared, so a caller that announces a large body and sends nothing holds up nobody.
type chargedReader struct {
	body          io.Reader
	budget        *semaphore.Weighted
	read, charged int64
}

func (r *chargedReader) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.read += int64(n)
	if due := r.read - freeBody - r.charged; due > 0 {
		if !r.budget.TryAcquire(due) {
			return n, errOverloaded
		}
		r.charged += due
	}
	return n, err
}

func (r *chargedReader) release() { r.budget.Release(r.charged) }
