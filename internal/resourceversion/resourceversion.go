// Package resourceversion reads resourceVersions, which can be compared with others of the same resource.
package resourceversion

import "strconv"

// Parse gives a resourceVersion as a number, or 0 if it is none.
func Parse(text string) uint64 {
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return version
}
