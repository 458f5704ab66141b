package rules

// RolloutPreview holds the verdicts of `shardgate preview`. Units move in the order unchanged, changes, restarts, those with
// no verdict, and destroys. The flag --preview of `shardgate rollout` writes the four lists. So that a large fleet fits into
// one object, a list has 6 bytes for each root: the start of the SHA-256 of KIND/NAMESPACE/NAME.
type RolloutPreview struct {
	// Unchanged lists the roots of the units in which the new version would change nothing.
	Unchanged []byte `json:"unchanged,omitempty"`
	// Changes lists the roots of the units that it would change without a restart.
	Changes []byte `json:"changes,omitempty"`
	// Restarts lists the roots of the units that it would restart.
	Restarts []byte `json:"restarts,omitempty"`
	// Destroys lists the roots of the units of which it would destroy a part. They are passed over until they are allowed.
	Destroys []byte `json:"destroys,omitempty"`
	// Allow lets units in destroys move. An entry names any root of its unit.
	// +kubebuilder:validation:MaxItems=500
	Allow []RootReference `json:"allow,omitempty"`
	// AllowAll lets every unit in destroys move.
	AllowAll bool `json:"allowAll,omitempty"`
}
