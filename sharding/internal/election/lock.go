// Package election is the lock through which the controller's replicas elect their leader. It adds two things to
// client-go's: a leader whose Lease has run out cannot write, and a restore of etcd is noticed (restore.go).
//
// Leader election notices a lost Lease only after it has tried to renew it for a while. A controller that wakes
// from a long pause would go on for that long. Its writes are safe, but its successor would have to undo them.
package election

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

var errLapsed = errors.New("this controller has not renewed its leader Lease in time")

// Lock is a leader's lock that remembers when it was last renewed.
type Lock struct {
	resourcelock.Interface
	// Duration is how long a renewal lasts.
	Duration time.Duration

	renewed atomic.Pointer[time.Time]
}

// Create implements resourcelock.Interface.
func (l *Lock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.recordWrite(time.Now(), record, l.Interface.Create(ctx, record))
}

// Update implements resourcelock.Interface.
func (l *Lock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.recordWrite(time.Now(), record, l.Interface.Update(ctx, record))
}

func (l *Lock) recordWrite(began time.Time, record resourcelock.LeaderElectionRecord, err error) error {
	if err == nil && record.HolderIdentity == l.Identity() {
		l.renewed.Store(&began)
	} else if err == nil {
		l.renewed.Store(nil)
	}
	return err
}

// WrapTransport returns a transport that sends writes only while the lock is held.
func (l *Lock) WrapTransport(next http.RoundTripper) http.RoundTripper { return transport{l, next} }

type transport struct {
	lock *Lock
	next http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if renewed := t.lock.renewed.Load(); request.Method != http.MethodGet && (renewed == nil || time.Since(*renewed) > t.lock.Duration) {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, errLapsed
	}
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }
