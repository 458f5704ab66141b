package cluster

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/listwatch"
)

// The earlier names of what is now in listwatch and kinds.
type (
	Source   = listwatch.Source
	Resource = kinds.Resource
)

// ErrNotInstalled is kinds.ErrNotInstalled.
var ErrNotInstalled = kinds.ErrNotInstalled

// List is listwatch.List.
func List[Object runtime.Object, Kept any](ctx context.Context, source Source, keep func(Object) (Kept, error)) ([]Kept, string, error) {
	return listwatch.List(ctx, source, keep)
}

// Feed is a listwatch.Feed whose failures have a remedy.
type Feed[Object listwatch.Object, Kept any] listwatch.Feed[Object, Kept]

// Run is listwatch.Feed.Run.
func (f Feed[Object, Kept]) Run(ctx context.Context) {
	feed := listwatch.Feed[Object, Kept](f)
	feed.Health = func(err error) { f.Health(Remedy(err)) }
	feed.Run(ctx)
}
