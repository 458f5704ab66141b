// Package result is what a preview found, in the form that `shardgate preview -o json` prints and
// `shardgate rollout start --preview` reads. Start at Result. It does no I/O apart from Read.
package result

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// Result is the outcome of one preview. It never holds the value of a Secret.
type Result struct {
	// Rules is the name of the ShardRules, or of the preset, that described the operator.
	Rules string `json:"rules,omitempty"`
	// Next is the image or the program that was previewed.
	Next string `json:"next,omitempty"`
	// Running is the image or the program of the running version. It is empty if that was not previewed too.
	Running string `json:"running,omitempty"`
	// Time is when the preview ended.
	Time time.Time `json:"time,omitzero"`
	// Verdict is the worst verdict, which gives the exit code. Summarize sets it.
	Verdict Verdict `json:"verdict"`
	// Findings groups the units by cause, the worst first. Summarize sets it.
	Findings []Finding `json:"findings,omitempty"`
	Units    []Unit    `json:"units"`
	// Shared lists the changes to objects that belong to no unit.
	Shared   []Change     `json:"shared,omitempty"`
	Refusals []Refusal    `json:"refusals,omitempty"`
	CRDs     []CRDFinding `json:"crds,omitempty"`
	// Notes say, in whole sentences, what this preview could not know.
	Notes []string `json:"notes,omitempty"`
}

// Object names an object.
type Object struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns "Kind namespace/name", or "Kind name" for an object of no namespace.
func (o Object) String() string {
	return o.Kind + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// Compare orders objects by namespace, name, kind and group.
func (o Object) Compare(other Object) int {
	return cmp.Or(cmp.Compare(o.Namespace, other.Namespace), cmp.Compare(o.Name, other.Name),
		cmp.Compare(o.Kind, other.Kind), cmp.Compare(o.Group, other.Group))
}

// Unit is the verdict on one unit, which is named by one of its roots.
type Unit struct {
	Object
	// OtherRoots are the further roots that move with the one that names the unit.
	OtherRoots []Object `json:"otherRoots,omitempty"`
	Verdict    Verdict  `json:"verdict"`
	// Reason says why the preview of the unit is incomplete. Units with the same reason form one finding, so it
	// does not name the unit.
	Reason string `json:"reason,omitempty"`
	// Caveats say, in a few words each, what the verdict leaves out or may overstate.
	Caveats []string `json:"caveats,omitempty"`
	// Changes are those of the next version alone, and all its restarts and losses.
	Changes []Change `json:"changes"`
	// Baseline lists the other changes, which the running version would make too. They do not count towards the verdict.
	Baseline []Change `json:"baseline,omitempty"`
}

// Roots returns every root of the unit.
func (u Unit) Roots() []Object { return append([]Object{u.Object}, u.OtherRoots...) }

// Action is what happens to an object.
type Action string

// The actions. Replace is a delete that is followed by a create of the same name.
const (
	Create  Action = "create"
	Update  Action = "update"
	Replace Action = "replace"
	Delete  Action = "delete"
	Evict   Action = "evict"
)

// Change is the net effect of the operator's writes to one object.
type Change struct {
	Object
	Action Action `json:"action"`
	// Verdict is what this change alone would make of its unit.
	Verdict Verdict `json:"verdict"`
	// Reason explains a verdict that is worse than Changes, as in "the Pod template changes". It names no object.
	Reason string  `json:"reason,omitempty"`
	Fields []Field `json:"fields,omitempty"`
}

// Field is a field whose value changes.
type Field struct {
	// Path is like spec.template.spec.containers[name=database].image.
	Path string `json:"path"`
	// Before is absent for a field that is added.
	Before json.RawMessage `json:"before,omitempty"`
	// After is absent for a field that is removed.
	After json.RawMessage `json:"after,omitempty"`
	// Hidden marks the value of a Secret. Before and After are then both absent.
	Hidden bool `json:"hidden,omitempty"`
}

// Refusal counts the requests of one sort that the preview, or the API server's dry run, refused.
type Refusal struct {
	Verb string `json:"verb"`
	// Resource includes the subresource, as in "pods/exec".
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Reason    string `json:"reason"`
	Count     int    `json:"count"`
}

// CRDFinding is a difference between an installed CRD and the next one.
type CRDFinding struct {
	// CRD is the CRD's name.
	CRD     string `json:"crd"`
	Version string `json:"version,omitempty"`
	Path    string `json:"path,omitempty"`
	Message string `json:"message"`
	// Breaking marks a difference that the API server would refuse, that stored objects do not survive, or that
	// takes a served version away.
	Breaking bool `json:"breaking"`
	// Objects are the stored objects that it affects.
	Objects []Object `json:"objects,omitempty"`
}

// Summarize sorts the result, and sets its Verdict and its Findings from the rest. It may be called again after a change.
func (r *Result) Summarize() {
	if r.Units == nil {
		r.Units = []Unit{}
	}
	slices.SortFunc(r.Units, func(a, b Unit) int { return cmp.Or(b.Verdict.Compare(a.Verdict), a.Compare(b.Object)) })
	sortChanges(r.Shared)
	r.Verdict = Unchanged
	for i := range r.Units {
		unit := &r.Units[i]
		if unit.Changes == nil {
			unit.Changes = []Change{}
		}
		sortChanges(unit.Changes)
		sortChanges(unit.Baseline)
		r.Verdict = Worst(r.Verdict, unit.Verdict)
	}
	for _, change := range r.Shared {
		r.Verdict = Worst(r.Verdict, change.Verdict)
	}
	// A preview of no units has shown nothing. Nor has one that ran under CRDs whose successors break what is stored.
	if len(r.Units) == 0 || slices.ContainsFunc(r.CRDs, func(f CRDFinding) bool { return f.Breaking }) {
		r.Verdict = Worst(r.Verdict, Inconclusive)
	}
	r.Findings = group(r.Units)
}

func sortChanges(changes []Change) {
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(b.Verdict.Compare(a.Verdict), a.Compare(b.Object)) })
}

// Count returns how many units have the verdict.
func (r *Result) Count(verdict Verdict) int {
	count := 0
	for _, unit := range r.Units {
		if unit.Verdict == verdict {
			count++
		}
	}
	return count
}
