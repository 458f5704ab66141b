// Package placement is how a proxy asks the controller which shard a root will get, before the root is created.
// Only the controller can tell, because the answer depends on the rules, the rollouts and the other roots.
//
// The controller that leads publishes its peer.Endpoint in a Lease. The proxy posts the root there as JSON.
package placement

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"shardgate.dev/shardgate/internal/peer"
	"shardgate.dev/shardgate/rules"
)

const (
	// LeaseName names the Lease of the system namespace in which the controller publishes its endpoint.
	LeaseName          = "shardgate-placement"
	endpointAnnotation = "shardgate.dev/endpoint"

	// Route is the pattern of the controller's handler. Its wildcard is the name of a ShardRules.
	Route = "POST " + pathPrefix + "{rules}"

	pathPrefix = "/v1/placement/"
	maxAnswer  = 4 << 10
)

// Answer says where a new root will go.
type Answer struct {
	// Joins is set if the root will join a unit that exists, and so go wherever that unit is. It is a root of that unit.
	Joins *rules.RootReference `json:"joins,omitempty"`
	// Shard will get the root if Joins is nil. It is empty if the root will be held.
	Shard string `json:"shard,omitempty"`
}

// Publish writes the controller's endpoint into its Lease.
func Publish(lease *coordinationv1.Lease, endpoint peer.Endpoint) error {
	encoded, err := json.Marshal(endpoint)
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, endpointAnnotation, string(encoded))
	return err
}

// Client asks the controller about the roots of one ShardRules.
type Client struct {
	Identity *peer.Identity
	// Leases is a client for the system namespace.
	Leases coordinationclient.LeaseInterface
	Rules  string
}

// Ask returns where a root would go if it were created now. It reads the Lease each time, because roots are
// created rarely and the leader can change.
func (c Client) Ask(ctx context.Context, root []byte) (answer Answer, err error) {
	lease, err := c.Leases.Get(ctx, LeaseName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return answer, fmt.Errorf("the controller does not answer proxies, so start it with --placement-listen: %w", err)
	} else if err != nil {
		return answer, err
	}
	var controller peer.Endpoint
	if err := json.Unmarshal([]byte(lease.Annotations[endpointAnnotation]), &controller); err != nil {
		return answer, fmt.Errorf("reading Lease %s: %w", LeaseName, err)
	}

	target := url.URL{Scheme: "https", Host: controller.Address, Path: pathPrefix + c.Rules}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(root))
	if err != nil {
		return answer, err
	}
	response, err := c.Identity.Transport(controller).RoundTrip(request)
	if err != nil {
		return answer, fmt.Errorf("the controller cannot be reached: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
	if err != nil {
		return answer, err
	}
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the controller answered: %s", bytes.TrimSpace(body))
	}
	return answer, json.Unmarshal(body, &answer)
}
