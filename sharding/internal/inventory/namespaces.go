package inventory

import (
	"maps"
	"sync"

	"shardgate.dev/shardgate/sharding/internal/cluster"
)

// Namespaces holds the labels of every namespace, which rules can select by.
type Namespaces struct {
	changed func(namespace string)

	mu     sync.RWMutex // guards labels, whose values are replaced and never changed
	labels map[string]map[string]string
}

func newNamespaces(changed func(namespace string)) *Namespaces {
	return &Namespaces{changed: changed, labels: map[string]map[string]string{}}
}

// Labels returns nil for an unknown namespace, and for no other.
func (n *Namespaces) Labels(namespace string) map[string]string {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.labels[namespace]
}

// Put takes in a version from the watch.
func (n *Namespaces) Put(namespace cluster.Namespace) {
	n.mu.Lock()
	before, known := n.labels[namespace.Name]
	n.labels[namespace.Name] = namespace.Labels
	n.mu.Unlock()
	if !known || !maps.Equal(before, namespace.Labels) {
		n.changed(namespace.Name)
	}
}

// Delete takes in a deletion from the watch.
func (n *Namespaces) Delete(namespace cluster.Namespace) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.labels, namespace.Name)
}

// Replace takes in a list.
func (n *Namespaces) Replace(listed []cluster.Namespace) {
	names := make(map[string]bool, len(listed))
	for _, namespace := range listed {
		names[namespace.Name] = true
		n.Put(namespace)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.labels, func(name string, _ map[string]string) bool { return !names[name] })
}
