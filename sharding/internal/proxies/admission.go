package proxies

import "shardgate.dev/shardgate/rules"

// Routing says what part the shard's proxies take in routing admission calls. It is empty if they take none.
func (s Shard) Routing() rules.ShardAdmission {
	var routing, withoutWebhook, silent bool
	for _, proxy := range s.Proxies {
		switch admission := proxy.Report.Admission; {
		case admission == nil:
			silent = true
		case admission.Address == "":
			withoutWebhook = true
		default:
			routing = true
		}
	}
	switch {
	case routing && silent:
		return rules.AdmissionPartlyRouted
	case routing:
		return rules.AdmissionRouted
	case withoutWebhook && !silent:
		return rules.AdmissionNoWebhook
	}
	return ""
}
