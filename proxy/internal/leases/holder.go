package leases

import (
	"encoding/json"
	"os"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
)

// forLife is the duration of a lock that is never renewed.
const forLife = 100 * 365 * 24 * time.Hour

// noteLock records who holds a lock that the API server has answered with. The entry is its name in the rules.
func (r *Renamer) noteLock(entry string, body []byte, written bool) {
	holder, duration, found := readHolder(body)
	// An operator that restarts in its Pod finds that it still holds a lock for life, and writes nothing.
	if pod, _ := os.Hostname(); found && (written || duration == forLife && holder == pod) {
		r.noteHolder(entry, holder, duration)
	}
}

// readHolder reads a Lease, the annotation that client-go used to keep in a ConfigMap or in Endpoints,
// or the Operator SDK's lock, which is held for life by the Pod that owns it.
func readHolder(body []byte) (holder string, duration time.Duration, found bool) {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return "", 0, false
	}
	switch lock := decoded.(type) {
	case *coordinationv1.Lease:
		return ptr.Deref(lock.Spec.HolderIdentity, ""), time.Duration(ptr.Deref(lock.Spec.LeaseDurationSeconds, 0)) * time.Second, true
	case metav1.Object:
		if text, annotated := lock.GetAnnotations()[resourcelock.LeaderElectionRecordAnnotationKey]; annotated {
			// Only these two fields are read, since clients in other languages write the times in other formats.
			var record struct {
				HolderIdentity       string  `json:"holderIdentity"`
				LeaseDurationSeconds float64 `json:"leaseDurationSeconds"`
			}
			_ = json.Unmarshal([]byte(text), &record) // The holder is still read if the duration has another type.
			return record.HolderIdentity, time.Duration(record.LeaseDurationSeconds) * time.Second, true
		}
		owners := lock.GetOwnerReferences()
		if i := slices.IndexFunc(owners, func(owner metav1.OwnerReference) bool { return owner.Kind == "Pod" }); i >= 0 {
			return owners[i].Name, forLife, true
		}
	}
	return "", 0, false
}
