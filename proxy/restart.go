package proxy

import (
	"cmp"
	"os"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/leases"
	"shardgate.dev/shardgate/proxy/internal/restart"
)

// DefaultStopTimeout is the default of Options.StopTimeout. It is also a Pod's default grace period.
const DefaultStopTimeout = 30 * time.Second

// prepareRestarts needs the views and the assignments.
func (s *server) prepareRestarts() (err error) {
	_, noIdentity := os.Stat(s.identityFile())
	s.restarter, err = restart.New(restart.Options{
		Enabled: s.RestartOperator, StopTimeout: cmp.Or(s.StopTimeout, DefaultStopTimeout), Pod: s.Pod,
		File: s.Kubeconfig + ".processes", HadPredecessor: noIdentity == nil,
		// The views of the old process must go, or the next process could be taken to resume one of them.
		Dismissed: s.views.ExpireAll, ReportChanged: s.assignments.NotifyReportChanged, Log: s.Log,
	})
	s.assignments.UseRestarter(s.restarter)
	return err
}

func (s *server) identityFile() string { return s.Kubeconfig + ".identity" }

// concernsNoUnit matches discovery and leader election. A replica that only stands by therefore needs no restart,
// and a leader that is being ended can release its lock, which spares its successor the wait.
func (s *server) concernsNoUnit(info *apirequest.Info) bool {
	createsLease := info.Verb == "create" && info.APIGroup == coordinationv1.GroupName
	isKopfPeering := info.Resource == "kopfpeerings" || info.Resource == "clusterkopfpeerings"
	return !info.IsResourceRequest || createsLease || isKopfPeering ||
		leases.IsLeader(s.assignments.Configuration(), info.GroupResource(), info.Name)
}
