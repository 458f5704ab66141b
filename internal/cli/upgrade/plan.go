package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/pause"
)

const (
	pollEvery = 500 * time.Millisecond
	// quietFor keeps short waits out of the progress.
	quietFor = 3 * time.Second
)

// Plan is what a command has found to do.
type Plan struct {
	// Command is the command's name, such as "upgrade begin".
	Command string `json:"command"`
	// Rules names the ShardRules.
	Rules string `json:"rules"`
	Steps []Step `json:"steps"`
	// Notes are what the user should know before the steps are run.
	Notes []string `json:"notes,omitempty"`
	// Outcome says where things stand after the steps, and what to do next.
	Outcome string `json:"outcome"`

	// manifests are the objects that Git should have after the command, and obsolete names those that it should not.
	manifests []*unstructured.Unstructured
	obsolete  []string
	// beforePrinting are the waits that must be over before the manifests are printed, since a sync would not wait.
	beforePrinting []action
	// repeated is the error for a command that has been run to its end before. Its manifests can still be printed.
	repeated error
	// trials are server-side dry runs of the plan's writes.
	trials []action
}

// Step is one line of a plan.
type Step struct {
	Description string `json:"description"`
	// Objects names what the step creates or deletes, if the description does not.
	Objects []string `json:"objects,omitempty"`
	Done    bool     `json:"done"`

	actions []action
}

// An action reads the cluster and does what is still missing, so it is safe to repeat.
// If it returns a waitingError, it is called again shortly.
type action func(context.Context) error

// waitingError says what an action is waiting for.
type waitingError string

func (w waitingError) Error() string { return "waiting for " + string(w) }

func waitingFor(format string, args ...any) error { return waitingError(fmt.Sprintf(format, args...)) }

func (p *Plan) step(description string, actions ...action) *Step {
	p.Steps = append(p.Steps, Step{Description: description, actions: actions})
	return &p.Steps[len(p.Steps)-1]
}

// finally adds actions to the last step.
func (p *Plan) finally(actions ...action) {
	last := &p.Steps[len(p.Steps)-1]
	last.actions = append(last.actions, actions...)
}

func (p *Plan) note(format string, args ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, args...))
}

// Verify refuses a command that has nothing left to do, or whose writes the API server would refuse.
// It is apart from making the plan so that printing manifests needs no permission to write.
func (p *Plan) Verify(ctx context.Context) error {
	if p.repeated != nil {
		return p.repeated
	}
	for _, trial := range p.trials {
		if err := repeat(ctx, trial, func(string) {}); err != nil {
			return fmt.Errorf("the API server would refuse a change, so none was made: %w", err)
		}
	}
	return nil
}

// Describe writes the steps.
func (p *Plan) Describe(out io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "Plan for ShardRules %s:\n", p.Rules)
	for i, step := range p.Steps {
		fmt.Fprintf(&text, "  %d. %s\n", i+1, step.Description)
		for _, object := range step.Objects {
			fmt.Fprintf(&text, "       %s\n", object)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// Run carries out the steps in order, and writes a line for each one and for each longer wait.
func (p *Plan) Run(ctx context.Context, progress io.Writer) error {
	for i := range p.Steps {
		step := &p.Steps[i]
		report := func(text string) { _, _ = fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(p.Steps), text) }
		for _, act := range step.actions {
			if err := repeat(ctx, act, report); err != nil {
				return fmt.Errorf("step %d of %d did not finish: %w. Run `shardgate %s` again to go on from there", i+1, len(p.Steps), err, p.Command)
			}
		}
		step.Done = true
		report("done")
	}
	return nil
}

// repeat calls an action until it neither waits nor conflicts with another writer.
func repeat(ctx context.Context, act action, report func(string)) error {
	var awaited, reported waitingError
	for began := time.Now(); ; {
		err := act(ctx)
		switch {
		case err == nil:
			return nil
		case errors.As(err, &awaited):
			if awaited != reported && time.Since(began) > quietFor {
				reported = awaited
				report(awaited.Error())
			}
		case ctx.Err() == nil && !apierrors.IsConflict(err):
			return err
		}
		if pause.For(ctx, pollEvery) {
			continue
		}
		if awaited == "" {
			return context.Cause(ctx)
		}
		return fmt.Errorf("%w while %w", context.Cause(ctx), awaited)
	}
}
