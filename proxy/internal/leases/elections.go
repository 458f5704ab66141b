package leases

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
)

// A lock that states no duration is taken to last as long as client-go's do by default.
const usualDuration = 15 * time.Second

// election is what the proxy has seen of one leader lease. It is zero while the operator is only a candidate.
type election struct {
	acquired bool
	holder   string
	expires  time.Time
}

func (e election) held() bool { return e.holder != "" && time.Now().Before(e.expires) }

// Acquired names the leader leases that have been taken or renewed through the proxy.
func (r *Renamer) Acquired() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leasesWhere(func(e election) bool { return e.acquired })
}

// Describe adds to the report which elections the operator takes part in, and which it leads.
func (r *Renamer) Describe(operator *proxylease.Operator) {
	r.mu.Lock()
	defer r.mu.Unlock()
	operator.Elects, operator.Leads = slices.Sorted(maps.Keys(r.elections)), r.leasesWhere(election.held)
	operator.Breaks += r.breaks
}

func (r *Renamer) leasesWhere(holds func(election) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.elections)), func(name string) bool { return !holds(r.elections[name]) })
}

// noteCandidate records that a client takes part in the election for a lease.
func (r *Renamer) noteCandidate(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.elections[name]; known {
		return
	}
	if r.elections == nil {
		r.elections = map[string]election{}
	}
	r.elections[name] = election{}
	r.Assignments.NotifyReportChanged()
}

// noteHolder records a stored write to a lease whose candidate has been noted. The holder is empty for a release.
func (r *Renamer) noteHolder(name, holder string, duration time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.elections[name]
	r.elections[name] = election{acquired: before.acquired || holder != "", holder: holder, expires: time.Now().Add(cmp.Or(duration, usualDuration))}
	if before.held() && before.holder == holder {
		return
	}
	if before.acquired && holder != "" {
		r.breaks++
	}
	r.Assignments.NotifyReportChanged()
}
