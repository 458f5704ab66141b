// Package resourceversion turns resourceVersions into numbers, and notices when they go back because etcd
// has been restored. A resourceVersion can be compared only with others of the same resource.
//
// To order two strings, use CompareResourceVersion in k8s.io/apimachinery/pkg/util/resourceversion. The numbers are
// for what that cannot do: a proxy's report stores one, and a view keeps one for each object and counts back from it.
package resourceversion

import (
	"errors"
	"fmt"
	"strconv"
)

// Parse returns a resourceVersion as a number. It returns 0, which no stored object has, for any other text.
func Parse(text string) uint64 {
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return version
}

// ErrRestored says that the API server has forgotten writes that it once served. A watch that resumes from
// a forgotten resourceVersion stays silent, so everything that came from the API server must be read again.
var ErrRestored = errors.New("etcd has been restored from a snapshot")

// Highest is the highest resourceVersion seen of one resource. It is not safe for concurrent use.
type Highest uint64

// Raise records a resourceVersion that is allowed to be old, such as that of a watch event.
func (h *Highest) Raise(version string) { *h = max(*h, Highest(Parse(version))) }

// Check records the resourceVersion of a write or a consistent read, which must have begun after
// all earlier ones had ended. It returns ErrRestored if that is lower than one recorded before.
func (h *Highest) Check(version string) error {
	if Highest(Parse(version)) < *h {
		return fmt.Errorf("%w: the resourceVersion has gone back from %d to %s", ErrRestored, *h, version)
	}
	h.Raise(version)
	return nil
}
