// Package controller_test runs the controller against a real API server. The tests play the proxies'
// part by writing Leases, so that they decide what is acknowledged and when.
package controller_test

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/resourceversion"
	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

const (
	stable = harness.Stable
	canary = harness.Canary
	held   = ""
	// moment is how long something that must not happen is given to happen.
	moment = 1500 * time.Millisecond
)

func TestMain(m *testing.M) { harness.Main(m) }

// scene is a ShardRules over a kind of its own, and a namespace.
type scene struct {
	*harness.Cluster
	t         *testing.T
	kind      harness.Kind
	rules     *rules.ShardRules
	namespace string
}

// newScene leaves the ShardRules to be edited and created.
func newScene(t *testing.T) *scene {
	t.Parallel()
	c := harness.Shared(t)
	c.Controller(t)
	return sceneIn(t, c)
}

func sceneIn(t *testing.T, c *harness.Cluster) *scene {
	kind := c.NewKind(t, "Widget")
	return &scene{Cluster: c, t: t, kind: kind, rules: harness.NewRules(kind.Root()), namespace: c.Namespace(t, "test")}
}

func (s *scene) start() {
	s.t.Helper()
	s.CreateRules(s.t, s.rules)
	s.WaitPlaced(s.t, s.rules.Name)
}

func (s *scene) edit(edit func(*rules.ShardRulesSpec)) {
	s.t.Helper()
	s.EditRules(s.t, s.rules.Name, edit)
}

// sendAll gives every unit to a shard, or holds it, and does not wait.
func (s *scene) sendAll(shard string) {
	s.t.Helper()
	s.edit(func(spec *rules.ShardRulesSpec) {
		spec.Rules = []rules.Rule{{Name: "all", Shard: shard, Hold: shard == held}}
	})
}

func (s *scene) root(name string) *unstructured.Unstructured {
	s.t.Helper()
	root := s.kind.New(s.namespace, name)
	s.Create(s.t, root)
	return root
}

func (s *scene) waitShard(root client.Object, shard string) *rules.ShardAssignment {
	s.t.Helper()
	return s.WaitShard(s.t, s.rules.Name, root, shard)
}

func (s *scene) assignment(root *unstructured.Unstructured) (*rules.ShardAssignment, error) {
	ref := rules.RootReference{GroupKind: rules.GroupKind(root.GroupVersionKind().GroupKind()), Namespace: root.GetNamespace(), Name: root.GetName()}
	assignment := &rules.ShardAssignment{}
	return assignment, s.Client.Get(s.t.Context(), client.ObjectKey{Name: rules.AssignmentName(s.rules.Name, ref)}, assignment)
}

func (s *scene) waitAssignment(root *unstructured.Unstructured, what string, check func(rules.ShardAssignmentSpec) bool) (found *rules.ShardAssignment) {
	s.t.Helper()
	harness.Eventually(s.t, root.GetName()+" "+what, func() (err error) {
		if found, err = s.assignment(root); err == nil && !check(found.Spec) {
			return fmt.Errorf("its assignment is %+v", found.Spec)
		}
		return err
	})
	return found
}

func (s *scene) waitDraining(root *unstructured.Unstructured) *rules.ShardAssignment {
	s.t.Helper()
	return s.waitAssignment(root, "is draining", func(spec rules.ShardAssignmentSpec) bool { return spec.Draining })
}

// stays fails the test if an assignment is written to in the next moment.
func (s *scene) stays(assignment *rules.ShardAssignment) {
	s.t.Helper()
	harness.Consistently(s.t, moment, assignment.Name+" is left alone", func() error {
		current := &rules.ShardAssignment{}
		err := s.Client.Get(s.t.Context(), client.ObjectKeyFromObject(assignment), current)
		if err == nil && current.ResourceVersion != assignment.ResourceVersion {
			return fmt.Errorf("it has become %+v", current.Spec)
		}
		return err
	})
}

