package upgrade

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

const (
	// copyLabel is on the Pods of a copy, and has the copy's name. The copy selects its Pods by it.
	copyLabel = "shardgate.dev/copy"
	// templateAnnotation is on a copy, and has a digest of the Pod template that it was made from.
	templateAnnotation = "shardgate.dev/template"
)

// copier makes the frozen copies of an operator's workloads, with what their Pods need.
//
// A copy's own metadata is made anew, so it has no owner and nothing by which another tool would claim or prune it.
// Its Pods keep the original's labels, so that the same Services and NetworkPolicies select them. The original's
// controller leaves them alone, because they have a controller of their own.
type copier struct {
	Cluster
	BeginOptions
	// rules are as they will be once the upgrade has begun.
	rules     *recordedRules
	originals workloads
	access    *access
	plan      *Plan

	// objects has each workload after what it needs, so a copy that exists is complete.
	objects []*unstructured.Unstructured
}

func (k *copier) metadata(namespace, name string) metav1.ObjectMeta {
	labels := partLabels(k.rules.Name, partCopy)
	labels[rules.ShardLabel] = k.rules.From
	return metav1.ObjectMeta{Namespace: namespace, Name: copyName(name, k.rules.From), Labels: labels}
}

func (k *copier) add(object client.Object) error {
	manifests, err := k.manifestsOf(object)
	if err == nil && !slices.Contains(namesOf(k.objects), nameOf(manifests[0])) {
		k.objects = append(k.objects, manifests...)
	}
	return err
}

// copyWorkload adds a copy with no replicas, and returns it.
func (k *copier) copyWorkload(ctx context.Context, w workload) (workload, error) {
	metadata, template := k.metadata(w.GetNamespace(), w.GetName()), w.template.DeepCopy()
	metadata.Annotations = map[string]string{templateAnnotation: digestOf(w.template)}
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{rules.RulesLabel: k.rules.Name, rules.ShardLabel: k.rules.From, copyLabel: metadata.Name}}
	maps.Copy(template.Labels, selector.MatchLabels)
	// This finds the copy's container even if the new version renames it in spec.pods.
	if w.entry.Container != "" {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, "kubectl.kubernetes.io/default-container", w.entry.Container)
	}
	if err := k.copyConfiguration(ctx, w, &template.Spec); err != nil {
		return workload{}, err
	}
	if err := k.addSnapshot(ctx, w, template); err != nil {
		return workload{}, err
	}
	if err := k.copyAccount(ctx, w, &template.Spec); err != nil {
		return workload{}, err
	}

	var frozen workload
	switch original := w.Object.(type) {
	case *appsv1.Deployment:
		frozen = fromDeployment(&appsv1.Deployment{ObjectMeta: metadata, Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(0)), Selector: selector, Template: *template, Strategy: original.Spec.Strategy,
		}})
	case *appsv1.StatefulSet:
		set := &appsv1.StatefulSet{ObjectMeta: metadata, Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(0)), Selector: selector, Template: *template,
			ServiceName: original.Spec.ServiceName, PodManagementPolicy: original.Spec.PodManagementPolicy,
			PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: appsv1.DeletePersistentVolumeClaimRetentionPolicyType},
		}}
		for _, claim := range original.Spec.VolumeClaimTemplates {
			set.Spec.VolumeClaimTemplates = append(set.Spec.VolumeClaimTemplates, corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{Name: claim.Name, Annotations: without(claim.Annotations, isTracking)}, Spec: claim.Spec,
			})
		}
		frozen = fromStatefulSet(set)
	}
	if err := k.noteDifferences(ctx, w, frozen); err != nil {
		return workload{}, err
	}
	return frozen, k.add(frozen.Object)
}

