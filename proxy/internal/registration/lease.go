package registration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

const (
	// The first report after a quiet spell goes at once. Later ones gather, and longer when the API server
	// is slow to answer, as in a large move.
	minReportSpacing, maxReportSpacing = 25 * time.Millisecond, 250 * time.Millisecond
	spacingPerReportTime               = 5
	retrySpacing                       = 500 * time.Millisecond
)

var errGivenUp = errors.New("the proxy's Lease was deleted")

// join creates the Lease, or takes it up again after a lapse. It returns when it began.
func (m *Member) join(ctx context.Context) (time.Time, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, proxylease.FenceAfter)
	defer cancel()
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: m.leaseName, Labels: map[string]string{rules.RulesLabel: m.Rules, proxylease.ShardLabel: m.Assignments.Shard()}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &m.holder, LeaseDurationSeconds: new(int32(proxylease.WaitOut.Seconds()))},
	}
	if err := m.stamp(lease); err != nil {
		return began, err
	}
	created, err := m.leases.Create(ctx, lease, metav1.CreateOptions{})
	switch {
	case apierrors.IsAlreadyExists(err):
		if created, err = m.leases.Get(ctx, m.leaseName, metav1.GetOptions{}); err != nil {
			return began, err
		}
		if err := m.keep(created); err != nil {
			return began, err
		}
		return began, m.renew(ctx)
	case err == nil:
		err = m.keep(created)
	}
	return began, err
}

// keep takes the Lease as the API server has just answered with it.
func (m *Member) keep(lease *coordinationv1.Lease) error {
	m.lease = lease
	return m.highest.lease.Check(lease.ResourceVersion)
}

func (m *Member) stamp(lease *coordinationv1.Lease) error {
	lease.Spec.RenewTime = new(metav1.NowMicro())
	following := m.following.Load()
	report := m.Report()
	if !following || !m.following.Load() {
		// If etcd has been restored meanwhile, the version reached would acknowledge drains that are yet to come.
		report.Reached = 0
	}
	return report.Write(lease)
}

func (m *Member) renew(ctx context.Context) error {
	if err := m.stamp(m.lease); err != nil {
		return err
	}
	renewed, err := m.leases.Update(ctx, m.lease, metav1.UpdateOptions{})
	conflict := err
	if apierrors.IsConflict(err) { // an update whose answer was lost may have been stored
		renewed, err = m.leases.Get(ctx, m.leaseName, metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err), err == nil && renewed.UID != m.lease.UID:
		return errGivenUp
	case err != nil:
		return err
	}
	return cmp.Or(m.keep(renewed), conflict)
}

// keepAlive renews the Lease, and reports through it, until ctx ends or the Lease lapses.
func (m *Member) keepAlive(ctx context.Context, renewed time.Time) error {
	for {
		m.Assignments.Renewed(renewed)
		pause.For(ctx, min(max(spacingPerReportTime*time.Since(renewed), minReportSpacing), maxReportSpacing))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-m.Assignments.News():
		case <-time.After(time.Until(renewed.Add(proxylease.RenewEvery))):
		}
		var err error
		if renewed, err = m.renewBefore(ctx, renewed.Add(proxylease.FenceAfter)); err != nil {
			return err
		}
	}
}

func (m *Member) renewBefore(ctx context.Context, lapse time.Time) (time.Time, error) {
	ctx, cancel := context.WithDeadline(ctx, lapse)
	defer cancel()
	for {
		sent := time.Now()
		err := m.renew(ctx)
		if errors.Is(err, errGivenUp) || isRestored(err) || err == nil && time.Now().Before(lapse) {
			return sent, err
		}
		if !pause.For(ctx, retrySpacing) {
			return sent, fmt.Errorf("the Lease was not renewed for %v: %w", proxylease.FenceAfter, errors.Join(err, ctx.Err()))
		}
	}
}

// Leave deletes the Lease once no write is in flight, so that no handover waits for this proxy.
// If ctx ends first the Lease stays, and the controller waits it out. Run must have returned.
func (m *Member) Leave(ctx context.Context) error {
	if m.lease == nil {
		return nil
	}
	for !m.Assignments.Idle() {
		select {
		case <-m.Assignments.News():
		case <-ctx.Done():
			return errors.New("a write has had no answer")
		}
	}
	if err := m.leases.Delete(ctx, m.leaseName, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
