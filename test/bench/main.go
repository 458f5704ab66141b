// Command bench measures Shardgate against a real API server, beside proxies that filter nothing.
// It needs Linux, because it reads other processes' CPU time and memory from /proc.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"shardgate.dev/shardgate/internal/test/harness"
)

var (
	only  = flag.String("only", "", "comma-separated sections to run; all by default")
	roots = flag.Int("roots", 10000, "roots in the fleet, and as many Pods")
	churn = flag.Duration("churn", 10*time.Minute, "length of the churn")
)

// standalone are the sections that start clusters of their own.
var standalone = []struct {
	name    string
	measure func(harness.T)
}{
	{"scale", measureScale},
	{"apiserver", measureAPIServer},
	{"unit", measureLargeUnit},
	{"preview", measurePreview},
	{"scaleout", measureScaleOut},
}

// sections share one fleet.
var sections = []struct {
	name    string
	measure func(*fleet, harness.T)
}{
	{"list", (*fleet).measureLists},
	{"watch", (*fleet).measureWatchCPU},
	{"latency", (*fleet).measureLatency},
	{"admission", (*fleet).measureAdmission},
	{"operator", (*fleet).measureOperator},
	{"shards", (*fleet).measureShards},
	{"writes", (*fleet).measureWrites},
	{"batch", (*fleet).measureBatch},
	{"moves", (*fleet).measureMoves},
	{"churn", (*fleet).measureChurn},
}

func main() {
	flag.Parse()
	if role := roles[flag.Arg(0)]; role != nil {
		if err := role(flag.Args()[1:]); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	klog.SetLogger(logr.Discard())
	wanted := func(section string) bool { return *only == "" || slices.Contains(strings.Split(*only, ","), section) }
	harness.Run(func(t harness.T) {
		unpackBinary(t)
		// A section that fails must not cost the figures of those before it.
		t.Cleanup(func() {
			printTargets()
			harness.Check(t, writeChart())
		})
		for _, section := range standalone {
			if wanted(section.name) {
				within(t, section.measure)
			}
		}
		var f *fleet
		for _, section := range sections {
			if !wanted(section.name) {
				continue
			}
			if f == nil {
				f = newFleet(t, *roots)
			}
			within(t, func(t harness.T) { section.measure(f, t) })
		}
	})
}

// scope ends what a section has started when the section ends, so that it costs the next one nothing.
type scope struct {
	harness.T
	ctx      context.Context
	cleanups []func()
}

func (s *scope) Cleanup(cleanup func())   { s.cleanups = append(s.cleanups, cleanup) }
func (s *scope) Context() context.Context { return s.ctx }

func within(t harness.T, run func(harness.T)) {
	ctx, cancel := context.WithCancel(t.Context())
	s := &scope{T: t, ctx: ctx}
	end := sync.OnceFunc(func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
		cancel()
	})
	t.Cleanup(end)
	run(s)
	end()
}
