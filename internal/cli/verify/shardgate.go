package verify

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/cli/verify/confine"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding"
)

// verifyLabel marks the ShardRules of a verification, and its controller's Lease. Its value is the name of the rules.
const verifyLabel = "shardgate.dev/verify"

// The shards of the two versions.
const oldShard, newShard = "old", "new"

// exerciseSpec returns the rules that put the scratch namespace in a shard. They hold every other root, cluster-scoped
// ones too, so that neither version sees it.
func exerciseSpec(operator rules.Operator, namespace, shard string) rules.ShardRulesSpec {
	return rules.ShardRulesSpec{
		Operator: operator, Shards: []rules.Shard{{Name: oldShard}, {Name: newShard}}, DefaultShard: oldShard,
		Rules: []rules.Rule{
			{Name: "scratch", Match: rules.Match{Namespaces: []string{namespace}}, Shard: shard},
			{Name: "everything-else", Hold: true},
		},
	}
}

// route gives the scratch namespace to a shard.
func (e *exercise) route(ctx context.Context, shard string) error {
	before := e.rules.DeepCopy()
	e.rules.Spec.Rules[0].Shard, e.rules.Spec.Pins = shard, nil
	return e.cluster.Patch(ctx, e.rules.DeepCopy(), client.MergeFrom(before))
}

// pinFirstRoot gives one unit to the new version. That parts it from any root that the description fails to join to it.
func (e *exercise) pinFirstRoot(ctx context.Context) error {
	before, first := e.rules.DeepCopy(), nameOf(e.roots[0])
	e.rules.Spec.Pins = []rules.Pin{{Group: first.Group, Kind: first.Kind, Namespace: e.Namespace, Name: first.name, Shard: newShard}}
	return e.cluster.Patch(ctx, e.rules.DeepCopy(), client.MergeFrom(before))
}

func (e *exercise) limits(exempt func(*request.RequestInfo) bool) confine.Limits {
	return confine.Limits{Namespace: e.Namespace, Namespaced: e.scratch.groupResources(), Exempt: exempt, Blocked: e.note}
}

// proxyConfig confines a proxy, and with it the operator that acts with the proxy's credentials.
func (e *exercise) proxyConfig() (*rest.Config, error) {
	return e.limits(func(info *request.RequestInfo) bool {
		return info.Namespace == e.systemNamespace && info.Resource == "leases" && (info.Verb == "create" || strings.HasPrefix(info.Name, e.rules.Name+"-"))
	}).Apply(e.Config)
}

// runController serves this run's ShardRules alone, for a cluster that has no controller.
func (e *exercise) runController(ctx context.Context) error {
	config, err := e.limits(func(info *request.RequestInfo) bool {
		return info.APIGroup == rules.GroupVersion.Group || info.Resource == "events" // The Events of a ShardRules go to namespace default.
	}).Apply(e.Config)
	if err != nil {
		return err
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return ownRulesOnly{next, e.rules.Name} })
	lease := metav1.ObjectMeta{Namespace: e.Namespace, Name: sharding.ControllerLease, Labels: e.rules.Labels}
	if err := e.cluster.Create(ctx, &coordinationv1.Lease{ObjectMeta: lease}); err != nil {
		return err
	}
	// The Lease has no rival, and a long one keeps the controller alive on a busy machine.
	return sharding.RunController(ctx, config, sharding.ControllerOptions{
		SystemNamespace: e.Namespace, DefaultValidationMode: "auto", LeaseDuration: 2 * time.Minute, Log: e.log,
	})
}

// ownRulesOnly hides all other ShardRules, and all rollouts, from a controller. It does not see their proxies, so it
// would move their units without waiting for a drain.
type ownRulesOnly struct {
	next http.RoundTripper
	name string
}

func (t ownRulesOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	for _, resource := range []string{"shardrules", "shardrollouts"} {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, rules.GroupVersion.String()+"/"+resource) {
			r = r.Clone(r.Context())
			query := r.URL.Query()
			query.Set("labelSelector", verifyLabel+"="+t.name)
			r.URL.RawQuery = query.Encode()
		}
	}
	return t.next.RoundTrip(r)
}

