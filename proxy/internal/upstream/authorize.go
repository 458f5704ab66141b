package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// Authorize returns the 401 or 403 that the API server would give the request in ctx, if any.
// It must come before any answer that the proxy makes itself, since such an answer may name objects and shards.
func (c *Client) Authorize(ctx context.Context) error {
	asked := apirequest.From(ctx)
	if asked.IsProxy() {
		return nil
	}
	review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: asked.Verb, Group: asked.APIGroup, Version: asked.APIVersion, Resource: asked.Resource,
			Subresource: asked.Subresource, Namespace: asked.Namespace, Name: asked.Name,
		},
	}}
	body, err := json.Marshal(review)
	if err != nil {
		return fmt.Errorf("encoding an access review: %w", err)
	}
	request := apirequest.NewRequest(ctx, http.MethodPost, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", nil, "application/json")
	request.Header.Set("Content-Type", "application/json")
	apirequest.SetBody(request, body)
	response, err := Send(c.Multiplexed, request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&review); err != nil {
		return fmt.Errorf("reading an access review: %w", err)
	}
	if !review.Status.Allowed {
		return apierrors.NewForbidden(asked.GroupResource(), asked.Name, errors.New("the caller cannot "+asked.Verb+" this resource"))
	}
	return nil
}
