package sharding

import (
	"cmp"
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"shardgate.dev/shardgate/sharding/internal/podwebhook"
)

// setUpPodWebhook starts the webhook if the options ask for it, and returns the replica's readiness check.
func setUpPodWebhook(ctx context.Context, mgr manager.Manager, live client.Client, options ControllerOptions) (ready func() error, err error) {
	if options.ProxyImage == "" {
		return func() error { return nil }, nil
	}
	return podwebhook.SetUp(ctx, mgr, live, podwebhook.Options{
		ProxyImage:      options.ProxyImage,
		Listen:          cmp.Or(options.WebhookListen, ":9443"),
		URL:             options.WebhookURL,
		SystemNamespace: options.SystemNamespace,
		Log:             options.Log,
	})
}
