package breaker

import (
	"encoding/json"
	"fmt"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

const (
	// Label names the ShardRules of a breaker's Lease, which also has rules.ShardLabel.
	// It does not have rules.RulesLabel, because controllers take every Lease with that label for a proxy's.
	Label           = "shardgate.dev/breaker"
	stateAnnotation = "shardgate.dev/count"
)

// LeaseName returns the name of a shard's breaker in the system namespace. A shard's name has no dot, so no two collide.
func LeaseName(rulesName, shard string) string { return rulesName + "." + shard + ".breaker" }

// Read returns the state in a breaker's Lease. A shard that has no such Lease has the zero State.
func Read(lease *coordinationv1.Lease) (State, error) {
	var state State
	if err := json.Unmarshal([]byte(lease.Annotations[stateAnnotation]), &state); err != nil {
		return State{}, fmt.Errorf("reading the count in Lease %s: %w", lease.Name, err)
	}
	return state, nil
}

// Write makes a Lease into a shard's breaker with this state.
func (s State) Write(lease *coordinationv1.Lease, rulesName, shard string) error {
	encoded, err := json.Marshal(s)
	if err != nil {
		return fmt.Errorf("encoding a breaker's count: %w", err)
	}
	lease.Name = LeaseName(rulesName, shard)
	metav1.SetMetaDataLabel(&lease.ObjectMeta, Label, rulesName)
	metav1.SetMetaDataLabel(&lease.ObjectMeta, rules.ShardLabel, shard)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, stateAnnotation, string(encoded))
	return nil
}
