// Package process runs a program as a child that can be stopped, killed, paused and started again.
package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// stopGrace is longer than a proxy's slowest clean stop, in which it waits for a write in flight to be answered.
const stopGrace = 45 * time.Second

// Process is a command that runs at most once at a time. Its fields may be changed between runs.
type Process struct {
	Path string
	Args []string
	// Env is added to the parent's environment.
	Env []string
	// LogFile collects the output of all runs.
	LogFile string

	mu     sync.Mutex // guards latest
	latest *run
}

// run is one execution of a Process.
type run struct {
	cmd *exec.Cmd
	// logOffset is where its output begins in the log file.
	logOffset int64
	// done is closed when it has ended.
	done chan struct{}
}

// Start begins a run.
func (p *Process) Start() error {
	if p.Running() {
		return fmt.Errorf("%s is already running", p.Path)
	}
	log, err := os.OpenFile(p.LogFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	logged, err := log.Stat()
	if err != nil {
		return err
	}

	cmd := exec.Command(p.Path, p.Args...) //nolint:noctx // Stop and Kill end it.
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()
	next := &run{cmd: cmd, logOffset: logged.Size(), done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux kills the child when the thread that started it ends, so that thread is kept.
		runtime.LockOSThread()
		defer close(next.done)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // ExitCode reports the outcome.
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest = next
	return nil
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest
}

// Running says whether a run has begun and not ended.
func (p *Process) Running() bool {
	r := p.current()
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

// PID is the process ID of the latest run.
func (p *Process) PID() int { return p.current().cmd.Process.Pid }

// ExitCode waits for the latest run to end. It is -1 after a fatal signal.
func (p *Process) ExitCode() int {
	r := p.current()
	<-r.done
	return r.cmd.ProcessState.ExitCode()
}

// Stop asks the process to end, and waits. One that takes too long is killed, which is an error.
func (p *Process) Stop() error {
	if !p.Running() {
		return nil
	}
	p.signal(syscall.SIGTERM)
	p.Resume()
	select {
	case <-p.current().done:
		return nil
	case <-time.After(stopGrace):
		p.signal(syscall.SIGQUIT) // A Go program logs its stacks and exits.
		p.ExitCode()
		return errors.New("still running " + stopGrace.String() + " after SIGTERM")
	}
}

// Kill sends SIGKILL, and waits.
func (p *Process) Kill() {
	if p.Running() {
		p.signal(syscall.SIGKILL)
		p.ExitCode()
	}
}

// Pause freezes the process with SIGSTOP.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(signal syscall.Signal) {
	_ = p.current().cmd.Process.Signal(signal) // It fails only once the process has ended.
}

// Log is the output of the latest run.
func (p *Process) Log() string {
	log := p.FullLog()
	if r := p.current(); r != nil && r.logOffset <= int64(len(log)) {
		return log[r.logOffset:]
	}
	return log
}

// FullLog is the output of all runs.
func (p *Process) FullLog() string {
	log, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// Tail is the last lines of FullLog.
func (p *Process) Tail(lines int) string {
	all := strings.SplitAfter(p.FullLog(), "\n")
	return strings.Join(all[max(0, len(all)-lines-1):], "")
}
