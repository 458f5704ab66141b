package proxies

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
)

func listed(version string, renewed time.Time) []*Proxy {
	proxy, _ := Read(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: "p", ResourceVersion: version, Labels: map[string]string{proxylease.ShardLabel: "a"}},
		Spec:       coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: renewed}},
	})
	return []*Proxy{proxy}
}

func TestWaitingOutGoesByTheControllersOwnClock(t *testing.T) {
	r, began := ByLease{}, time.Now()
	r.Replace(listed("1", began.Add(-time.Hour)))
	if len(r.Live(began)) > 0 || len(r.Silent(began.Add(proxylease.WaitOut-time.Millisecond))) > 0 {
		t.Error("a Lease that claims to be old is live, or is waited out early")
	}

	due := time.Now().Add(proxylease.WaitOut)
	time.Sleep(time.Millisecond)
	if r.Replace(listed("1", began)); len(r.Silent(due)) != 1 {
		t.Error("listing it again restarted the wait")
	}
	if r.Replace(listed("2", began.Add(time.Hour))); len(r.Silent(due)) > 0 {
		t.Error("a renewal did not restart the wait")
	}
	if len(r.Live(began)) != 1 || len(r.Live(due)) > 0 {
		t.Error("a Lease that claims to be from the future is not live now, or is live for good")
	}
}
