package rules_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

func TestImageGlobs(t *testing.T) {
	for _, test := range []struct {
		glob, image string
		want        bool
	}{
		{"*", "registry.example.com:5000/team/operator:1.0", true},
		{"*/operator:1.0", "registry.example.com:5000/team/operator:1.0", true},
		{"*/operator:1.0", "operator:1.0", true},
		{"*/operator:1.0", "team/other-operator:1.0", false},
		{"*/operator:1.0", "team/operator:1.0.1", false},
		{"*/operator:1.0", "team/operator:1x0", false},
		{"operator:1.0", "team/operator:1.0", false},
		{"*/operator:1.0", "host:5000/operator:1.0@sha256:aa", true},
		{"*/operator@sha256:aa", "host:5000/operator:1.0@sha256:aa", true},
		{"*/operator:1.0", "team/operator@sha256:aa", false},
		{"*/operator:1.0@sha256:aa", "team/operator:1.0@sha256:bb", false},
	} {
		if got := (&rules.ImageGlobs{test.glob}).Match(test.image); got != test.want {
			t.Errorf("%s matches %s: %t", test.glob, test.image, got)
		}
		if own := rules.ImageGlob(test.image); !(&rules.ImageGlobs{own}).Match("mirror.example.com/" + test.image) {
			t.Errorf("%s does not match a mirror of %s", own, test.image)
		}
	}
}

func podsSpec() *rules.ShardRulesSpec {
	entry := func(app, container string) rules.OperatorPods {
		return rules.OperatorPods{Namespace: "ops", Selector: metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}, Container: container}
	}
	return &rules.ShardRulesSpec{
		Preset: []string{"eck"}, DefaultShard: "old",
		Shards: []rules.Shard{{Name: "labelled"}, {Name: "old", Images: &rules.ImageGlobs{"*/operator:1"}}, {Name: "next", Images: &rules.ImageGlobs{"*"}}},
		Pods:   []rules.OperatorPods{entry("first", "manager"), entry("second", "manager"), entry("third", "helper")},
	}
}

func TestTheFirstShardThatMatchesGetsAnImage(t *testing.T) {
	for image, want := range map[string]string{"operator:1": "old", "operator:2": "next"} {
		if got, _ := podsSpec().ShardOfImage(image); got != want {
			t.Errorf("%s goes to %q, want %q", image, got, want)
		}
	}
}

func TestPodSettings(t *testing.T) {
	ofCopy := map[string]string{rules.RulesLabel: "eck", rules.ShardLabel: "old"}
	for name, test := range map[string]struct {
		labels          map[string]string
		container, want string
	}{
		"selected":            {labels: map[string]string{"app": "second"}, want: "app=second"},
		"not selected":        {labels: map[string]string{"app": "other"}, container: "manager"},
		"copy":                {labels: ofCopy, container: "old-name", want: "app=first"},
		"copy, by container":  {labels: ofCopy, container: "helper", want: "app=third"},
		"copy of other rules": {labels: map[string]string{rules.RulesLabel: "other", rules.ShardLabel: "old"}, container: "manager"},
	} {
		pod := &corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: test.labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: test.container}}},
		}
		if got, found := podsSpec().PodSettings("eck", "ops", pod); found != (test.want != "") || found && got.Key() != test.want {
			t.Errorf("%s: got %s, want %q", name, got.Key(), test.want)
		} else if test.container == "old-name" && got.Container != "" {
			t.Errorf("%s: the container is %s", name, got.Container)
		}
		if _, found := podsSpec().PodSettings("eck", "elsewhere", pod); found {
			t.Errorf("%s: it is selected in another namespace", name)
		}
	}
}

func TestInvalidPodsAreRefused(t *testing.T) {
	if _, err := podsSpec().Compile(); err != nil {
		t.Fatal(err)
	}
	cpu := func(quantity string) corev1.ResourceList {
		return corev1.ResourceList{"cpu": resource.MustParse(quantity)}
	}
	for want, edit := range map[string]func(*rules.ShardRulesSpec){
		"spec.pods[0]: an empty selector": func(s *rules.ShardRulesSpec) { s.Pods[0].Selector.MatchLabels = nil },
		"spec.pods[1]: selector":          func(s *rules.ShardRulesSpec) { s.Pods[1].Selector.MatchLabels["app"] = "a b" },
		"is not a namespace":              func(s *rules.ShardRulesSpec) { s.Pods[0].Namespace = "" },
		"is not a container name":         func(s *rules.ShardRulesSpec) { s.Pods[0].Container = "Manager" },
		"is not a port":                   func(s *rules.ShardRulesSpec) { s.Pods[0].Sidecar.Port = 70000 },
		"same namespace and selector":     func(s *rules.ShardRulesSpec) { s.Pods[1] = s.Pods[0] },
		"shard old: images":               func(s *rules.ShardRulesSpec) { s.Shards[1].Images = &rules.ImageGlobs{"operator:1 "} },
		"above its limit": func(s *rules.ShardRulesSpec) {
			s.Pods[0].Sidecar.Resources = &corev1.ResourceRequirements{Requests: cpu("2"), Limits: cpu("1")}
		},
	} {
		spec := podsSpec()
		edit(spec)
		if _, err := spec.Compile(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
