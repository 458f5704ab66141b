package view

import (
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"shardgate.dev/shardgate/proxy/internal/visibility"
)

func TestACutAfterAnEventThatRepeatsAVersionCostsNoRelist(t *testing.T) {
	s, visible := newState(), visibility.Sight{Visible: true}
	s.observe(watch.Added, object{name: "stored", version: 7}, visible)
	s.observe(watch.Added, object{name: "copy", version: 7}, visible)
	if _, _, match := s.history.locate(7, cut); match != exact {
		t.Fatalf("the resume fits as %v", match)
	}
	if s.rewind(7, cut); s.find("", "copy").client != unsure {
		t.Error("the client is taken to have an event that may have been lost")
	}
	if out := s.observe(watch.Added, object{name: "copy", version: 7}, visible); out != watch.Added {
		t.Errorf("the next connection gives %q for the copy", out)
	}
}
