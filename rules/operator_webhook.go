package rules

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"
)

// WebhookServer describes the server that answers the operator's admission webhooks, so that the proxy can take its
// place and have each call judged in the object's shard. Set only what cannot be seen in the operator's Pod.
type WebhookServer struct {
	// Routing says how the proxy gets the webhook's port. Default: Auto.
	Routing WebhookRouting `json:"routing,omitempty"`
	// Port is the port of the Pod that the webhook's Service targets. Default: the container port that is named for
	// a webhook, or else the one in a flag or a variable such as --webhook-port, or else 9443 if the container declares it.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port,omitempty"`
	// PortFlag is the operator's flag for that port, such as --webhook-port. It is added if the container lacks it.
	// Default: the flag or the variable whose value is the port.
	// +kubebuilder:validation:MaxLength=128
	PortFlag string `json:"portFlag,omitempty"`
	// CertFile is the path of the serving certificate in the operator's container. It must be on a volume. Default:
	// tls.crt in the folder that a flag such as --webhook-cert-dir names, or else in /tmp/k8s-webhook-server/serving-certs.
	// +kubebuilder:validation:MaxLength=1024
	CertFile string `json:"certFile,omitempty"`
	// KeyFile is the path of that certificate's key. Set both or neither.
	// +kubebuilder:validation:MaxLength=1024
	KeyFile string `json:"keyFile,omitempty"`
}

// WebhookRouting says how the proxy gets the port of the operator's webhook server.
//
// +kubebuilder:validation:Enum=Auto;Redirect;Disabled
type WebhookRouting string

const (
	// RoutingAuto moves the operator's server to another port, by its flag or variable. If it has none, calls are not routed.
	RoutingAuto WebhookRouting = "Auto"
	// RoutingRedirect is for an operator whose port is fixed. An init container, which runs as root with NET_ADMIN,
	// redirects the port to the proxy.
	RoutingRedirect WebhookRouting = "Redirect"
	// RoutingDisabled leaves the webhook alone, so any version may judge any object.
	RoutingDisabled WebhookRouting = "Disabled"
)

// ShardAdmission says what part a shard's live proxies take in routing admission calls.
type ShardAdmission string

const (
	// AdmissionRouted means that the shard's operator judges the shard's objects, whichever Pod is called.
	AdmissionRouted ShardAdmission = "Routed"
	// AdmissionPartlyRouted means that some of the shard's proxies route calls, and others take no part.
	AdmissionPartlyRouted ShardAdmission = "PartlyRouted"
	// AdmissionNoWebhook means that the shard's operator has no webhook server, so other versions' webhooks pass its objects.
	AdmissionNoWebhook ShardAdmission = "NoWebhook"
)

// Routes says whether any of the shard's proxies answers admission calls.
func (a ShardAdmission) Routes() bool { return a == AdmissionRouted || a == AdmissionPartlyRouted }

// RoutesAdmission says whether a live proxy of any shard answers admission calls.
func (s *ShardRulesStatus) RoutesAdmission() bool {
	return slices.ContainsFunc(s.Shards, func(shard ShardStatus) bool { return shard.Admission.Routes() })
}

// WebhookServerOf describes the webhook server of one entry of spec.pods. The entry's fields replace those of the
// spec, which replace the presets'.
func (s *ShardRulesSpec) WebhookServerOf(pods OperatorPods) (WebhookServer, error) {
	operator, err := s.EffectiveOperator()
	return pods.Webhook.or(operator.Webhook), err
}

// or fills in the fields that are not set.
func (w WebhookServer) or(defaults WebhookServer) WebhookServer {
	return WebhookServer{
		Routing: cmp.Or(w.Routing, defaults.Routing), Port: cmp.Or(w.Port, defaults.Port), PortFlag: cmp.Or(w.PortFlag, defaults.PortFlag),
		CertFile: cmp.Or(w.CertFile, defaults.CertFile), KeyFile: cmp.Or(w.KeyFile, defaults.KeyFile),
	}
}

var flagName = regexp.MustCompile(`^--?\w[\w.-]*$`)

// Validate refuses a description that would give a Pod which cannot start, or cannot serve its webhooks.
func (w WebhookServer) Validate() error {
	switch {
	case !slices.Contains([]WebhookRouting{"", RoutingAuto, RoutingRedirect, RoutingDisabled}, w.Routing):
		return fmt.Errorf("unknown routing %q: write Auto, Redirect or Disabled", w.Routing)
	case w.Port != 0 && len(validation.IsValidPortNum(int(w.Port))) > 0:
		return fmt.Errorf("%d is not a port: choose one from 1 to 65535", w.Port)
	case w.PortFlag != "" && !flagName.MatchString(w.PortFlag):
		return fmt.Errorf("%q is not a flag: write it with its dashes and no value, such as --webhook-port", w.PortFlag)
	case (w.CertFile != "" || w.KeyFile != "") && (!path.IsAbs(w.CertFile) || !path.IsAbs(w.KeyFile)):
		return errors.New("give the absolute paths of both the certificate and its key, or neither")
	}
	return nil
}
