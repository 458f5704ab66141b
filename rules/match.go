package rules

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/Masterminds/semver/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Facts is what a rule can know about a unit. Labels, Content and Version are those of its lead.
//
// +kubebuilder:object:generate=false
type Facts struct {
	Lead   RootReference
	Labels map[string]string
	// NamespaceLabels is nil if the lead's namespace is not known to exist.
	NamespaceLabels map[string]string
	Content         *Content
	// Version is nil if the lead has no version.
	Version *semver.Version
	// OtherVersions are the versions of the unit's other roots. A shard must accept them too.
	OtherVersions []*semver.Version
	// OtherRoots describes each of the unit's other roots as if it were a lead.
	OtherRoots []Facts
}

// Matcher is a compiled Match.
//
// +kubebuilder:object:generate=false
type Matcher struct {
	match             Match
	namespaces, names globs
	namespaceLabels   labels.Selector
	objectLabels      labels.Selector
	version           *semver.Constraints
	expression        *expression
}

// Compile validates the match. An error starts with the name of the field at fault.
func (m *Match) Compile() (*Matcher, error) {
	matcher := &Matcher{match: *m}
	for i, list := range [][]string{m.Namespaces, m.Names, m.Kinds} {
		if list != nil && len(list) == 0 {
			return nil, fmt.Errorf("%s: an empty list could mean all or none: remove the field, or the rule", []string{"namespaces", "names", "kinds"}[i])
		}
	}
	var err error
	if matcher.namespaces, err = compileGlobs(m.Namespaces); err != nil {
		return nil, fmt.Errorf("namespaces: %w", err)
	}
	if matcher.names, err = compileGlobs(m.Names); err != nil {
		return nil, fmt.Errorf("names: %w", err)
	}
	if matcher.namespaceLabels, err = metav1.LabelSelectorAsSelector(m.NamespaceSelector); err != nil {
		return nil, fmt.Errorf("namespaceSelector: %w", err)
	}
	if matcher.objectLabels, err = metav1.LabelSelectorAsSelector(m.ObjectSelector); err != nil {
		return nil, fmt.Errorf("objectSelector: %w", err)
	}
	if matcher.version, err = parseRange(m.Version); err != nil {
		return nil, fmt.Errorf("version: %w", err)
	}
	if m.Percent != nil && (*m.Percent < 0 || *m.Percent > 100) {
		return nil, fmt.Errorf("percent: %d is out of range: write 0 to 100", *m.Percent)
	}
	if m.Expression != "" {
		if matcher.expression, err = compileExpression(m.Expression); err != nil {
			return nil, fmt.Errorf("expression %w", err)
		}
	}
	return matcher, nil
}

// Matches says whether every field of the match holds for the unit's lead. The fields that can return an error are
// checked last, so that they do so only for units that the other fields select.
func (m *Matcher) Matches(facts Facts) (bool, error) {
	match, lead := &m.match, facts.Lead
	switch {
	case len(match.Namespaces) > 0 && !m.namespaces.match(lead.Namespace),
		len(match.Names) > 0 && !m.names.match(lead.Name),
		len(match.Kinds) > 0 && !slices.Contains(match.Kinds, lead.Kind),
		match.ObjectSelector != nil && !m.objectLabels.Matches(labels.Set(facts.Labels)),
		m.version != nil && (facts.Version == nil || !m.version.Check(facts.Version)),
		match.Percent != nil && lead.Share()*100 >= float64(*match.Percent),
		match.NamespaceSelector != nil && lead.Namespace == "":
		return false, nil
	}
	if match.NamespaceSelector != nil {
		if facts.NamespaceLabels == nil {
			return false, fmt.Errorf("namespace %s is not known to exist", lead.Namespace)
		}
		if !m.namespaceLabels.Matches(labels.Set(facts.NamespaceLabels)) {
			return false, nil
		}
	}
	if m.expression == nil {
		return true, nil
	}
	holds, err := facts.Content.satisfies(m.expression)
	if errors.Is(err, errNotEvaluated) {
		return false, fmt.Errorf("%s: %w", lead, err)
	} else if err != nil {
		return false, fmt.Errorf("the expression fails on %s (%w): guard optional fields with has()", lead, err)
	}
	return holds, nil
}

// Expression returns the source of the match's expression, which may be empty.
func (m *Matcher) Expression() string { return m.match.Expression }

// CanJudge says whether the Content of each of the unit's roots can answer the match's expression, if it has one.
func (m *Matcher) CanJudge(facts Facts) bool {
	if m.expression == nil {
		return true
	}
	_, found := facts.Content.outcomeOf(m.expression)
	return (found || facts.Content.JSON != nil) && !slices.ContainsFunc(facts.OtherRoots, func(other Facts) bool { return !m.CanJudge(other) })
}

// MatchesOtherRoot returns the first root of a unit, apart from its lead, that the match holds for. If there is none,
// and the match could not be evaluated for one of those roots, it returns that error.
func (m *Matcher) MatchesOtherRoot(facts Facts) (root *RootReference, doubt error) {
	for i := range facts.OtherRoots {
		other := &facts.OtherRoots[i]
		if matches, err := m.Matches(*other); matches {
			return &other.Lead, nil
		} else if doubt == nil {
			doubt = err
		}
	}
	return nil, doubt
}

// Share hashes the root to a fixed number between 0 and 1. A percent of p selects the leads whose share is below p/100.
func (r RootReference) Share() float64 { return uniform(r.key()) }

// uniform hashes text to a number strictly between 0 and 1. It must never change, because that would move users' units.
func uniform(text string) float64 {
	digest := sha256.Sum256([]byte(text))
	return (float64(binary.BigEndian.Uint64(digest[:])>>24) + 0.5) / (1 << 40)
}
