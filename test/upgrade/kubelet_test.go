package upgrade

import (
	"fmt"
	"os"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	commandLimit = 4 * time.Minute
	// lingering is how long a deleted Pod goes on working, which gives a command the chance to start its successor too early.
	lingering = 2 * time.Second
)

// runningPod is the processes that stand for a Pod's containers.
type runningPod struct {
	name, shard, version string
	proxy                *harness.Proxy
	operator             *harness.Program
	deleted              time.Time
}

func (o *operator) pods() []corev1.Pod {
	var list corev1.PodList
	harness.Check(o.t, o.Client.List(o.t.Context(), &list, client.InNamespace(o.name)))
	return list.Items
}

// syncPods does the work of the scheduler and the kubelet once, and checks that no two Pods could write one unit.
func (o *operator) syncPods() {
	o.t.Helper()
	pods := o.pods()
	for _, pod := range pods {
		if o.running[pod.UID] == nil && pod.DeletionTimestamp == nil {
			o.startPod(&pod)
		}
	}
	o.checkOneWriter()
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			o.stopPod(&pod)
		}
	}
}

func (o *operator) startPod(pod *corev1.Pod) {
	ctx := o.t.Context()
	// A Pod that is on no node is deleted at once, with no grace period.
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Name: "node"}}
	if err := o.Client.SubResource("binding").Create(ctx, pod, binding); err != nil {
		return // It has been deleted meanwhile.
	}
	proxy, _ := sidecar.Of(&pod.Spec)
	_, version, _ := strings.Cut(pod.Spec.Containers[0].Image, ":")
	running := &runningPod{name: pod.Name, shard: proxy.Shard, version: version}
	o.running[pod.UID] = running
	kubeconfig := o.Kubeconfig
	if proxy.Shard != "" {
		running.proxy = o.StartProxy(o.t, o.name, proxy.Shard)
		kubeconfig = running.proxy.Kubeconfig
		o.nameProxyAfter(pod)
	}
	flags := []string{"--lease-namespace=" + o.name}
	if !o.elects {
		flags = append(flags, "--lease=")
	}
	running.operator = o.kind.LaunchOperator(o.t, kubeconfig, version, flags...)
	status := `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "operator", "state": {"running": {}}}]}}`
	harness.Check(o.t, o.Client.Status().Patch(ctx, pod, client.RawPatch(types.MergePatchType, []byte(status))))
}

// nameProxyAfter gives the Lease of the proxy that has just started the holder that it would have in a Pod, whose hostname is its name.
func (o *operator) nameProxyAfter(pod *corev1.Pod) {
	hostname, err := os.Hostname()
	harness.Check(o.t, err)
	var leases coordinationv1.LeaseList
	harness.Check(o.t, o.Client.List(o.t.Context(), &leases, client.MatchingLabels{rules.RulesLabel: o.name}))
	for _, lease := range leases.Items {
		if *lease.Spec.HolderIdentity == hostname {
			o.Patch(o.t, &lease, fmt.Sprintf(`{"spec": {"holderIdentity": %q}}`, pod.Name))
		}
	}
}

func (o *operator) stopPod(pod *corev1.Pod) {
	if running := o.running[pod.UID]; running != nil {
		if running.deleted.IsZero() {
			running.deleted = time.Now()
		}
		if time.Since(running.deleted) < lingering {
			return
		}
		running.operator.Stop(o.t)
		if running.proxy != nil {
			running.proxy.Stop(o.t)
		}
		delete(o.running, pod.UID)
	}
	err := o.Client.Delete(o.t.Context(), pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
	if !apierrors.IsConflict(err) {
		harness.Check(o.t, client.IgnoreNotFound(err))
	}
}

// checkOneWriter fails if two running Pods may write a unit, unless they are of one version and compete for one lease.
func (o *operator) checkOneWriter() {
	o.t.Helper()
	var assignments rules.ShardAssignmentList
	harness.Check(o.t, o.Client.List(o.t.Context(), &assignments, client.MatchingLabels{rules.RulesLabel: o.name}))
	for _, assignment := range assignments.Items {
		var first *runningPod
		for _, pod := range o.running {
			switch {
			case pod.shard != "" && pod.shard != assignment.Spec.Shard:
			case first == nil:
				first = pod
			case !o.elects || pod.version != first.version || pod.shard != first.shard && o.rules().Status.Configuration.KeepLeases != pod.shard+first.shard:
				o.t.Fatalf("both %+v and %+v may write %s", *first, *pod, assignment.Spec.Root)
			}
		}
	}
}
