package rules

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// ConfigMapSelector selects ConfigMaps in the operator's namespace. Set one of its fields.
type ConfigMapSelector struct {
	// Name selects the ConfigMap with this name.
	Name string `json:"name,omitempty"`
	// MatchLabels selects every ConfigMap that has all these labels.
	MatchLabels map[string]string `json:"matchLabels,omitempty"`
}

func (s ConfigMapSelector) check() error {
	if (s.Name == "") == (len(s.MatchLabels) == 0) {
		return errors.New("give each entry either a name or matchLabels")
	}
	if s.Name != "" && len(validation.IsDNS1123Subdomain(s.Name)) > 0 {
		return fmt.Errorf("%q is not the name of a ConfigMap: write the name alone, with no namespace", s.Name)
	}
	_, err := labels.ValidatedSelectorFromSet(s.MatchLabels)
	return err
}
