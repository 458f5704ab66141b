package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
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

// prepareAdmission makes the requests that routing needs. It runs after the proxy has joined and before it is ready,
// so an operator never starts behind a proxy that cannot route its calls.
func (s *server) prepareAdmission(ctx context.Context) error {
	if s.Admission.Name == "" {
		return nil
	}
	client, err := authenticationclient.NewForConfig(s.Config)
	if err != nil {
		return err
	}
	self, err := client.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("asking the API server who the proxy is: %w", err)
	}
	report := &proxylease.Admission{Name: s.Admission.Name, User: self.Status.UserInfo.Username}
	if s.admission != nil {
		if err := s.admission.FindPeers(ctx); err != nil {
			return err
		}
		report.Endpoint = s.admission.Endpoint()
	}
	s.admissionReport.Store(report)
	s.assignments.NotifyReportChanged()
	return nil
}
