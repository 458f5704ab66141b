// Package verify tries a description of an operator on two real versions of it. In a scratch namespace it takes sample
// objects through create, move, move back, a restart of each version and delete, and reports what was harmed.
//
// Start at Run. The steps are in steps.go, and judge.go says what counts as harm.
package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/rules"
)

// Options says what to verify, and where.
type Options struct {
	Config *rest.Config
	// Namespace is the scratch namespace. It must be empty, or not exist.
	Namespace string
	// Operator is the description that is being verified.
	Operator rules.Operator
	Samples  []*unstructured.Unstructured
	// Old and New are the shell commands of the two versions, one for each of the operator's workloads.
	Old, New []string
	// Quiet is how long nothing may change before a step is at rest, and Timeout how long a step may take.
	Quiet, Timeout time.Duration
	// SkipHealth is for a cluster in which the roots cannot become healthy.
	SkipHealth bool
	// Ignore holds globs, such as secret/*-config, for objects that are not judged.
	Ignore []string
	// Logs is the folder for the output of the commands, the proxies and the controller.
	Logs     string
	Progress io.Writer
}

// cleanUpWithin bounds the clean-up, which goes on after an interrupt.
const cleanUpWithin = 3 * time.Minute

// exercise is one run.
type exercise struct {
	Options
	cluster  client.Client
	policy   *rules.Policy
	rules    *rules.ShardRules
	scratch  *scratch
	observer *observer
	judge    judge
	// roots and inputs are the samples.
	roots, inputs []*unstructured.Unstructured
	old, new      *version
	// systemNamespace is that of the cluster's controller, or else the scratch namespace.
	systemNamespace string
	// dir holds the proxies' credentials.
	dir string
	log *slog.Logger
	// abort ends the exercise with an error.
	abort context.CancelCauseFunc

	mu     sync.Mutex // guards report.Notes
	report Report
}

