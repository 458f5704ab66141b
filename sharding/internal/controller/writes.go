package controller

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/sharding/internal/cluster"
)

// ErrWatchBehind says that a live read has shown something that a watch has yet to deliver.
var ErrWatchBehind = errors.New("the controller's watch of this kind is behind")

// IsStale says whether a write failed only because it was decided on an old state, so that deciding again will do.
func IsStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) || errors.Is(err, ErrWatchBehind)
}

// DeleteVersion deletes this version of an object, and no other.
func DeleteVersion(ctx context.Context, c client.Writer, object client.Object) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RequestTimeout)
	defer cancel()
	return c.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())})
}