// readyCondition returns the Ready condition for the current spec, or an error that says why there is none.
func (e *exercise) readyCondition(ctx context.Context) (*metav1.Condition, error) {
	var current rules.ShardRules
	if err := e.cluster.Get(ctx, client.ObjectKeyFromObject(e.rules), &current); err != nil {
		return nil, err
	}
	ready := meta.FindStatusCondition(current.Status.Conditions, rules.ConditionReady)
	switch {
	case ready == nil || current.Status.ObservedGeneration != current.Generation:
		return nil, errors.New("the controller has not seen the rules")
	case current.Status.Configuration == nil:
		return nil, errors.New(ready.Message)
	}
	return ready, nil
}

// checkShards returns an error unless every unit is where the rules put it, and each operator that was started leads,
// has read its roots, and has no write pending that the guard has put off.
func (e *exercise) checkShards(ctx context.Context) error {
	leases, err := e.proxyLeases(ctx)
	if err != nil {
		return err
	}
	for _, version := range []*version{e.old, e.new} {
		working := 0
		for _, lease := range leases {
			report, _ := proxylease.Read(&lease) // A report that cannot be read has no operator.
			operator := report.Operator
			switch {
			case lease.Labels[proxylease.ShardLabel] != version.shard, operator == nil, len(operator.Watching)+len(operator.Listing) == 0:
			case len(operator.Elects) > 0 && len(operator.Leads) == 0:
			case !isEmpty(operator.Unread):
				return fmt.Errorf("the %s version has not read its roots", version.shard)
			case !isEmpty(operator.Guarded):
				return fmt.Errorf("the guard has put off a write of the %s version", version.shard)
			default:
				working++
			}
		}
		if version.started() && working < len(version.commands) {
			return fmt.Errorf("the %s version does not lead and watch roots through its proxy (does it follow KUBECONFIG, and is its lock in leases?)", version.shard)
		}
	}
	ready, err := e.readyCondition(ctx)
	if err == nil && ready.Status != metav1.ConditionTrue {
		return errors.New(ready.Message)
	}
	return err
}

func (e *exercise) proxyLeases(ctx context.Context) ([]coordinationv1.Lease, error) {
	var leases coordinationv1.LeaseList
	err := e.cluster.List(ctx, &leases, client.InNamespace(e.systemNamespace), client.MatchingLabels{rules.RulesLabel: e.rules.Name})
	return leases.Items, err
}

// readSplits returns the controller's descriptions of the objects that link to roots in both shards. A proxy reports
// those only when it renews its Lease, so this waits until each has done that.
func (e *exercise) readSplits(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	earlier, err := e.proxyLeases(ctx)
	if err != nil {
		return nil, err
	}
	var current rules.ShardRules
	err = retry(ctx, func(ctx context.Context) error {
		leases, err := e.proxyLeases(ctx)
		if err := errors.Join(err, e.cluster.Get(ctx, client.ObjectKeyFromObject(e.rules), &current)); err != nil {
			return err
		}
		for _, lease := range leases {
			if slices.ContainsFunc(earlier, func(was coordinationv1.Lease) bool { return was.ResourceVersion == lease.ResourceVersion }) {
				return fmt.Errorf("the proxy of Lease %s has stopped reporting", lease.Name)
			}
			if report, _ := proxylease.Read(&lease); len(report.Splits) > 0 && len(current.Status.Splits) == 0 {
				return errors.New("a proxy reports split objects, which the controller has not described")
			}
		}
		return nil
	})
	return current.Status.Splits, err
}

func isEmpty(pending proxylease.Pending) bool { return !pending.All && len(pending.Names) == 0 }

// deleteRules fails until the controller has removed the assignments, and then the ShardRules.
func (e *exercise) deleteRules(ctx context.Context) error {
	err := e.cluster.Delete(ctx, e.rules.DeepCopy())
	if apierrors.IsNotFound(err) {
		return nil
	}
	return errors.Join(fmt.Errorf("ShardRules %s is still there", e.rules.Name), err)
}
