package harness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/binaries"
	"shardgate.dev/shardgate/internal/test/process"
)

const failureLogLines = 40

// Program is a child process that is killed when its test ends. A data race in it fails the test,
// and so does an exit that nobody asked or waited for. A failed test shows its log, and keeps the file.
type Program struct {
	*process.Process

	name string
	// exitExpected is set once the test has asked for an exit or waits for one.
	exitExpected atomic.Bool
	keepLog      atomic.Bool
}

// Build returns the binary of one of this module's main packages, such as cmd/shardgate.
func Build(t T, pkg string) string {
	t.Helper()
	binary, err := binaries.Command(pkg)
	Check(t, err)
	return binary
}

// StartProgram starts a binary. The name labels its log, and env is added to the environment.
func StartProgram(t T, name, binary string, args []string, env ...string) *Program {
	t.Helper()
	program := newProgram(t, name, binary, args, env)
	program.endWith(t)
	program.Start(t)
	return program
}

func newProgram(t T, name, binary string, args, env []string) *Program {
	t.Helper()
	log, err := os.CreateTemp("", "shardgate-"+name+"-*.log")
	Check(t, err)
	Check(t, log.Close())
	return &Program{name: name, Process: &process.Process{Path: binary, Args: args, Env: append(env, raceOptions), LogFile: log.Name()}}
}

// By default a program under the race detector sleeps for a second before it exits.
const raceOptions = "GORACE=atexit_sleep_ms=0"

// endWith kills the program when the test ends, and reports what went wrong with it.
func (p *Program) endWith(t T) {
	t.Cleanup(func() {
		p.keepLog.Store(t.Failed())
		if err := p.finish(); err != nil {
			t.Errorf("%v", err)
		} else if t.Failed() {
			t.Logf("%s", p.recentLog())
		}
	})
}

// finish kills the program. It returns an error if the program had a data race or had exited unexpectedly.
func (p *Program) finish() error {
	crashed := !p.Running() && !p.exitExpected.Load()
	p.Kill()
	if err := dataRace(p.name, p.FullLog()); err != nil {
		return err
	}
	if crashed {
		return fmt.Errorf("%s exited by itself\n%s", p.name, p.recentLog())
	}
	if p.keepLog.Load() {
		return nil
	}
	return os.Remove(p.LogFile)
}

func dataRace(name, output string) error {
	if _, report, found := strings.Cut(output, "WARNING: DATA RACE"); found {
		report, _, _ = strings.Cut(report, "==================")
		return fmt.Errorf("data race in %s:%s", name, report)
	}
	return nil
}

func (p *Program) recentLog() string {
	return fmt.Sprintf("log of %s, from %s:\n%s", p.name, p.LogFile, p.Tail(failureLogLines))
}

// Start runs the program again, after it has ended.
func (p *Program) Start(t T) {
	t.Helper()
	Check(t, p.Process.Start())
	p.exitExpected.Store(false)
}

// KeepRunning starts the program again whenever it has ended, as a kubelet would, until the returned function is called.
func (p *Program) KeepRunning(t T) (stop func()) {
	p.exitExpected.Store(true)
	ctx, cancel := context.WithCancel(t.Context())
	var supervisor sync.WaitGroup
	supervisor.Go(func() {
		for pause.For(ctx, 100*time.Millisecond) {
			if p.Running() {
				continue
			}
			if err := p.Process.Start(); err != nil {
				t.Errorf("starting %s again: %v", p.name, err)
				return
			}
		}
	})
	stop = func() {
		cancel()
		supervisor.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Stop sends SIGTERM, and returns the exit code.
func (p *Program) Stop(t T) int {
	t.Helper()
	p.exitExpected.Store(true)
	if err := p.Process.Stop(); err != nil {
		t.Fatalf("%s: %v", p.name, err)
	}
	return p.ExitCode()
}

// Kill sends SIGKILL, and waits.
func (p *Program) Kill() {
	p.exitExpected.Store(true)
	p.Process.Kill()
}

// WaitExit waits for the program to end by itself, and returns the exit code.
func (p *Program) WaitExit(t T) int {
	t.Helper()
	p.exitExpected.Store(true)
	Eventually(t, p.name+" exits", func() error {
		if p.Running() {
			return errors.New("it is running")
		}
		return nil
	})
	return p.ExitCode()
}

// WaitLog waits until the latest run has logged a match of a regular expression, and returns the submatches.
func (p *Program) WaitLog(t T, pattern string) []string {
	t.Helper()
	expression := regexp.MustCompile(pattern)
	var match []string
	p.await(t, "logs "+pattern, func() error {
		if match = expression.FindStringSubmatch(p.Log()); match == nil {
			return errors.New("no line matches")
		}
		return nil
	})
	return match
}

// await is Eventually, but gives up as soon as the program has ended.
func (p *Program) await(t T, what string, check func() error) {
	t.Helper()
	Eventually(t, p.name+" "+what, func() error {
		running := p.Running()
		err := check()
		if err != nil && !running {
			t.Fatalf("%s exited with code %d before it %s", p.name, p.ExitCode(), what)
		}
		return err
	})
}
