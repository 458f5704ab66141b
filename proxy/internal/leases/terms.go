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

// term is what the proxy has seen of one leader lease. It is zero while the operator is only a candidate.
type term struct {
	acquired bool
	holder   string
	ends     time.Time
}

func (t term) running() bool { return t.holder != "" && time.Now().Before(t.ends) }

// Acquired names the leader leases that have been taken or renewed through the proxy.
func (r *Renamer) Acquired() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leasesWhere(func(t term) bool { return t.acquired })
}

// Describe adds what the leader leases tell of the operator.
func (r *Renamer) Describe(operator *proxylease.Operator) {
	r.mu.Lock()
	defer r.mu.Unlock()
	operator.Elects, operator.Leads = slices.Sorted(maps.Keys(r.terms)), r.leasesWhere(term.running)
	operator.Breaks += r.breaks
}

func (r *Renamer) leasesWhere(holds func(term) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.terms)), func(name string) bool { return !holds(r.terms[name]) })
}

// noteCandidate records that a client takes part in the election for a lease.
func (r *Renamer) noteCandidate(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.terms[name]; known {
		return
	}
	if r.terms == nil {
		r.terms = map[string]term{}
	}
	r.terms[name] = term{}
	r.Assignments.NotifyReportChanged()
}

// noteHolder records a stored write to a lease whose candidate has been noted. The holder is empty for a release.
func (r *Renamer) noteHolder(name, holder string, duration time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.terms[name]
	r.terms[name] = term{acquired: before.acquired || holder != "", holder: holder, ends: time.Now().Add(cmp.Or(duration, usualDuration))}
	if before.running() && before.holder == holder {
		return
	}
	if before.acquired && holder != "" {
		r.breaks++
	}
	r.Assignments.NotifyReportChanged()
}
