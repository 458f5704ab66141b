package conformance_test

import (
	"errors"
	"net/http"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/internal/test/harness"
)

// A broken version's webhook fails every write, and that is just when its units must be able to leave.
func TestAWriteThatAWebhookStoppedHoldsUpNoMove(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	mine := f.root(t, "mine", f.stable)
	untrusted := serve(t, http.NotFoundHandler())
	f.Create(t, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.namespace},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "broken.example.com", ClientConfig: admissionv1.WebhookClientConfig{URL: &untrusted.URL},
			SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{f.kind.Group}, APIVersions: []string{"v1"}, Resources: []string{"widgets/status"}},
			}},
		}},
	})
	write := patch(f.widgets("mine", "status"), mergePatch, `{"status":{"a":1}}`)
	harness.Eventually(t, "the webhook fails writes", func() error { return f.stable.answers(t.Context(), write, http.StatusInternalServerError) })

	f.route(t, mine, harness.Canary)
	harness.EventuallyWithin(t, proxylease.WriteTimeout, "the unit has moved, without being waited out", func() error { return f.canary.probe(t, mine) })
}

func TestAWriteThatMayStillCommitHoldsUpItsUnitAlone(t *testing.T) {
	t.Parallel()
	f, relay := newRelayedFleet(t)
	doubtful, other := f.root(t, "doubtful", f.stable), f.root(t, "other", f.stable)
	relay.intercept.Store(new(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodPatch {
			return false
		}
		http.Error(w, "etcdserver: request timed out", http.StatusInternalServerError)
		return true
	}))
	f.stable.expect(t, patch(f.widgets("doubtful"), mergePatch, `{"spec":{"a":1}}`), http.StatusInternalServerError)

	f.route(t, doubtful, harness.Canary)
	f.move(t, other, harness.Canary)
	harness.Consistently(t, longEnough, "the doubtful unit has not arrived", func() error {
		if f.canary.probe(t, doubtful) == nil {
			return errors.New("canary may write it")
		}
		return nil
	})
}
