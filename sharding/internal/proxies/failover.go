package proxies

import "slices"

// Runs has an entry for each replica of the shard's operator that is at work, as in units.Operator. An older proxy does not
// describe its operator, so where there is one, each proxy that has a client counts.
func (s Shard) Runs(name string) []string {
	operator := s.Operator(name)
	if operator.Outdated == "" {
		return operator.Runs
	}
	var runs []string
	for _, proxy := range s.Proxies {
		if proxy.HasClient() {
			runs = append(runs, string(proxy.Lease.UID))
		}
	}
	slices.Sort(runs)
	return runs
}
