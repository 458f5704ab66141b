package resourceversion

import (
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrRestored says that the API server has forgotten writes that it once served. Watches that resume from
// the forgotten versions stay silent, so all that was learnt from the API server must be read again.
var ErrRestored = errors.New("etcd has been restored from a snapshot")

// Highest is the highest resourceVersion seen of one resource. It is not safe for concurrent use.
type Highest uint64

// Raise takes a version that may be old, such as an event's.
func (h *Highest) Raise(version string) { *h = max(*h, Highest(Parse(version))) }

// Check takes the version of a write or a consistent read that began after all earlier ones had ended.
// It fails with ErrRestored if that is lower than one of theirs.
func (h *Highest) Check(version string) error {
	if Highest(Parse(version)) < *h {
		return fmt.Errorf("%w: the resourceVersion has gone back from %d to %s", ErrRestored, *h, version)
	}
	h.Raise(version)
	return nil
}

// ServerWasDown says whether a request failed as it does during a restore. A watch must not be resumed
// after that: its version may exist again, and stand for other writes.
func ServerWasDown(err error) bool {
	var status apierrors.APIStatus
	return err != nil && (!errors.As(err, &status) || status.Status().Code >= http.StatusInternalServerError)
}
