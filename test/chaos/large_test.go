package chaos

import (
	"fmt"
	"slices"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
)

// guestsPerUnit is how many roots join each large unit in one fault.
const guestsPerUnit = 3

func spokeOf(database key, i int) key {
	return key{dashboards, database.namespace, fmt.Sprintf("%s-spoke%d", database.name, i)}
}

// changeGuests has new roots join each large unit. Of those that joined the time before, a third are deleted, a third become
// units of their own, and a third stay. Each has a Secret, so that it arrives under a guard.
func (r *run) changeGuests(t *testing.T) {
	for i, guest := range r.guests {
		switch i % guestsPerUnit {
		case 0:
			harness.Check(t, r.cluster.Client.Delete(t.Context(), r.object(guest, key{})))
		case 1:
			r.cluster.Patch(t, r.object(guest, key{}), `{"spec":{"database":null}}`)
		}
	}
	r.guests = nil
	for _, u := range slices.DeleteFunc(slices.Clone(r.movable), func(u *unit) bool { return u.spokes == 0 }) {
		for range guestsPerUnit {
			guest := key{dashboards, u.namespace, harness.UniqueName(u.name + "-guest")}
			secret := r.object(key{secrets, guest.namespace, guest.name}, guest)
			secret.SetOwnerReferences(harness.OwnedBy(r.createRoot(t, u, guest)))
			r.cluster.Create(t, secret)
			r.guests = append(r.guests, guest)
		}
	}
}
