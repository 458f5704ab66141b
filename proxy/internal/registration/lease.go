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
	// The first report after a quiet spell is sent at once. Changes that follow it are batched for some
	// multiple of the time that it took, so a slow API server, as in a large move, gets fewer reports.
	minReportSpacing, maxReportSpacing = 25 * time.Millisecond, 250 * time.Millisecond
	spacingPerReportTime               = 5
	retrySpacing                       = 500 * time.Millisecond
)

var errLeaseDeleted = errors.New("the proxy's Lease was deleted")

// createLease creates the Lease, or renews it if it has outlived a lapse. It returns the time
// at which it began, from which the Lease counts as valid.
func (r *Registration) createLease(ctx context.Context) (time.Time, error) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, proxylease.FenceAfter)
	defer cancel()
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: r.leaseName, Labels: map[string]string{rules.RulesLabel: r.Rules, proxylease.ShardLabel: r.Assignments.Shard()}},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &r.holder, LeaseDurationSeconds: new(int32(proxylease.WaitOut.Seconds()))},
	}
	if err := r.writeReport(lease); err != nil {
		return began, err
	}
	created, err := r.leases.Create(ctx, lease, metav1.CreateOptions{})
	switch {
	case apierrors.IsAlreadyExists(err):
		if created, err = r.leases.Get(ctx, r.leaseName, metav1.GetOptions{}); err != nil {
			return began, err
		}
		if err := r.recordLease(created); err != nil {
			return began, err
		}
		return began, r.renew(ctx)
	case err == nil:
		err = r.recordLease(created)
	}
	return began, err
}

// recordLease keeps the Lease that the API server has just returned. It fails if that shows a restore of etcd.
func (r *Registration) recordLease(lease *coordinationv1.Lease) error {
	r.lease = lease
	return r.highest.lease.Check(lease.ResourceVersion)
}

// writeReport puts the time and the current report into a Lease, without sending it.
func (r *Registration) writeReport(lease *coordinationv1.Lease) error {
	lease.Spec.RenewTime = new(metav1.NowMicro())
	following := r.following.Load()
	report := r.Report()
	if !following || !r.following.Load() {
		// The watch was broken before or after the report was made, so etcd may have been restored.
		// The old resourceVersion would then acknowledge drains that have not been stored yet.
		report.Reached = 0
	}
	return report.Write(lease)
}

func (r *Registration) renew(ctx context.Context) error {
	if err := r.writeReport(r.lease); err != nil {
		return err
	}
	renewed, err := r.leases.Update(ctx, r.lease, metav1.UpdateOptions{})
	conflict := err
	if apierrors.IsConflict(err) { // An earlier update whose answer was lost may have been stored.
		renewed, err = r.leases.Get(ctx, r.leaseName, metav1.GetOptions{})
	}
	switch {
	case apierrors.IsNotFound(err), err == nil && renewed.UID != r.lease.UID:
		return errLeaseDeleted
	case err != nil:
		return err
	}
	return cmp.Or(r.recordLease(renewed), conflict)
}

// keepRenewing renews the Lease, and reports through it, until ctx ends or the Lease lapses.
func (r *Registration) keepRenewing(ctx context.Context, renewed time.Time) error {
	for {
		r.Assignments.LeaseRenewed(renewed)
		pause.For(ctx, min(max(spacingPerReportTime*time.Since(renewed), minReportSpacing), maxReportSpacing))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-r.Assignments.ReportChanged():
		case <-time.After(time.Until(renewed.Add(proxylease.RenewEvery))):
		}
		var err error
		if renewed, err = r.renewBefore(ctx, renewed.Add(proxylease.FenceAfter)); err != nil {
			return err
		}
	}
}

// renewBefore retries until a renewal has been answered before the lapse. It returns when that one was sent.
func (r *Registration) renewBefore(ctx context.Context, lapse time.Time) (time.Time, error) {
	ctx, cancel := context.WithDeadline(ctx, lapse)
	defer cancel()
	for {
		sent := time.Now()
		err := r.renew(ctx)
		if errors.Is(err, errLeaseDeleted) || isRestored(err) || err == nil && time.Now().Before(lapse) {
			return sent, err
		}
		if !pause.For(ctx, retrySpacing) {
			return sent, fmt.Errorf("the Lease was not renewed for %v: %w", proxylease.FenceAfter, errors.Join(err, ctx.Err()))
		}
	}
}

// Leave deletes the Lease once no write is in flight, so that no handover waits for this proxy.
// If ctx ends first the Lease stays, and the controller waits until it has expired. Run must have returned.
func (r *Registration) Leave(ctx context.Context) error {
	if r.lease == nil {
		return nil
	}
	for !r.Assignments.Idle() {
		select {
		case <-r.Assignments.ReportChanged():
		case <-ctx.Done():
			return errors.New("a write has had no answer")
		}
	}
	if err := r.leases.Delete(ctx, r.leaseName, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
