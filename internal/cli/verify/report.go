package verify

// Verdict is the outcome of a verification.
type Verdict string

// The values of Verdict.
const (
	// Passed means that every step came to rest, and that nothing was harmed.
	Passed Verdict = "passed"
	// Failed means that an object was harmed, or split between the shards.
	Failed Verdict = "failed"
	// Inconclusive means that a step could not be completed, and that no harm was seen until then.
	Inconclusive Verdict = "inconclusive"
)

// Report is what a verification found. It holds no value of any object.
type Report struct {
	Verdict Verdict `json:"verdict"`
	// Reason says why a step could not be completed.
	Reason    string `json:"reason,omitempty"`
	Namespace string `json:"namespace"`
	// Objects counts what was there once the old version had built the samples.
	Objects int `json:"objects"`
	// Steps are those that were begun.
	Steps  []StepResult `json:"steps"`
	Harmed []Finding    `json:"harmed"`
	// Splits describe the objects that were left between two shards, so that neither could write them.
	Splits []string `json:"splits,omitempty"`
	// Tolerated are findings that are no harm, or that Options.Ignore covers.
	Tolerated []Finding `json:"tolerated,omitempty"`
	// Notes say what limits the verdict, such as requests that were refused.
	Notes []string `json:"notes,omitempty"`
}

// Step names a part of the exercise.
type Step string

// The steps, in their order.
const (
	stepCreate     Step = "create"
	stepStartNew   Step = "start new"
	stepMoveOne    Step = "move one"
	stepMove       Step = "move"
	stepMoveBack   Step = "move back"
	stepRestartOld Step = "restart old"
	stepRestartNew Step = "restart new"
	stepDelete     Step = "delete"
)

func (s Step) movesToNew() bool { return s == stepMoveOne || s == stepMove }

// StepResult says how a step went.
type StepResult struct {
	Name    Step `json:"name"`
	Seconds int  `json:"seconds"`
	// Changes counts the changes to the objects of the namespace, whoever made them.
	Changes int `json:"changes"`
}

// Finding is something that happened to one object.
type Finding struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Harm   Harm   `json:"harm"`
	Step   Step   `json:"step"`
	Detail string `json:"detail,omitempty"`
}

// Harm is what happened to an object.
type Harm string

// The values of Harm.
const (
	deleted       Harm = "deleted"
	recreated     Harm = "recreated"
	dataReplaced  Harm = "data replaced"
	restless      Harm = "never at rest"
	unhealthy     Harm = "unhealthy"
	leftBehind    Harm = "left behind"
	stuckDeleting Harm = "stuck deleting"
)
