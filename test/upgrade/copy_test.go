package upgrade

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

// testFrozenCopy begins the upgrade of a StatefulSet that has been upgraded too early, then takes away all that the original had.
func testFrozenCopy(t *testing.T, cluster *harness.Cluster) {
	const password = "correct-horse"
	o := newOperator(t, cluster, true)
	owner := &corev1.ConfigMap{ObjectMeta: o.metadata("feature-flags")}
	o.Create(t, owner,
		&corev1.ConfigMap{ObjectMeta: o.metadata("images"), BinaryData: map[string][]byte{"list": {0xff}}},
		&corev1.Secret{ObjectMeta: o.metadata("licence"), StringData: map[string]string{"key": password}},
		&networkingv1.NetworkPolicy{ObjectMeta: o.metadata("by-label"), Spec: networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: o.template.Labels}}},
		&corev1.Service{ObjectMeta: o.metadata("by-name"), Spec: corev1.ServiceSpec{ClusterIP: "None", Selector: map[string]string{appsv1.StatefulSetPodNameLabel: "operator-0"}}})
	o.useStatefulSet().OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}}
	named := func(name string) corev1.LocalObjectReference { return corev1.LocalObjectReference{Name: name} }
	o.template.Spec.Containers[0].Args = []string{"--flags-from=feature-flags"}
	o.template.Spec.Volumes = []corev1.Volume{
		{Name: "certificate", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "certificate"}}},
		{Name: "overrides", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: named("overrides"), Optional: new(true)}}},
		{Name: "projected", VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: named("images")}},
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: named("kube-root-ca.crt")}},
			{Secret: &corev1.SecretProjection{LocalObjectReference: named("licence")}},
		}}}},
	}
	o.start()
	o.run(o.adoptArgs()...)

	begin := []string{"upgrade", "begin", o.name, "--freeze-secret=licence", "--use-current-config"}
	_, printed := o.printed(begin...)
	if all := printed.Stdout + printed.Stderr; strings.Contains(all, password) || strings.Contains(all, base64.StdEncoding.EncodeToString([]byte(password))) {
		t.Errorf("--print shows a Secret:\n%s", all)
	}
	for text, want := range map[string]bool{"shares Secret certificate ": true, "ConfigMap feature-flags": true, "Service by-name": true, "by-label": false} {
		if strings.Contains(printed.Stderr, text) != want {
			t.Errorf("a note about %q is wanted: %t. The notes are:\n%s", text, want, printed.Stderr)
		}
	}
	o.setVersion("2.0.0")
	o.run(begin...)
	o.setSettings("new")
	for _, object := range []client.Object{&corev1.ServiceAccount{ObjectMeta: o.metadata("operator")}, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: o.name}}} {
		harness.Check(t, o.Client.Delete(t.Context(), object))
	}
	o.waitVersion("1.0.0")

	var (
		frozen           appsv1.StatefulSet
		account          corev1.ServiceAccount
		settings, images corev1.ConfigMap
		licence          corev1.Secret
	)
	for object, name := range map[client.Object]string{&frozen: "operator", &account: "operator", &settings: "settings", &images: "images", &licence: "licence"} {
		harness.Check(t, o.Client.Get(t.Context(), client.ObjectKey{Namespace: o.name, Name: name + "-v1-0-0"}, object))
		keys := slices.AppendSeq(slices.Collect(maps.Keys(object.GetLabels())), maps.Keys(object.GetAnnotations()))
		if len(object.GetOwnerReferences()) > 0 || slices.ContainsFunc(keys, func(key string) bool { return !strings.HasPrefix(key, "shardgate.dev/") }) {
			t.Errorf("%T %s could be claimed by %v or %v", object, object.GetName(), keys, object.GetOwnerReferences())
		}
	}
	if settings.Data["IMAGE"] != "old" || string(images.BinaryData["list"]) != "\xff" || string(licence.Data["key"]) != password {
		t.Errorf("the copies have %v, %v and a Secret of %d bytes", settings.Data, images.BinaryData, len(licence.Data["key"]))
	}
	pod := frozen.Spec.Template
	sources := pod.Spec.Volumes[2].Projected.Sources
	got := []string{
		pod.Labels["app"], pod.Labels[rules.ShardLabel], pod.Spec.Containers[0].Image, pod.Spec.ServiceAccountName, pod.Spec.Containers[0].EnvFrom[0].ConfigMapRef.Name,
		pod.Spec.Volumes[0].Secret.SecretName, pod.Spec.Volumes[1].ConfigMap.Name, sources[0].ConfigMap.Name, sources[1].ConfigMap.Name, sources[2].Secret.Name,
	}
	want := []string{
		"operator", "v1-0-0", "example.com/operator:1.0.0", "operator-v1-0-0", "settings-v1-0-0",
		"certificate", "overrides-v1-0-0", "images-v1-0-0", "kube-root-ca.crt", "licence-v1-0-0",
	}
	if !slices.Equal(got, want) {
		t.Errorf("the copy's Pods have %q, want %q", got, want)
	}
	for _, c := range []struct {
		need authorizationv1.ResourceAttributes
		want bool
	}{
		{authorizationv1.ResourceAttributes{Verb: "patch", Group: o.kind.Group, Resource: "databases"}, true},
		{authorizationv1.ResourceAttributes{Verb: "watch", Group: rules.GroupVersion.Group, Resource: "shardassignments"}, true},
		{authorizationv1.ResourceAttributes{Verb: "delete", Group: o.kind.Group, Resource: "databases"}, false},
	} {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: "system:serviceaccount:" + o.name + ":" + account.Name, ResourceAttributes: &c.need}}
		if o.Create(t, review); review.Status.Allowed != c.want {
			t.Errorf("the copy may %s %s: %t", c.need.Verb, c.need.Resource, review.Status.Allowed)
		}
	}
}
