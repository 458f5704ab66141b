package preview

import (
	"cmp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/internal/preview/overlay"
	"shardgate.dev/shardgate/internal/preview/result"
)

func (r *record) countRefusal(refusal overlay.Refusal) {
	resource := strings.TrimSuffix(refusal.GroupResource.String()+"/"+refusal.Subresource, "/")
	r.refusals[result.Refusal{Verb: refusal.Verb, Resource: cmp.Or(refusal.Path, resource), Namespace: refusal.Namespace, Name: refusal.Name, Reason: refusal.Reason}]++
}

// countFailure says whether a write was refused. A write that lost a race was not, because the operator looks again.
func (r *record) countFailure(write overlay.Write) (refused bool) {
	err := write.Err
	if err == nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) && write.After == nil {
		return false
	}
	refusal := overlay.Refusal{Key: write.Key, Verb: write.Verb, Subresource: write.Subresource, Reason: err.Error()}
	switch {
	case write.GroupResource == secrets:
		// The message of a webhook or of the validation may quote the data.
		refusal.Reason = "the API server answered " + cmp.Or(string(apierrors.ReasonForError(err)), "with an error")
	case write.Resource == "events":
		// Each Event has a name of its own.
		refusal.Name, refusal.Reason = "", strings.ReplaceAll(refusal.Reason, `"`+write.Name+`" `, "")
	}
	r.countRefusal(refusal)
	return true
}
