package sharding

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"shardgate.dev/shardgate/sharding/internal/fleet"
)

// setUpRollouts is where rollouts plug in: it may set fleets.Hook, and add to the manager and the metrics.
func setUpRollouts(manager.Manager, *fleet.Fleets, prometheus.Registerer, ControllerOptions) error {
	return nil
}
