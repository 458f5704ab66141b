// Package crdcheck compares the CRDs of an operator's next version with those that are installed, and with the objects
// that are stored. It applies nothing. Start at Check.
package crdcheck

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/preview/result"
)

type crd = apiextensionsv1.CustomResourceDefinition

// Outcome is what Check found.
type Outcome struct {
	Findings []result.CRDFinding
	Notes    []string
}

// Check compares each of the next CRDs with the installed one, and with its objects in the namespaces, or in all if
// none is named. The client's scheme must know CRDs.
func Check(ctx context.Context, c client.Client, next []*apiextensionsv1.CustomResourceDefinition, namespaces []string) (Outcome, error) {
	var (
		outcome        Outcome
		added, changed []string
	)
	for _, wanted := range next {
		wanted = wanted.DeepCopy()
		apiextensionsv1.SetObjectDefaults_CustomResourceDefinition(wanted)
		var installed crd
		if err := c.Get(ctx, client.ObjectKey{Name: wanted.Name}, &installed); apierrors.IsNotFound(err) {
			added = append(added, wanted.Name)
			continue
		} else if err != nil {
			return Outcome{}, fmt.Errorf("reading the installed CRD %s: %w", wanted.Name, err)
		}
		if equality.Semantic.DeepEqual(installed.Spec, wanted.Spec) {
			continue
		}
		changed = append(changed, wanted.Name)
		check := &comparison{client: c, namespaces: namespaces, installed: &installed, next: wanted, Outcome: &outcome}
		if err := check.run(ctx); err != nil {
			return Outcome{}, fmt.Errorf("checking CRD %s: %w", wanted.Name, err)
		}
	}
	if len(changed) > 0 {
		outcome.note("The next CRDs were not applied, and %d of %d differ from the installed ones. So the next version got no new defaults, "+
			"the new fields that it wrote were dropped, and no new conversion ran. To see their effect, apply the CRDs and preview again.", len(changed), len(next))
	}
	if len(changed) > 0 && len(namespaces) > 0 {
		outcome.note("The next CRDs apply to every namespace, and were checked against the objects of %s alone.", strings.Join(namespaces, ", "))
	}
	if len(added) > 0 {
		outcome.note("These CRDs are not installed, so the next version could not use them and may not have started: %s. Apply them and preview again.", strings.Join(added, ", "))
	}
	slices.SortStableFunc(outcome.Findings, func(a, b result.CRDFinding) int { return rank(a) - rank(b) })
	return outcome, nil
}

func rank(finding result.CRDFinding) int {
	if finding.Breaking {
		return 0
	}
	return 1
}

func (o *Outcome) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(o.Notes, text) {
		o.Notes = append(o.Notes, text)
	}
}

// AddTo adds the outcome to a preview's result. A unit with a root that the next CRDs break becomes inconclusive,
// because the preview has shown the operator that root as it is today.
func (o *Outcome) AddTo(r *result.Result) {
	r.CRDs, r.Notes = o.Findings, append(r.Notes, o.Notes...)
	broken := map[result.Object]bool{}
	for _, finding := range o.Findings {
		for _, object := range finding.Objects {
			broken[object] = broken[object] || finding.Breaking
		}
	}
	for i, unit := range r.Units {
		if unit.Reason == "" && slices.ContainsFunc(unit.Roots(), func(root result.Object) bool { return broken[root] }) {
			r.Units[i].Verdict = result.Worst(unit.Verdict, result.Inconclusive)
			r.Units[i].Reason = "under the next CRDs a root would lose a field or would not validate"
		}
	}
	r.Summarize()
}

// comparison is the check of one CRD.
type comparison struct {
	*Outcome
	client          client.Client
	namespaces      []string
	installed, next *crd
}

func (c *comparison) run(ctx context.Context) error {
	if refused := c.compareVersions(); !refused {
		if err := c.tryUpdate(ctx); err != nil {
			return err
		}
	}
	for _, installed := range c.installed.Spec.Versions {
		next := versionOf(c.next, installed.Name)
		if !installed.Served || next == nil || !next.Served {
			continue
		}
		before, err := compile(&installed)
		if err != nil {
			return fmt.Errorf("the installed version %s: %w", installed.Name, err)
		}
		after, err := compile(next)
		if err != nil {
			c.add(result.CRDFinding{Version: next.Name, Message: "the schema is not valid: " + err.Error(), Breaking: true})
			continue
		}
		compareSchemas("", before.structural, after.structural, func(path, message string) {
			c.add(result.CRDFinding{Version: next.Name, Path: path, Message: message})
		})
		// Objects are read and written through the schema of the version that stores them.
		if installed.Storage || next.Storage {
			if err := c.checkObjects(ctx, next.Name, before, after); err != nil {
				return err
			}
		}
	}
	if next := storageOf(c.next); next != nil && !serves(c.installed, next.Name) {
		c.note("The objects of %s were not checked against version %s, which is not served yet.", c.next.Name, next.Name)
	}
	return nil
}

func (c *comparison) add(finding result.CRDFinding) {
	finding.CRD = c.next.Name
	c.Findings = append(c.Findings, finding)
}

// tryUpdate has the API server judge the next CRD, in a dry run.
func (c *comparison) tryUpdate(ctx context.Context) error {
	updated := c.installed.DeepCopy()
	updated.Spec = c.next.Spec
	switch err := c.client.Update(ctx, updated, client.DryRunAll); {
	case apierrors.IsInvalid(err):
		c.add(result.CRDFinding{Message: "the API server refuses it: " + err.Error(), Breaking: true})
	case apierrors.IsForbidden(err):
		c.note("You may not update CRDs, so the API server was not asked whether it accepts the next ones.")
	default:
		return err
	}
	return nil
}
