package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/admission"
)

// AdmissionOptions puts the proxy in front of the operator's webhook server, so that each admission call is judged
// by the version that owns the object. The zero value leaves the webhook alone.
type AdmissionOptions struct {
	// Name identifies the webhook server among those of the operator's workloads. It must be the same in every shard.
	// A name with no other field tells the other proxies that this version of the workload has no webhook server.
	Name string
	// Listen is the address that the webhook's Service targets, such as :9443.
	Listen string
	// Advertise is the IP address at which the other proxies reach Listen.
	Advertise string
	// Operator is the loopback address of the operator's own webhook server.
	Operator string
	// CertFile and KeyFile are the operator's serving certificate and its key. They need not exist yet.
	CertFile, KeyFile string
}

// Validate refuses options that are incomplete, or that would send calls out of the Pod unauthenticated.
func (o AdmissionOptions) Validate() error {
	if !o.routes() {
		return nil
	}
	if o.Name == "" || o.Listen == "" || o.Advertise == "" || o.Operator == "" || o.CertFile == "" || o.KeyFile == "" {
		return errors.New("routing admission calls needs all of --admission-name, --admission-listen, --admission-advertise, --admission-operator, --admission-cert-file and --admission-key-file")
	}
	if _, err := netip.ParseAddr(o.Advertise); err != nil {
		return fmt.Errorf("--admission-advertise %q is not an IP address: give the Pod's", o.Advertise)
	}
	if _, err := loopbackAddress(o.Operator); err != nil {
		return fmt.Errorf("--admission-operator %q is not a loopback address: give one such as 127.0.0.1:19443", o.Operator)
	}
	return nil
}

func (o AdmissionOptions) routes() bool { return o != AdmissionOptions{Name: o.Name} }

// listenForAdmission takes the webhook's port, if the options ask for that.
func (s *server) listenForAdmission(ctx context.Context, config *rest.Config) (err error) {
	o := s.Admission
	if !o.routes() {
		return nil
	}
	s.admission, err = admission.Listen(ctx, admission.Options{
		Name: o.Name, Listen: o.Listen, Advertise: o.Advertise, Operator: o.Operator, CertFile: o.CertFile, KeyFile: o.KeyFile,
		Config: config, Rules: s.Rules, SystemNamespace: s.SystemNamespace,
		Assignments: s.assignments, Resolver: s.resolver, ShardsByAge: s.registration.ShardsByAge, Metrics: s.metrics, Log: s.Log,
	})
	return err
}

func (s *server) admissionReport() *proxylease.Admission {
	switch {
	case s.admission != nil:
		return s.admission.Report()
	case s.Admission.Name != "":
		return &proxylease.Admission{Name: s.Admission.Name}
	}
	return nil
}