// Run does the exercise, and then removes all that it has made, also if ctx has ended.
// A report that comes with an error is complete, and only the clean-up has failed.
func Run(ctx context.Context, options Options) (*Report, error) {
	e, err := prepare(ctx, options)
	if err != nil {
		return nil, err
	}
	log, err := os.OpenFile(filepath.Join(e.Logs, "shardgate.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	e.log = slog.New(slog.NewJSONHandler(log, nil))
	if e.dir, err = os.MkdirTemp("", "shardgate-verify-"); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(e.dir) }()
	if err := e.scratch.claim(ctx); err != nil {
		return nil, err
	}

	running, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	e.abort = abort
	// The controller and the observer outlive an interrupt, because the clean-up needs them.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	var controller sync.WaitGroup
	if e.systemNamespace == e.Namespace {
		controller.Go(func() { abort(fmt.Errorf("the controller has stopped: %w", e.runController(serving))) })
	}
	e.observer.watch(serving)

	if err = e.createRules(running); err == nil {
		err = e.runSteps(running)
	}
	if running.Err() != nil {
		err = context.Cause(running)
	}
	report := e.finalReport()
	_, _ = fmt.Fprintln(e.Progress, "cleaning up")
	unclean := e.cleanUp(ctx, func() {
		stopServing()
		controller.Wait()
	})
	if err != nil {
		for _, note := range report.Notes {
			err = fmt.Errorf("%w\n  %s", err, note)
		}
		return nil, errors.Join(err, unclean)
	}
	return report, unclean
}

// prepare makes every check that needs no change to the cluster.
func prepare(ctx context.Context, options Options) (*exercise, error) {
	options.Config = rest.CopyConfig(options.Config)
	options.Config.WarningHandler = rest.NoWarnings{} // Every resource is read, the deprecated ones too.
	options.Operator = *options.Operator.DeepCopy()
	if options.SkipHealth {
		// A root that cannot become healthy may stay busy for ever, and would never move.
		for i := range options.Operator.Roots {
			options.Operator.Roots[i].Busy = ""
		}
	}
	name := "verify-" + rand.String(8)
	e := &exercise{
		Options: options,
		rules: &rules.ShardRules{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{verifyLabel: name}},
			Spec:       exerciseSpec(options.Operator, options.Namespace, oldShard),
		},
		judge: judge{ignore: options.Ignore, samples: sets.New[objectName](), replacedIn: map[objectName]Step{}},
		old:   &version{shard: oldShard, commands: options.Old},
		new:   &version{shard: newShard, commands: options.New},
	}
	var err error
	if e.policy, err = e.rules.Spec.Compile(); err != nil {
		return nil, fmt.Errorf("the rules are invalid: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), rules.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	if e.cluster, err = client.New(e.Config, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	if e.scratch, err = newScratch(e.Config, e.cluster, e.Namespace); err != nil {
		return nil, err
	}
	e.observer = &observer{scratch: e.scratch, policy: e.policy, skips: e.isBeside}
	if err := e.sortSamples(); err != nil {
		return nil, err
	}
	if err := e.checkPermissions(ctx); err != nil {
		return nil, err
	}
	if e.systemNamespace, err = e.findNeighbours(ctx); e.systemNamespace == "" {
		e.systemNamespace = e.Namespace
	}
	return e, err
}

// isBeside says whether an object is no part of what the operator manages: Kubernetes' bookkeeping, or a leader lock.
func (e *exercise) isBeside(name objectName) bool {
	return isBookkeeping(name.GroupKind) || slices.Contains(givenToEveryNamespace, name) ||
		slices.ContainsFunc(e.policy.Operator.Leases, func(entry string) bool {
			_, lock := rules.ParseLease(entry)
			return name.name == rules.ShardLease(lock, oldShard) || name.name == rules.ShardLease(lock, newShard)
		})
}

// createRules returns once proxies can follow the rules.
func (e *exercise) createRules(ctx context.Context) error {
	if err := e.cluster.Create(ctx, e.rules.DeepCopy(), client.FieldValidation(metav1.FieldValidationStrict)); err != nil {
		return fmt.Errorf("creating the rules: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	err := retry(ctx, func(ctx context.Context) error {
		_, err := e.readyCondition(ctx)
		return err
	})
	if err != nil {
		return fmt.Errorf("the controller in namespace %s has not put the rules in force: %w", e.systemNamespace, err)
	}
	return nil
}

// maxNotes keeps an operator that is refused in many ways from flooding the report.
const maxNotes = 20

func (e *exercise) note(text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.report.Notes) < maxNotes && !slices.Contains(e.report.Notes, text) {
		e.report.Notes = append(e.report.Notes, text)
	}
}

func (e *exercise) finalReport() *Report {
	e.mu.Lock()
	defer e.mu.Unlock()
	report := e.report
	report.Namespace, report.Harmed, report.Tolerated = e.Namespace, append([]Finding{}, e.judge.harmed...), e.judge.tolerated
	report.Notes = slices.Clone(report.Notes)
	switch {
	case len(report.Harmed)+len(report.Splits) > 0:
		report.Verdict = Failed
	case report.Reason != "":
		report.Verdict = Inconclusive
	default:
		report.Verdict = Passed
	}
	return &report
}

func (e *exercise) cleanUp(ctx context.Context, stopController func()) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpWithin)
	defer cancel()
	// The operator gets a chance to finalize the roots, since it may hold resources outside the cluster for them.
	finalizing, stopFinalizing := context.WithTimeout(ctx, e.Quiet)
	defer stopFinalizing()
	if e.deleteRoots(finalizing) == nil {
		_ = retry(finalizing, func(context.Context) error { return e.checkObjects(stepDelete, e.observer.snapshot()) })
	}
	e.new.shutDown()
	e.old.shutDown()
	err := retry(ctx, e.deleteRules)
	stopController()
	if err = errors.Join(err, retry(ctx, e.scratch.empty), e.scratch.release(ctx)); err != nil {
		return fmt.Errorf("cleaning up: %w\nDelete namespace %s and ShardRules %s yourself", err, e.Namespace, e.rules.Name)
	}
	return nil
}

// retry calls try until it succeeds or ctx ends, and returns the last error that the end of ctx did not cause.
func retry(ctx context.Context, try func(context.Context) error) error {
	err := try(ctx)
	for err != nil && pause.For(ctx, pollEvery) {
		if next := try(ctx); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	return err
}
