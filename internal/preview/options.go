package preview

import (
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/rules"
)

// Sandbox runs an operator that reaches nothing but api. Run returns nil once ctx has ended and the operator is gone,
// and a *sandbox.ExitError if the operator exits before that.
type Sandbox interface {
	Run(ctx context.Context, api http.Handler) error
}

// Version is one version of the operator.
type Version struct {
	// Name is its image or its program.
	Name    string
	Sandbox Sandbox
	// Applied are objects that come with this version, such as its ConfigMaps. It sees them in place of the stored
	// ones, and they do not count as its changes. Those of a namespaced kind must name their namespace.
	Applied []*unstructured.Unstructured
}

// DefaultTimeout is the Timeout of Options that have none.
const DefaultTimeout = 5 * time.Minute

// Options say what to preview.
type Options struct {
	// Config has the credentials with which the operator reads, and makes its dry runs.
	Config *rest.Config
	// Rules describes the operator. Its shards and its rules are not read, and it need not be stored in the cluster.
	Rules *rules.ShardRules
	// Namespaces, unless it is empty, limits the preview to the units that have a root in one of them.
	Namespaces []string
	Next       Version
	// Running, unless it is nil, is previewed too. The changes that it makes do not count against Next.
	Running *Version
	// OneAtATime keeps the two versions from running at once, as they must not if they would listen on the same ports.
	OneAtATime bool
	// Timeout is how long each version has for its first request, and from then on to come to rest.
	Timeout time.Duration
	// Quiet is how long a version must change nothing to count as at rest. The default is 5 s, or three times the
	// settle time of Rules if that is longer.
	Quiet time.Duration
	// Progress, unless it is nil, is told when a count changes. Calls never overlap.
	Progress func(Progress)
}

// Progress is how far one version has come.
type Progress struct {
	// Version is the Name of the version, and Running tells the two apart if they have the same.
	Version string
	Running bool
	// Writes leaves out those to leader leases and Events.
	Units, Reconciled, Writes int
}
