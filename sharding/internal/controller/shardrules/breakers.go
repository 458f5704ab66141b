package shardrules

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/breaker"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/sharding/internal/proxies"
)

// knownBreaker is the state of a shard's breaker, and when that was learnt. The trip is nil unless it has tripped.
type knownBreaker struct {
	trip *breaker.Trip
	at   time.Time
}

// readTrips returns the trip of each shard whose breaker has tripped. The proxies report that, but a trip outlasts them, so
// the breaker's own Lease is read for a shard of which none does.
func (s *syncer) readTrips(ctx context.Context, live map[string]proxies.Shard) map[string]*breaker.Trip {
	configuration := s.object.Status.Configuration
	if configuration == nil {
		return nil
	}
	trips, before := map[string]*breaker.Trip{}, s.breakers
	s.breakers = map[string]knownBreaker{}
	for shard, limits := range configuration.Limits {
		if limits.Destructive == nil {
			continue
		}
		known := before[shard]
		if trip, reported := reportedTrip(live[shard]); reported {
			known = knownBreaker{trip, time.Now()}
		} else if time.Since(known.at) >= proxylease.RenewEvery {
			if trip, err := s.storedTrip(ctx, shard); err == nil {
				known.trip = trip
			}
			known.at = time.Now()
		}
		s.breakers[shard], trips[shard] = known, known.trip
	}
	return trips
}

func reportedTrip(shard proxies.Shard) (trip *breaker.Trip, reported bool) {
	for _, proxy := range shard.Proxies {
		switch state := proxy.Report.Breaker; {
		case state == nil:
		case state.Trip != nil:
			return state.Trip, true
		case state.Error == "":
			reported = true
		}
	}
	return nil, reported
}

func (s *syncer) storedTrip(ctx context.Context, shard string) (*breaker.Trip, error) {
	// The rest of the status waits for this read.
	ctx, cancel := context.WithTimeout(ctx, resyncEvery)
	defer cancel()
	lease := &coordinationv1.Lease{}
	if err := s.cluster.Get(ctx, client.ObjectKey{Namespace: s.systemNamespace, Name: breaker.LeaseName(s.object.Name, shard)}, lease); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	state, err := breaker.Read(lease)
	return state.Trip, err
}
