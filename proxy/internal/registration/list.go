package registration

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"shardgate.dev/shardgate/proxy/internal/upstream"
	"shardgate.dev/shardgate/proxy/internal/wire"
	"shardgate.dev/shardgate/rules"
)

var errNeedsPages = errors.New("the API server would read this list from etcd, or has cut it short")

// listAssignmentsAtOnce makes one consistent list with no pages, and decodes it an assignment at a time. The watch cache serves the later
// pages of a list only if the resource has changed since etcd was last compacted. Assignments seldom have, and etcd costs five times as much.
func (r *Registration) listAssignmentsAtOnce(ctx context.Context, options metav1.ListOptions, each func(runtime.Object) error) (string, error) {
	if r.Release.Minor() < upstream.ConsistentCacheSince {
		return "", errNeedsPages
	}
	body, err := r.api.Get().Resource("shardassignments").VersionedParams(&options, metav1.ParameterCodec).SetHeader("Accept", runtime.ContentTypeJSON).Stream(ctx)
	if err != nil {
		return "", err
	}
	defer func() { _ = body.Close() }()
	list, err := wire.ReadItems(wire.JSON, body, func(item *wire.Item) error {
		var stored rules.ShardAssignment
		if err := kjson.Unmarshal(item.Bytes, &stored); err != nil {
			return err
		}
		return each(&stored)
	})
	if err == nil && (list.Continue != "" || list.ResourceVersion == "") {
		err = errNeedsPages
	}
	return list.ResourceVersion, err
}
