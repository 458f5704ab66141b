package upstream

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// ConsistentCacheSince is the minor version from which Kubernetes serves consistent lists from its watch cache.
const ConsistentCacheSince = 31

const (
	// releaseKeptFor limits how long the proxy goes by the old version after the cluster has been upgraded.
	releaseKeptFor = 10 * time.Minute
	releaseTimeout = 3 * time.Second
)

// Release asks the API server for its version, and remembers the answer. The replicas
// of an API server can differ during an upgrade, so only costs may depend on it.
type Release struct {
	Transport http.RoundTripper

	mu     sync.Mutex // guards the fields below
	minor  uint
	readAt time.Time
}

// Minor returns the 34 of Kubernetes 1.34, or 0 if that is unknown.
func (r *Release) Minor() uint {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.readAt) > releaseKeptFor {
		if release, err := r.read(); err == nil {
			r.minor, r.readAt = release.Minor(), time.Now()
		}
	}
	return r.minor
}

func (r *Release) read() (*version.Version, error) {
	ctx, cancel := context.WithTimeout(apirequest.AsProxy(context.Background()), releaseTimeout)
	defer cancel()
	response, err := Send(r.Transport, apirequest.NewRequest(ctx, http.MethodGet, "/version", nil, "application/json"))
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	var info apiversion.Info
	if err := json.NewDecoder(response.Body).Decode(&info); err != nil {
		return nil, err
	}
	return version.ParseGeneric(info.GitVersion)
}
