package preview

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// An operator that finds nothing to do writes nothing, and looks like one that hangs. So each root is shown with a
// small flaw in its status, which a reconcile mends. The flaw must not change what the operator decides.
const (
	// generationLead is added to each observedGeneration. One that lagged would say that the spec has changed, which
	// cass-operator takes as leave to restart Pods.
	generationLead = int64(1_000_000_000)
	// messageMark is added to each condition's message, in a status that has no observedGeneration.
	messageMark = " (shardgate preview)"
)

func statusOf(object *unstructured.Unstructured) map[string]any {
	if object == nil {
		return nil
	}
	status, _ := object.Object["status"].(map[string]any)
	return status
}

func conditionsOf(object *unstructured.Unstructured) (conditions []map[string]any) {
	items, _ := statusOf(object)["conditions"].([]any)
	for _, item := range items {
		if condition, is := item.(map[string]any); is {
			conditions = append(conditions, condition)
		}
	}
	return conditions
}

// statusParts returns the conditions and the status itself, which are where an observedGeneration can be.
func statusParts(object *unstructured.Unstructured) []map[string]any {
	return append(conditionsOf(object), statusOf(object))
}

func observesGeneration(root *unstructured.Unstructured) bool {
	for _, part := range statusParts(root) {
		if observed, _ := part["observedGeneration"].(int64); observed > 0 {
			return true
		}
	}
	return false
}

func disguise(root *unstructured.Unstructured) {
	if !observesGeneration(root) {
		for _, condition := range conditionsOf(root) {
			if message, has := condition["message"].(string); has {
				condition["message"] = message + messageMark
			}
		}
		return
	}
	for _, part := range statusParts(root) {
		// One that lags already gives the operator something to write, and must go on lagging.
		if observed, _ := part["observedGeneration"].(int64); observed > 0 && observed == root.GetGeneration() {
			part["observedGeneration"] = observed + generationLead
		}
	}
}

// isUnobserved says whether the operator has yet to write the observedGeneration, as it does at the end of a reconcile.
// That of the status counts. If there is none, that of any condition does. stored is the real root's generation.
func isUnobserved(root *unstructured.Unstructured, stored int64) (unobserved bool) {
	leadsOrLags := func(observed int64) bool { return observed > generationLead || observed > 0 && observed < stored }
	if observed, has := statusOf(root)["observedGeneration"].(int64); has {
		return leadsOrLags(observed)
	}
	for _, condition := range conditionsOf(root) {
		observed, _ := condition["observedGeneration"].(int64)
		if observed == root.GetGeneration() {
			return false
		}
		unobserved = unobserved || leadsOrLags(observed)
	}
	return unobserved
}

// removeDisguise undoes what the operator has left of a disguise, so that it is not taken for a change.
func removeDisguise(root *unstructured.Unstructured) {
	for _, part := range statusParts(root) {
		if observed, _ := part["observedGeneration"].(int64); observed > generationLead {
			part["observedGeneration"] = observed - generationLead
		}
		if message, has := part["message"].(string); has {
			part["message"] = strings.TrimSuffix(message, messageMark)
		}
	}
}

// clearStatus is the last resort for a root that has no observedGeneration. The new generation gets the edit past the
// filter with which most operators ignore changes to a status.
func clearStatus(root *unstructured.Unstructured) {
	delete(root.Object, "status")
	root.SetGeneration(root.GetGeneration() + 1)
}
