package upgrade

import (
	"errors"
	"slices"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

// podSettings returns the settings with which the Pod webhook adds the proxy to a workload's Pods.
func podSettings(r *recordedRules, w workload) (settings rules.OperatorPods, err error) {
	settings, _ = r.Spec.PodSettings(r.Name, w.GetNamespace(), w.template) // The callers have checked that an entry selects it.
	settings.Webhook, err = r.Spec.WebhookServerOf(settings)
	return settings, err
}

// noteUnroutedWebhooks tells the user of each webhook server that the proxy will not stand in front of, and what that means.
func (p *Plan) noteUnroutedWebhooks(r *recordedRules, ws workloads, means string) error {
	for _, w := range ws {
		settings, err := podSettings(r, w)
		if err != nil {
			return err
		}
		if err := sidecar.CheckWebhook(w.template, settings); err != nil && !errors.Is(err, sidecar.ErrNoWebhook) {
			p.note("the admission webhooks of %s are not routed. %s. The cause is that %v. The field webhook is in the spec of the ShardRules", w, means, err)
		}
	}
	return nil
}

// noteFrozenCertificate warns of a copy that stays behind the webhook's Service with a certificate that cannot rotate.
func (k *copier) noteFrozenCertificate(w workload) error {
	settings, err := podSettings(k.rules, w)
	if secret := sidecar.CertificateSecret(w.template, settings); secret != "" && slices.Contains(k.FreezeSecrets, secret) {
		k.plan.note("Secret %s has the webhook's certificate. If that is replaced during the upgrade, admission calls that reach the copy fail", secret)
	}
	return err
}