// waitNotReady waits for a reason, with a message that has all the parts. It also checks what GitOps tools make of it.
func (s *scene) waitNotReady(reason string, parts ...string) rules.ShardRulesStatus {
	s.t.Helper()
	found := s.WaitRules(s.t, s.rules.Name, fmt.Sprintf("is not ready for %s %q", reason, parts), func(status rules.ShardRulesStatus) bool {
		ready := meta.FindStatusCondition(status.Conditions, rules.ConditionReady)
		return ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason == reason && containsAll(ready.Message, parts)
	})
	s.expectHealth(found, cmp.Or(healthOfReasons[reason], kstatus.InProgressStatus))
	return found.Status
}

func containsAll(text string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

// proxy renews a Lease with a report that the test controls.
type proxy struct {
	scene *scene
	// silence stops the renewals and leaves the Lease.
	silence func()

	mu     sync.Mutex
	lease  *coordinationv1.Lease
	report proxylease.Report
}

// everything, as a report's Reached, stands for the latest resourceVersion of the assignments.
const everything = math.MaxUint64

// watching describes an operator that watches the scene's roots.
func (s *scene) watching() *proxylease.Operator {
	return &proxylease.Operator{Watching: s.everywhere()}
}

func (s *scene) everywhere() []proxylease.Watch {
	return []proxylease.Watch{{GroupKind: s.kind.Root().GroupKind}}
}

// proxy has an operator behind it, unless the report describes another.
func (s *scene) proxy(shard string, report proxylease.Report) *proxy {
	s.t.Helper()
	report.Operator = cmp.Or(report.Operator, s.watching())
	p := &proxy{scene: s, report: report, lease: &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: harness.SystemNamespace, Name: harness.UniqueName(shard),
		Labels: map[string]string{rules.RulesLabel: s.rules.Name, proxylease.ShardLabel: shard},
	}}}
	ctx, cancel := context.WithCancel(s.t.Context())
	assignments, err := s.Client.Watch(ctx, &rules.ShardAssignmentList{}, client.MatchingLabels{rules.RulesLabel: s.rules.Name})
	harness.Check(s.t, err)
	harness.Check(s.t, p.stamp(ctx))
	s.Create(s.t, p.lease)

	var renewing sync.WaitGroup
	p.silence = func() { cancel(); renewing.Wait() }
	s.t.Cleanup(p.silence)
	renewing.Go(func() {
		defer assignments.Stop()
		for changes := assignments.ResultChan(); ; {
			select {
			case <-ctx.Done():
				return
			case _, open := <-changes:
				if !open {
					changes = nil
				}
			case <-time.After(proxylease.RenewEvery):
			}
			_ = p.write(ctx, func(*proxylease.Report) {}) // The next renewal tries again.
		}
	})
	return p
}

// prompt returns a proxy that has always let go of everything.
func (s *scene) prompt(shard string) *proxy {
	return s.proxy(shard, proxylease.Report{Reached: everything})
}

func (p *proxy) write(ctx context.Context, edit func(*proxylease.Report)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.lease.DeepCopy()
	edit(&p.report)
	if err := p.stamp(ctx); err != nil {
		return err
	}
	return p.scene.Client.Patch(ctx, p.lease, client.MergeFrom(before))
}

func (p *proxy) stamp(ctx context.Context) error {
	report := p.report
	if report.Reached == everything {
		var list rules.ShardAssignmentList
		if err := p.scene.Client.List(ctx, &list, client.Limit(1)); err != nil {
			return err
		}
		report.Reached = resourceversion.Parse(list.ResourceVersion)
	}
	p.lease.Spec.RenewTime = new(metav1.NowMicro())
	return report.Write(p.lease)
}

func (p *proxy) says(edit func(*proxylease.Report)) {
	p.scene.t.Helper()
	harness.Check(p.scene.t, p.write(p.scene.t.Context(), edit))
}

func (p *proxy) leave() {
	p.scene.t.Helper()
	p.silence()
	harness.Check(p.scene.t, p.scene.Client.Delete(p.scene.t.Context(), p.lease))
}

func selector(key string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: "true"}}
}

func namespaceNamed(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}
