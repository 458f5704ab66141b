package inject

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

func (o Options) routesAdmission() bool {
	return o.Webhook.Routing == rules.RoutingAuto || o.Webhook.Routing == rules.RoutingRedirect
}

func (o Options) validateWebhook() error {
	if !o.routesAdmission() && o.Webhook != (rules.WebhookServer{Routing: o.Webhook.Routing}) {
		return errors.New("the other --webhook flags need --webhook-routing Auto or Redirect")
	}
	return o.Webhook.Validate()
}

// admissionName names a workload's webhook server, or returns "" if the options leave it alone. It must be called before
// the workload is renamed, since all versions need the same name. A server that cannot be routed as asked is an error.
func admissionName(w workload, namespace string, template *corev1.PodTemplateSpec, options Options) (name string, notes []string, err error) {
	if !options.routesAdmission() {
		return "", nil, nil
	}
	if err := sidecar.CheckWebhook(template, options.settings()); errors.Is(err, sidecar.ErrNoWebhook) {
		notes = append(notes, err.Error()+", so other versions' webhooks will pass its objects. If it has one, pass --webhook-port")
	} else if err != nil {
		return "", nil, fmt.Errorf("its webhook cannot be routed, because %w. Each such field has a flag, such as --webhook-port-flag for webhook.portFlag", err)
	}
	return namespace + "/" + w.GetName(), notes, nil
}
