// Package preview says what a version of an operator would do to a fleet, by running it against an overlay that commits
// nothing. docs/preview-design.md gives the reasons.
//
// Start at Run. It reads the fleet (fleet.go), and runs each version as a trial (trial.go) until that has come to rest
// (rest.go). What a version wrote becomes changes (change.go), and those of the two versions become the result (judge.go).
package preview

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/preview/result"
)

// Run previews a version. An operator that crashes or hangs is no error, but makes units inconclusive. One that cannot
// be started is an error, which wraps that of its sandbox.
func Run(ctx context.Context, options Options) (*result.Result, error) {
	options.Config = rest.CopyConfig(options.Config)
	options.Config.QPS, options.Config.Timeout = -1, 0 // The operator has limits of its own.
	fleet, err := readFleet(ctx, options)
	if err != nil {
		return nil, err
	}
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	options.Quiet = cmp.Or(options.Quiet, max(5*time.Second, 3*fleet.config.Settle.Duration))
	options.Progress = oneAtATime(options.Progress)

	found := &result.Result{Rules: options.Rules.Name, Next: options.Next.Name}
	if options.Running != nil {
		found.Running = options.Running.Name
	}
	if len(fleet.units) == 0 {
		found.Notes = []string{"The operator was not started, because no root was found. Check the cluster, the namespaces and the root kinds."}
	} else if err := runVersions(ctx, fleet, options, found); err != nil {
		return nil, err
	}
	found.Time = time.Now().UTC().Truncate(time.Second)
	found.Summarize()
	return found, nil
}

func runVersions(ctx context.Context, fleet *fleet, options Options, found *result.Result) error {
	var next, running *outcome
	group, groupCtx := errgroup.WithContext(ctx)
	if options.OneAtATime {
		group.SetLimit(1)
	}
	group.Go(func() (err error) {
		next, err = runTrial(groupCtx, fleet, options, options.Next, false)
		return err
	})
	if options.Running != nil {
		group.Go(func() (err error) {
			if running, err = runTrial(groupCtx, fleet, options, *options.Running, true); err != nil {
				return fmt.Errorf("previewing the running version: %w", err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	judge(found, fleet, next, running)
	found.Notes = notes(found, fleet, options, next, running)
	return hideCopiedSecrets(ctx, options.Config, found, next, running)
}

func oneAtATime(report func(Progress)) func(Progress) {
	var mu sync.Mutex
	return func(progress Progress) {
		mu.Lock()
		defer mu.Unlock()
		if report != nil {
			report(progress)
		}
	}
}
