package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
)

const pollEvery = 250 * time.Millisecond

// unfinishedError says what a step was still waiting for when its time ran out.
type unfinishedError struct{ waitingFor error }

func (e unfinishedError) Error() string { return e.waitingFor.Error() }

// runSteps fills in the report. It stops after the first step that does harm or cannot be completed, because what
// follows from a damaged fleet would only hide the cause.
func (e *exercise) runSteps(ctx context.Context) error {
	restart := func(v *version) func(context.Context) error {
		return func(context.Context) error {
			v.shutDown()
			return e.start(v)
		}
	}
	type action struct {
		name Step
		act  func(context.Context) error
	}
	steps := []action{
		{stepCreate, e.create},
		{stepStartNew, restart(e.new)},
		{stepMoveOne, e.pinFirstRoot},
		{stepMove, func(ctx context.Context) error { return e.route(ctx, newShard) }},
		{stepMoveBack, func(ctx context.Context) error { return e.route(ctx, oldShard) }},
		{stepRestartOld, restart(e.old)},
		{stepRestartNew, restart(e.new)},
		{stepDelete, e.deleteRoots},
	}
	steps = slices.DeleteFunc(steps, func(step action) bool { return step.name == stepMoveOne && len(e.roots) == 1 })
	var before objects
	for _, step := range steps {
		_, _ = fmt.Fprintf(e.Progress, "step %d of %d: %s\n", len(e.report.Steps)+1, len(steps), step.name)
		began := time.Now()
		err := step.act(ctx)
		if err == nil {
			err = e.awaitRest(ctx, step.name, before)
		}
		unfinished, timedOut := errors.AsType[unfinishedError](err)
		if err != nil && !timedOut {
			return err
		}
		if err := e.checkOneController(ctx); err != nil {
			return err
		}
		after, err := e.observer.read(ctx)
		if err != nil {
			return err
		}
		if step.name == stepMoveOne { // Only then do both shards have units.
			if e.report.Splits, err = e.readSplits(ctx); err != nil {
				return err
			}
		}
		result := StepResult{Name: step.name, Seconds: int(time.Since(began).Seconds())}
		for _, count := range e.observer.changesSince(began) {
			result.Changes += count
		}
		e.report.Steps = append(e.report.Steps, result)
		if timedOut {
			e.report.Reason = fmt.Sprintf("step %q did not come to rest within %v: %v", step.name, e.Timeout, unfinished)
		}
		e.judgeStep(step.name, before, after, timedOut)
		if e.report.Reason != "" || len(e.judge.harmed)+len(e.report.Splits) > 0 {
			break
		}
		before = after
	}
	return nil
}

func (e *exercise) judgeStep(step Step, before, after objects, timedOut bool) {
	switch {
	case step == stepCreate:
		// Nothing has moved yet, so whatever goes wrong here says nothing about the rules.
		e.judge.built, e.report.Objects = after, len(after)
		return
	case step != stepDelete:
		e.judge.compare(step, before, after)
	case !timedOut:
		e.judge.leftovers(after, e.observer.everSeen())
	}
	if timedOut {
		e.judge.unfinished(step, after, e.observer.changesSince(time.Now().Add(-e.Timeout/2)))
	}
}

// create starts the old version among its inputs, and gives it the roots once it has set itself up.
func (e *exercise) create(ctx context.Context) error {
	if err := e.createAll(ctx, e.inputs); err != nil {
		return err
	}
	if err := e.start(e.old); err != nil {
		return err
	}
	err := e.awaitRest(ctx, stepCreate, nil)
	if err != nil {
		return err
	}
	if e.judge.installed, err = e.observer.read(ctx); err != nil {
		return err
	}
	return e.createAll(ctx, e.roots)
}

func (e *exercise) createAll(ctx context.Context, samples []*unstructured.Unstructured) error {
	for _, sample := range samples {
		if err := e.cluster.Create(ctx, sample, client.FieldValidation(metav1.FieldValidationStrict)); err != nil {
			return fmt.Errorf("creating the sample %s: %w", nameOf(sample), err)
		}
	}
	return nil
}

func (e *exercise) deleteRoots(ctx context.Context) error {
	for _, root := range slices.Backward(e.roots) {
		if err := e.cluster.Delete(ctx, root, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting the sample %s: %w", nameOf(root), err)
		}
	}
	return nil
}

// awaitRest waits until, for a whole quiet period, the shards have worked, the roots have been as the step should leave
// them, and nothing has changed. Once something has been lost, it waits only one such period, to see what follows.
func (e *exercise) awaitRest(ctx context.Context, step Step, before objects) error {
	began := time.Now()
	calmSince := began
	var lostAt, toldAt time.Time
	waitingFor := errors.New("nothing has been quiet for long enough")
	for pause.For(ctx, pollEvery) {
		now, current := time.Now(), e.observer.snapshot()
		changed := e.observer.changesSince(calmSince)
		maps.DeleteFunc(changed, func(name objectName, _ int) bool { return e.judge.ignores(name) })
		err := e.checkShards(ctx)
		if err == nil {
			err = e.checkObjects(step, current)
		}
		if err == nil && len(changed) > 0 {
			err = fmt.Errorf("objects still change: %s (if they always do, pass --ignore)", someKeys(changed))
		}
		if err != nil {
			calmSince, waitingFor = now, err
		}
		if lostAt.IsZero() && step != stepDelete && e.judge.hasLoss(step, before, current) {
			lostAt = now
		}
		switch {
		case now.Sub(calmSince) >= e.Quiet, !lostAt.IsZero() && now.Sub(lostAt) >= e.Quiet && e.confirmLoss(ctx, step, before):
			return nil
		case now.Sub(began) >= e.Timeout:
			return unfinishedError{waitingFor}
		case err != nil && min(now.Sub(began), now.Sub(toldAt)) >= 30*time.Second:
			toldAt = now
			_, _ = fmt.Fprintf(e.Progress, "  waiting: %v\n", err)
		}
	}
	return context.Cause(ctx)
}

// confirmLoss keeps a watch that lags from cutting a step short.
func (e *exercise) confirmLoss(ctx context.Context, step Step, before objects) bool {
	current, err := e.observer.read(ctx)
	return err == nil && e.judge.hasLoss(step, before, current)
}

// checkObjects returns an error unless the objects are as a step should leave them.
func (e *exercise) checkObjects(step Step, current objects) error {
	for _, o := range sorted(current) {
		switch {
		case e.judge.ignores(o.objectName):
		case step == stepDelete && o.deleting:
			return fmt.Errorf("%s is still being deleted", o.objectName)
		case step != stepDelete && o.isRoot && !o.healthy && (!e.SkipHealth || e.judge.built[o.objectName].healthy):
			return fmt.Errorf("%s is not healthy (if it cannot be in this cluster, pass --skip-health)", o.objectName)
		}
	}
	// An operator that does nothing harms nothing, and must not pass for that.
	if step == stepCreate && e.judge.installed != nil && len(current) <= len(e.judge.installed)+len(e.roots) &&
		!slices.ContainsFunc(e.roots, func(root *unstructured.Unstructured) bool {
			now, exists := current[nameOf(root)]
			return exists && now.version != root.GetResourceVersion()
		}) {
		return errors.New("the old version has neither changed a root nor created anything")
	}
	return nil
}

func someKeys(counts map[objectName]int) string {
	var names []string
	for name := range counts {
		names = append(names, name.String())
	}
	return someOf(names)
}
