package main

import (
	"context"
	"fmt"
)

// job is the half of the work that one process does when the operator runs as two workloads. Empty means all of it.
type job string

const (
	passwordsJob job = "passwords"
	databasesJob job = "databases"
)

// String implements flag.Value.
func (j *job) String() string { return string(*j) }

// Set implements flag.Value.
func (j *job) Set(name string) error {
	if *j = job(name); *j != passwordsJob && *j != databasesJob {
		return fmt.Errorf("want %s or %s", passwordsJob, databasesJob)
	}
	return nil
}

type step func(context.Context, *Database) error

func (r *reconciler) steps() []step {
	steps := []step{r.misbehave}
	if r.job != databasesJob {
		steps = append(steps, r.ensurePassword)
	}
	if r.job != passwordsJob {
		steps = append(steps, r.ensureStatefulSet, r.ensureClaim, r.ensureParts, r.ensurePod, r.recordVersion, r.updateStatus)
	}
	return steps
}
