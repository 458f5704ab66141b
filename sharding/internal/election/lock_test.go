package election

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

var errSent = errors.New("sent")

type sink struct{}

func (sink) RoundTrip(*http.Request) (*http.Response, error) { return nil, errSent }

func TestWritesNeedARecentRenewal(t *testing.T) {
	lock := &Lock{Interface: &resourcelock.LeaseLock{LockConfig: resourcelock.ResourceLockConfig{Identity: "me"}}, Duration: time.Hour}
	mine, now := resourcelock.LeaderElectionRecord{HolderIdentity: "me"}, time.Now()
	expect := func(when string, want error) {
		t.Helper()
		for method, want := range map[string]error{http.MethodGet: errSent, http.MethodPut: want} {
			//nolint:bodyclose // There is never a response.
			if _, err := lock.WrapTransport(sink{}).RoundTrip(httptest.NewRequestWithContext(t.Context(), method, "/", nil)); !errors.Is(err, want) {
				t.Errorf("%s, a %s gives %v", when, method, err)
			}
		}
	}
	expect("before the election", errLapsed)
	_ = lock.recordWrite(now.Add(-2*time.Hour), mine, nil)
	_ = lock.recordWrite(now, mine, errors.New("conflict"))
	expect("after a pause", errLapsed)
	_ = lock.recordWrite(now, mine, nil)
	expect("after a renewal", errSent)
	_ = lock.recordWrite(now, resourcelock.LeaderElectionRecord{}, nil)
	expect("after the release", errLapsed)
}
