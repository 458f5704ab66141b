package upgrade

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/sidecar"
	"shardgate.dev/shardgate/rules"
)

func TestAWebhookOnAFixedPortIsNotedUnlessItIsRedirected(t *testing.T) {
	labels := map[string]string{"app": "cass-operator"}
	operator := fromDeployment(&appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: "operators", Name: "cass-operator"},
		Spec: appsv1.DeploymentSpec{Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{Containers: []corev1.Container{{
				Name: "manager", Args: []string{"--webhook-cert-path=/certs"},
				Ports:        []corev1.ContainerPort{{Name: "webhook-server", ContainerPort: 9443}},
				VolumeMounts: []corev1.VolumeMount{{Name: "certs", MountPath: "/certs"}},
			}}},
		}},
	})
	for routing, wantNote := range map[rules.WebhookRouting]bool{"": true, rules.RoutingRedirect: false} {
		r := &recordedRules{ShardRules: &rules.ShardRules{Spec: rules.ShardRulesSpec{Preset: []string{"cass-operator"}, Pods: []rules.OperatorPods{{
			Namespace: "operators", Selector: metav1.LabelSelector{MatchLabels: labels}, Webhook: rules.WebhookServer{Routing: routing},
		}}}}}
		var plan Plan
		if err := plan.noteUnroutedWebhooks(r, workloads{operator}, sidecar.UnroutedMeans); err != nil {
			t.Fatal(err)
		}
		notes := strings.Join(plan.Notes, "\n")
		if (notes != "") != wantNote || wantNote && (!strings.Contains(notes, "are not routed") || !strings.Contains(notes, "Redirect")) {
			t.Errorf("with the routing %q, the notes are %q", routing, notes)
		}
	}
}
