package learn

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

// lock is an object that elects a leader.
type lock struct {
	// entry is as in spec.leases.
	entry, holder string
	object        client.Object
}

// readLocks finds the locks that the operator's Pods hold. Failing that, it guesses from its roles and its namespace.
func (e *evidence) readLocks(ctx context.Context, workloads []Workload, granted permissions) error {
	locks, err := e.listLocks(ctx, workloads)
	if err != nil {
		return err
	}
	for _, w := range workloads {
		held := slices.DeleteFunc(slices.Clone(locks), func(l lock) bool { return !w.holds(l, workloads) })
		for _, l := range held {
			e.addLock(l.entry, Why{Evidence: fmt.Sprintf("%s/%s is held by a Pod of %s.", l.object.GetNamespace(), l.object.GetName(), w.Name)})
			for _, entry := range l.object.GetManagedFields() {
				e.managers = e.managers.Union(sets.New(entry.Manager))
			}
		}
		if len(held) == 0 && !e.guessLocks(w, locks, granted) {
			e.doubt("No leader lock of %s was found. If it elects a leader, add the lock to leases, or only one shard will ever run.", w.Name)
		}
	}
	return nil
}

func (e *evidence) addLock(entry string, why Why) {
	if !slices.Contains(values(e.locks), entry) {
		e.locks = append(e.locks, Line[string]{entry, why})
	}
}

// holds goes by the convention that a candidate is identified by its host name, which in a Pod starts with the
// workload's name. Another workload's name may start with that too.
func (w Workload) holds(l lock, all []Workload) bool {
	starts := func(w Workload) bool { return strings.HasPrefix(l.holder, w.Name+"-") }
	return starts(w) && isPodSuffix(strings.TrimPrefix(l.holder, w.Name+"-")) &&
		!slices.ContainsFunc(all, func(other Workload) bool { return len(other.Name) > len(w.Name) && starts(other) })
}

// isPodSuffix says whether a text begins as Kubernetes ends the names of Pods: with an ordinal, or with a hash, which has no vowel.
func isPodSuffix(rest string) bool {
	first := rest[:strings.IndexAny(rest+"-", "-_")]
	return first != "" && (strings.Trim(first, "0123456789") == "" || !strings.ContainsAny(first, "aeiou"))
}

func (e *evidence) guessLocks(w Workload, locks []lock, granted permissions) (found bool) {
	for _, rule := range granted {
		if slices.Contains(rule.APIGroups, coordinationv1.GroupName) && grantsAny(rule.Verbs, "update") {
			for _, name := range rule.ResourceNames {
				found = true
				e.addLock(name, Why{Evidence: "A role lets the operator update a Lease of this name.", Doubt: "No Pod of " + w.Name + " was seen to hold it."})
			}
		}
	}
	if found {
		return true
	}
	for _, l := range locks {
		if l.object.GetNamespace() == w.Namespace {
			e.addLock(l.entry, Why{Doubt: "A guess: this lock is in the operator's namespace, but its holder is not named after a Pod of " + w.Name + "."})
			found = true
		}
	}
	return found
}

// listLocks returns the cluster's Leases, and the older kinds of lock in the operator's namespaces.
func (e *evidence) listLocks(ctx context.Context, workloads []Workload) (locks []lock, _ error) {
	if err := e.each(ctx, coordinationv1.SchemeGroupVersion.WithKind("Lease"), &unstructured.UnstructuredList{}, func(item client.Object) {
		holder, _, _ := unstructured.NestedString(item.(*unstructured.Unstructured).Object, "spec", "holderIdentity")
		if item.GetLabels()[rules.RulesLabel] == "" { // A proxy's Lease has its Pod's name too.
			locks = append(locks, lock{item.GetName(), holder, item})
		}
	}); err != nil {
		return nil, missing("Leases in all namespaces", err)
	}
	for _, kind := range []struct{ name, resource string }{{"ConfigMap", "configmaps"}, {"Endpoints", "endpoints"}} {
		for _, w := range workloads {
			var list metav1.PartialObjectMetadataList
			list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind.name + "List"))
			if err := e.client.List(ctx, &list, client.InNamespace(w.Namespace)); err != nil {
				return nil, missing(kind.resource+" in namespace "+w.Namespace, err)
			}
			for _, item := range list.Items {
				if holder := holderOf(&item); holder != "" {
					locks = append(locks, lock{kind.resource + "/" + item.Name, holder, &item})
				}
			}
		}
	}
	return locks, nil
}

// holderOf reads client-go's annotation, or else the owner, by which a leader for life holds its ConfigMap.
func holderOf(item *metav1.PartialObjectMetadata) string {
	var record resourcelock.LeaderElectionRecord
	if json.Unmarshal([]byte(item.Annotations[resourcelock.LeaderElectionRecordAnnotationKey]), &record) == nil {
		return record.HolderIdentity
	}
	if owners := item.OwnerReferences; len(owners) == 1 && owners[0].Kind == "Pod" {
		return owners[0].Name
	}
	return ""
}
