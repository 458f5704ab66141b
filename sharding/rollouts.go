package sharding

import (
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/fleet"
	"shardgate.dev/shardgate/sharding/internal/rolloutctl"
)

func setUpRollouts(mgr manager.Manager, fleets *fleet.Fleets, metrics prometheus.Registerer, options ControllerOptions) error {
	return rolloutctl.SetUp(mgr, fleets, rolloutctl.Options{
		DefaultMode:     rules.ValidationMode(options.DefaultValidationMode),
		SystemNamespace: options.SystemNamespace,
		Metrics:         metrics,
		Log:             options.Log,
	})
}