// copyAccount gives the copy a service account, and roles that hold the rules which the original's have now.
func (k *copier) copyAccount(ctx context.Context, w workload, pod *corev1.PodSpec) error {
	name := w.serviceAccount()
	if !k.KeepServiceAccount {
		var original corev1.ServiceAccount
		if err := k.Get(ctx, types.NamespacedName{Namespace: w.GetNamespace(), Name: name}, &original); err != nil {
			return err
		}
		account := &corev1.ServiceAccount{
			ObjectMeta:       k.metadata(w.GetNamespace(), w.GetName()),
			ImagePullSecrets: original.ImagePullSecrets, AutomountServiceAccountToken: original.AutomountServiceAccountToken,
		}
		account.Annotations = without(original.Annotations, func(key string) bool { return isTracking(key) || isBookkeeping(key) })
		if len(account.Annotations) > 0 || w.entry.KeepToken {
			k.plan.note("the copy runs as service account %s, not %s. If a cloud or another system trusts the operator by that name, pass --keep-service-account", account.Name, name)
		}
		if err := k.add(account); err != nil {
			return err
		}
		name = account.Name
		pod.ServiceAccountName, pod.DeprecatedServiceAccount = name, ""
	}

	needed, err := k.proxyGrants(k.access, k.rules, w, k.originals)
	if err != nil {
		return err
	}
	if err := k.access.addOwnRules(needed, w.GetNamespace(), w.serviceAccount()); err != nil {
		return err
	}
	metadata := k.metadata(w.GetNamespace(), w.GetName())
	roles, err := needed.Objects("shardgate:copy:"+metadata.Namespace+":"+metadata.Name, metadata.Namespace, name, metadata.Labels)
	k.objects = append(k.objects, roles...)
	return err
}

// trackingPrefixes start the labels and annotations by which Helm, Flux, Argo CD, OLM and kubectl claim an object.
var trackingPrefixes = []string{
	"meta.helm.sh/", "helm.sh/", "helm.toolkit.fluxcd.io/", "kustomize.toolkit.fluxcd.io/", "argocd.argoproj.io/",
	"olm.", "operators.coreos.com/", "applyset.kubernetes.io/", "config.k8s.io/",
}

func isTracking(key string) bool {
	return slices.ContainsFunc(trackingPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// copies returns the workloads that `upgrade begin` has made.
func (c Cluster) copies(ctx context.Context, rulesName string) (workloads, error) {
	return c.listWorkloads(ctx, partLabels(rulesName, partCopy))
}

// copyOf returns the copy of a workload.
func (ws workloads) copyOf(original workload, shard string) (workload, bool) {
	i := slices.IndexFunc(ws, func(w workload) bool {
		return w.kind == original.kind && w.GetNamespace() == original.GetNamespace() && w.GetName() == copyName(original.GetName(), shard)
	})
	if i < 0 {
		return workload{}, false
	}
	return ws[i], true
}

// copyObjects returns the workloads that `upgrade begin` has made, and all that it has made for them.
func (c Cluster) copyObjects(ctx context.Context, rulesName string) (support, frozen []*unstructured.Unstructured, err error) {
	if support, err = c.listKinds(ctx, slices.Concat(podInputKinds, rbacKinds), partLabels(rulesName, partCopy)); err != nil {
		return nil, nil, err
	}
	frozen, err = c.listKinds(ctx, workloadKinds, partLabels(rulesName, partCopy))
	return support, frozen, err
}

// startCopy gives each copy as many replicas as its original.
func (c Cluster) startCopy(originals, copies workloads) action {
	return func(ctx context.Context) error {
		for i, frozen := range copies {
			patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, originals[i].replicas)
			if err := c.Patch(ctx, frozen.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, patch)); err != nil {
				return err
			}
		}
		return nil
	}
}

// stopCopy deletes the copies in the foreground, so that each is gone only when its Pods are. Their roles must
// outlast that, because a proxy needs them to release its Lease.
func (c Cluster) stopCopy(rulesName string) action {
	return func(ctx context.Context) error {
		copies, err := c.copies(ctx, rulesName)
		if err != nil {
			return err
		}
		for _, frozen := range copies {
			if frozen.GetDeletionTimestamp() != nil {
				continue
			}
			if err := c.deleteExactly(ctx, frozen.Object, client.PropagationPolicy(metav1.DeletePropagationForeground)); err != nil {
				return err
			}
		}
		// A sync from Git may have deleted a copy in the background.
		pods, err := c.listPods(ctx, client.MatchingLabels{rules.RulesLabel: rulesName}, client.HasLabels{copyLabel})
		if err != nil || len(copies)+len(pods) == 0 {
			return err
		}
		return waitingFor("the copy to stop")
	}
}
