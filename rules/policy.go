package rules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Policy is a valid spec, compiled. It is immutable, and so safe for concurrent use.
//
// +kubebuilder:object:generate=false
type Policy struct {
	Spec *ShardRulesSpec
	// Operator is the spec's own description of the operator, merged with its presets.
	Operator Operator
	// Assumed is the version of a root that predates the version annotation. It is nil if the spec has no `unmarked`.
	Assumed *semver.Version

	accepts  map[string]*semver.Constraints // Every shard has an entry, which is nil if it accepts any version.
	matchers []*Matcher                     // The matchers are in the order of Spec.Rules.
	kinds    map[GroupKind]*rootKind
	pins     map[RootReference][]Pin
}

// Compile validates and compiles a spec. The error is one sentence that names the first mistake and its remedy.
func (s *ShardRulesSpec) Compile() (*Policy, error) {
	operator, err := s.EffectiveOperator()
	if err != nil {
		return nil, err
	}
	policy := &Policy{Spec: s.DeepCopy(), Operator: operator}
	for _, compile := range []func() error{
		policy.compileShards, s.validateLimits, s.validatePods, policy.compileOperator, policy.compileVersioning, policy.compileRules, policy.compilePins,
	} {
		if err := compile(); err != nil {
			return nil, err
		}
	}
	return policy, nil
}

// Matchers returns the compiled match of each rule, in the order of Spec.Rules.
func (p *Policy) Matchers() []*Matcher { return slices.Clone(p.matchers) }

// HasShard says whether the spec lists a shard.
func (p *Policy) HasShard(name string) bool {
	_, listed := p.accepts[name]
	return listed
}

func (p *Policy) checkShard(name string) error {
	if p.HasShard(name) {
		return nil
	}
	return fmt.Errorf("unknown shard %q: add it to spec.shards, or name one of %s", name, strings.Join(slices.Sorted(maps.Keys(p.accepts)), ", "))
}

func (p *Policy) compileShards() (err error) {
	if len(p.Spec.Shards) == 0 {
		return errors.New("spec.shards is empty: name at least one shard")
	}
	p.accepts = map[string]*semver.Constraints{}
	keepers := 0
	for _, shard := range p.Spec.Shards {
		if shard.KeepLeases {
			keepers++
		}
		switch {
		case len(validation.IsDNS1123Label(shard.Name)) > 0:
			return fmt.Errorf("spec.shards: %q is not a shard name: use up to 63 lower-case letters, digits and dashes", shard.Name)
		case p.HasShard(shard.Name):
			return fmt.Errorf("spec.shards: %s is listed twice: remove one", shard.Name)
		case keepers > 1:
			return errors.New("spec.shards: at most one shard may have keepLeases")
		case shard.Accepts != "" && p.Spec.Versioning == nil:
			return fmt.Errorf("shard %s: accepts needs spec.versioning, which says where versions are recorded", shard.Name)
		}
		if p.accepts[shard.Name], err = parseRange(shard.Accepts); err != nil {
			return fmt.Errorf("shard %s: accepts: %w", shard.Name, err)
		}
	}
	if err := p.checkShard(p.Spec.DefaultShard); err != nil {
		return fmt.Errorf("spec.defaultShard: %w", err)
	}
	return nil
}

func (p *Policy) compileVersioning() (err error) {
	versioning := p.Spec.Versioning
	if versioning == nil {
		return nil
	}
	if len(validation.IsQualifiedName(strings.ToLower(versioning.Annotation))) > 0 {
		return fmt.Errorf("spec.versioning.annotation: %q is not an annotation key: write one such as example.com/version", versioning.Annotation)
	}
	if versioning.Unmarked == nil {
		return nil
	}
	if len(versioning.Unmarked.WithChildren) == 0 {
		return errors.New("spec.versioning.unmarked.withChildren is empty: list resources, such as pods")
	}
	if p.Assumed, err = parseVersion(versioning.Unmarked.Assume); err != nil {
		return fmt.Errorf("spec.versioning.unmarked.assume: %w", err)
	}
	return nil
}

func (p *Policy) compileRules() error {
	named := map[string]bool{}
	for i, rule := range p.Spec.Rules {
		if rule.Name == "" || named[rule.Name] {
			return fmt.Errorf("spec.rules[%d]: give each rule a name of its own", i)
		}
		named[rule.Name] = true
		if err := cmp.Or(p.checkTarget(rule), rule.validateFailover()); err != nil {
			return fmt.Errorf("rule %s: %w", rule.Name, err)
		}
		matcher, err := p.CompileMatch(&rule.Match)
		if err != nil {
			return fmt.Errorf("rule %s: match.%w", rule.Name, err)
		}
		p.matchers = append(p.matchers, matcher)
	}
	return nil
}

// CompileMatch is like Match.Compile, but also refuses a match that could never hold under this policy.
func (p *Policy) CompileMatch(match *Match) (*Matcher, error) {
	if match.Version != "" && p.Spec.Versioning == nil {
		return nil, errors.New("version needs spec.versioning, which says where versions are recorded")
	}
	var known []string
	for _, root := range p.Operator.Roots {
		known = append(known, root.Kind)
	}
	for _, kind := range match.Kinds {
		if !slices.Contains(known, kind) {
			return nil, fmt.Errorf("kinds: %q is not a root kind: choose from %s", kind, strings.Join(known, ", "))
		}
	}
	return match.Compile()
}

func (p *Policy) checkTarget(rule Rule) error {
	switch {
	case rule.Hold && rule.Shard == "" && rule.Spread == nil:
		return nil
	case !rule.Hold && rule.Shard != "" && rule.Spread == nil:
		return p.checkShard(rule.Shard)
	case rule.Hold || rule.Shard != "" || rule.Spread == nil:
		return errors.New("a rule needs exactly one of shard, spread and hold")
	}
	for _, shard := range slices.Sorted(maps.Keys(rule.Spread)) {
		if err := p.checkShard(shard); err != nil {
			return err
		}
	}
	if weights := slices.Collect(maps.Values(rule.Spread)); len(weights) == 0 || slices.Min(weights) < 0 || slices.Max(weights) == 0 {
		return errors.New("spread: weights may not be negative, and one must be above 0")
	}
	return nil
}
