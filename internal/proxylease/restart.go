package proxylease

// Restart is what a proxy reports for `handover: Restart`. Such a proxy acknowledges a drain only
// once every process that may have known the unit has ended.
type Restart struct {
	// InForce says that the proxy has read that setting. Until then it would show its operator a move as a deletion.
	InForce bool `json:"inForce,omitempty"`
	// Obstacle, if not empty, says why the proxy cannot restart its operator, and what to do about it.
	Obstacle string `json:"obstacle,omitempty"`
	// CutOff, if not empty, says why the proxy refuses its operator's requests until someone acts.
	CutOff string `json:"cutOff,omitempty"`
	// Stopping has the IDs of the processes that the proxy is ending.
	Stopping []int `json:"stopping,omitempty"`
	// Place is the same for a proxy and its successor, which takes over the duty to end the operator.
	// It is empty for a proxy that keeps no record of the operator's processes.
	Place string `json:"place,omitempty"`
	// Pod is the Pod of the proxy and its operator, as NAMESPACE/NAME. It is empty if that is not known.
	Pod string `json:"pod,omitempty"`
}
