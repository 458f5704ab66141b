package main

import (
	"context"
	"flag"
	"os"
	"slices"
	"strings"
	"time"

	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// faults are the ways in which one version differs from the next, beyond its image.
type faults struct {
	imageTag      string
	label         string
	claims        bool
	reconcileTime time.Duration
	restart       selection
	deleteClaims  selection
	broken        selection
	hang          selection
	crash         selection
}

func (f *faults) addFlags() {
	const which = " (all Databases, or with =NAME,NAMESPACE/NAME only those)"
	flag.StringVar(&f.imageTag, "image-tag", "", "the tag of the StatefulSets' image, so that two versions can have one Pod template (default: the version)")
	flag.StringVar(&f.label, "label", "", "the value of the label GROUP/release on each StatefulSet, which restarts nothing")
	flag.BoolVar(&f.claims, "claims", false, "give each Database the volume claim NAME-data")
	flag.DurationVar(&f.reconcileTime, "reconcile-time", 0, "wait this long in each reconcile, so that --workers bounds the operator")
	flag.Var(&f.restart, "restart", "put the version into an annotation of the Pod template"+which)
	flag.Var(&f.deleteClaims, "delete-claims", "delete the volume claim"+which)
	flag.Var(&f.broken, "broken", "act as a bad release, which never reports Ready"+which)
	flag.Var(&f.hang, "hang", "block a worker for ever, before it writes anything"+which)
	flag.Var(&f.crash, "crash", "exit with code 2 at the reconcile, before it writes anything"+which)
}

// selection is the Databases that a fault applies to. A flag with no value selects all.
type selection []string

// IsBoolFlag lets the flag stand without a value.
func (*selection) IsBoolFlag() bool { return true }

// String implements flag.Value.
func (s *selection) String() string { return strings.Join(*s, ",") }

// Set implements flag.Value.
func (s *selection) Set(names string) error {
	*s = strings.Split(names, ",")
	return nil
}

func (s *selection) has(database *Database) bool {
	return slices.ContainsFunc(*s, func(name string) bool {
		return name == "true" || name == database.Name || name == database.Namespace+"/"+database.Name
	})
}

// misbehave is the first step of a reconcile.
func (f *faults) misbehave(ctx context.Context, database *Database) error {
	switch {
	case f.crash.has(database):
		ctrllog.FromContext(ctx).Info("crashing")
		os.Exit(2)
	case f.hang.has(database):
		ctrllog.FromContext(ctx).Info("hanging")
		<-ctx.Done()
	case f.reconcileTime > 0:
		select {
		case <-time.After(f.reconcileTime):
			ctrllog.FromContext(ctx).Info("spent the reconcile time")
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
