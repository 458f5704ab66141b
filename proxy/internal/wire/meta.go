package wire

import (
	"slices"
	"strings"
	"unsafe"

	"shardgate.dev/shardgate/internal/ownership"
)

// Meta is the metadata that filtering needs. Its strings point into the buffer it was read from, and
// lists and watches reuse both: clone whatever has to outlive the next item or event.
type Meta struct {
	ownership.Object
	UID, ResourceVersion string
	// InitialEventsEnd marks the bookmark that ends a WatchList's initial events.
	InitialEventsEnd bool
}

// Clone returns a copy that shares no memory with m.
func (m *Meta) Clone() *Meta {
	clone := &Meta{
		Object:           ownership.Object{Namespace: strings.Clone(m.Namespace), Name: strings.Clone(m.Name)},
		UID:              strings.Clone(m.UID),
		ResourceVersion:  strings.Clone(m.ResourceVersion),
		InitialEventsEnd: m.InitialEventsEnd,
	}
	for _, label := range m.Labels {
		clone.Labels = append(clone.Labels, ownership.Label{Key: strings.Clone(label.Key), Value: strings.Clone(label.Value)})
	}
	for _, owner := range m.Owners {
		clone.Owners = append(clone.Owners, ownership.Owner{
			APIVersion: strings.Clone(owner.APIVersion), Kind: strings.Clone(owner.Kind), Name: strings.Clone(owner.Name),
		})
	}
	return clone
}

// reset empties m but keeps its slices, which must not pin the buffer of an earlier object.
func (m *Meta) reset() {
	clear(m.Labels)
	clear(m.Owners)
	*m = Meta{Object: ownership.Object{Labels: m.Labels[:0], Owners: m.Owners[:0]}}
}

func (m *Meta) addLabel(label ownership.Label) error {
	if len(m.Labels) >= maxLabels {
		return errTooManyLabels
	}
	m.Labels = append(m.Labels, label)
	return nil
}

func (m *Meta) addOwner(owner ownership.Owner) error {
	if len(m.Owners) >= maxOwners {
		return errTooManyOwners
	}
	m.Owners = append(m.Owners, owner)
	return nil
}

// sortLabels sorts the labels and keeps the last value of each key, as decoding into a map does.
// Labels that the API server wrote are sorted already.
func (m *Meta) sortLabels() {
	for i := 1; i < len(m.Labels); i++ {
		if m.Labels[i-1].Key >= m.Labels[i].Key {
			slices.Reverse(m.Labels)
			slices.SortStableFunc(m.Labels, func(a, b ownership.Label) int { return strings.Compare(a.Key, b.Key) })
			m.Labels = slices.CompactFunc(m.Labels, func(a, b ownership.Label) bool { return a.Key == b.Key })
			return
		}
	}
}

// alias returns a string that shares its memory with data, and so changes when data does.
func alias(data []byte) string {
	if len(data) == 0 {
		return ""
	}
	return unsafe.String(&data[0], len(data)) //nolint:gosec // Meta documents how long its strings last.
}
