package upgrade

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"
)

func TestShardNames(t *testing.T) {
	for image, want := range map[string]string{
		"docker.elastic.co/eck/eck-operator:3.4.1":     "v3-4-1",
		"example.com:5000/operator:v1.2_RC1@sha256:00": "v1-2-rc1",
		"*/operator:2.*":                     "v2",
		"operator:1.0.0-20260101000.abcdef0": "v1-0-0-20260101000-a",
		"example.com:5000/operator":          "",
		"operator@sha256:12":                 "",
		"operator:latest":                    "",
	} {
		if got := shardNameOf(image); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
	for current, want := range map[string]string{"v3-4-1": "next", "next": "next-2", "next-9": "next-10", "next-gen": "next"} {
		if got := nextShardName(current); got != want {
			t.Errorf("after %s: got %q, want %q", current, got, want)
		}
	}
}

func TestLongNamesHaveDistinctCopies(t *testing.T) {
	long := strings.Repeat("a", 42) + "." + strings.Repeat("b", 60)
	first, second := copyName(long+"1", "next"), copyName(long+"2", "next")
	if first == second || len(first) > maxCopyName || len(validation.IsDNS1123Subdomain(first)) > 0 {
		t.Errorf("the copies are called %q and %q", first, second)
	}
}
