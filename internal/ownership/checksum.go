package ownership

import (
	"hash/fnv"
	"strconv"
)

// Checksum identifies a set of roots by their UIDs. The order in which they are added does not matter, so a proxy can keep
// it current as the roots of a unit come and go, and compare it with the controller's in rules.Unit.
// It is stored, so its definition must not change.
type Checksum uint64

// Add puts a root in the set.
func (c *Checksum) Add(uid string) { *c += hashOf(uid) }

// Remove undoes Add.
func (c *Checksum) Remove(uid string) { *c -= hashOf(uid) }

// String returns the form that is stored.
func (c *Checksum) String() string { return strconv.FormatUint(uint64(*c), 16) }

func hashOf(uid string) Checksum {
	hash := fnv.New64a()
	hash.Write([]byte(uid))
	return Checksum(hash.Sum64())
}
