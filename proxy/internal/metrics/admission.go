package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Admission holds the series of a proxy that routes admission calls. None is labelled by resource,
// because anyone who can reach the webhook's Service could make resources up.
type Admission struct {
	// Reviews counts the calls that this shard's operator has answered, by verdict.
	Reviews *prometheus.CounterVec
	// Failures counts the calls that arrived at this proxy and that no operator judged, by owner and reason.
	Failures *prometheus.CounterVec
}

// NewAdmission registers the series. It may be called once.
func (m *Metrics) NewAdmission() Admission {
	factory := promauto.With(m.labelled)
	return Admission{
		Reviews: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "shardgate_admission_reviews_total", Help: "Admission calls that the shard's operator has answered.",
		}, []string{"verdict"}),
		Failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "shardgate_admission_failures_total", Help: "Admission calls that arrived here, and that no operator judged.",
		}, []string{"owner", "reason"}),
	}
}
