// Package restart is the proxy's side of `handover: Restart`. It knows which processes have called the API through
// the proxy. When something is to be hidden from them it dismisses them: it cuts them off, ends them, and reports
// when they have ended. Whatever runs the operator, such as the kubelet, then starts it again.
//
// Start at Restarter.Dismiss. filter.go admits requests, and process.go reads /proc.
package restart

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/statefile"
)

const pollEvery = 50 * time.Millisecond

// Options describes a Restarter.
type Options struct {
	// Enabled lets the Restarter end processes. Without it, it cannot tell them apart either, so Dismiss
	// cuts off all clients for as long as the proxy runs.
	Enabled bool
	// StopTimeout is how long a process has between SIGTERM and SIGKILL.
	StopTimeout time.Duration
	// File keeps the clients' processes for the next proxy.
	File string
	// HadPredecessor says that an earlier proxy has served the same kubeconfig.
	HadPredecessor bool
	// Pod is the proxy's Pod, as NAMESPACE/NAME. It is empty outside a Pod.
	Pod string
	// Dismissed is called after clients have been cut off, and ReportChanged when the result of Report may have changed.
	Dismissed, ReportChanged func()
	Log                      *slog.Logger
}

// client is a process that has made a request about objects.
type client struct {
	process
	dismissed bool
	// busy has the connections on which a request is being answered.
	busy map[net.Conn]struct{}
}

// Restarter ends the operator's processes. All its methods are safe for concurrent use.
type Restarter struct {
	Options
	procs procTable
	self  process
	place string

	lifetime context.Context // ends the goroutines in stopping
	cancel   context.CancelFunc
	stopping sync.WaitGroup

	mu sync.Mutex // guards the fields below and every client, and keeps the writes to the file in order
	// clients has only the zero process, which stands for all, unless the Restarter is enabled.
	clients map[process]*client
	// started is set once the proxy has its port, and so is sure that no other proxy serves these clients.
	started bool
	// unrecorded is set while an earlier proxy that kept no file may have had a client which has not been seen yet.
	unrecorded    bool
	lastDismissal time.Time
	// unidentified is set if the process behind the latest connection could not be found.
	unidentified bool
}

// New returns a Restarter that has dismissed the clients of the proxy's predecessor. It cannot know what they were
// shown, nor what has left the shard since. It sends no signal until Start is called.
func New(options Options) (*Restarter, error) {
	r := &Restarter{Options: options, clients: map[process]*client{}}
	r.lifetime, r.cancel = context.WithCancel(context.Background())
	if !r.Enabled {
		return r, nil
	}
	var err error
	if r.procs, err = openProcTable(); err != nil {
		return nil, fmt.Errorf("--restart-operator needs Linux, with /proc mounted: %w", err)
	}
	if r.self, err = r.procs.identify(os.Getpid()); err != nil {
		return nil, err
	}
	if r.place = r.Pod; r.Pod != "" {
		err = hideOwnFiles()
	} else {
		r.place, err = placeOf(r.File)
	}
	if err != nil {
		return nil, err
	}
	inherited, err := statefile.Load[[]process](r.File)
	r.unrecorded = r.HadPredecessor && inherited == nil
	for _, p := range inherited {
		r.clients[p] = &client{process: p, dismissed: true}
	}
	return r, err
}

// placeOf names a file on this host, without giving its path away.
func placeOf(file string) (string, error) {
	host, hostErr := os.Hostname()
	path, pathErr := filepath.Abs(file)
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(host+":"+path))), errors.Join(hostErr, pathErr)
}

// Start ends the clients of the proxy's predecessor. The proxy calls it before it serves.
func (r *Restarter) Start() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.Enabled {
		// The file would lack this proxy's clients, and mislead the next proxy.
		if err := os.Remove(r.File); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}
	r.started = true
	for _, c := range r.clients {
		r.end(c, "its proxy has restarted")
	}
	if r.unrecorded {
		return nil
	}
	return r.save()
}

// CanRestart says whether a dismissed operator is replaced by a process that reads everything afresh.
func (r *Restarter) CanRestart() bool { return r.Enabled }

// Dismiss cuts off every process that has made a request about objects, and begins to end it.
// Once it has returned, nothing that the proxy goes on to hide can reach such a process.
func (r *Restarter) Dismiss(why string) {
	r.mu.Lock()
	r.lastDismissal = time.Now()
	dismissedAny := false
	for _, c := range r.clients {
		if c.dismissed {
			continue
		}
		c.dismissed, dismissedAny = true, true
		for conn := range c.busy {
			_ = conn.Close()
		}
		if r.Enabled {
			r.end(c, why)
		} else {
			r.Log.Error("the operator is cut off, because it must restart and this proxy cannot end it", "cause", why, "remedy", r.obstacle())
		}
	}
	r.mu.Unlock()
	if dismissedAny {
		r.Dismissed()
		r.ReportChanged()
	}
}

// end stops a client's process in the background, and forgets it once it has ended. The lock must be held.
func (r *Restarter) end(c *client, why string) {
	r.stopping.Go(func() {
		if !r.procs.hasEnded(c.process) {
			r.Log.Info("ending the operator, so that it is started again", "pid", c.PID, "cause", why)
		}
		r.send(c.process, syscall.SIGTERM)
		kill := time.AfterFunc(r.StopTimeout, func() {
			r.Log.Warn("killing the operator, which has not stopped in time", "pid", c.PID, "timeout", r.StopTimeout)
			r.send(c.process, syscall.SIGKILL)
		})
		defer kill.Stop()
		for !r.procs.hasEnded(c.process) {
			if !pause.For(r.lifetime, pollEvery) {
				return
			}
		}
		r.mu.Lock()
		delete(r.clients, c.process)
		r.mu.Unlock()
		r.ReportChanged()
	})
}

func (r *Restarter) send(p process, signal syscall.Signal) {
	if err := r.procs.signal(p, signal); err != nil {
		r.Log.Error("cannot signal the operator: moves wait until you have ended it", "pid", p.PID, "cause", err)
	}
}

// save writes the clients to the file. The lock must be held.
func (r *Restarter) save() error {
	// An empty list is not stored as null, which would read as no file.
	return statefile.Save(r.File, slices.AppendSeq([]process{}, maps.Keys(r.clients)))
}

// Awaiting says whether a dismissed process may still be running.
func (r *Restarter) Awaiting() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unrecorded || len(r.dismissedPIDs()) > 0
}

func (r *Restarter) dismissedPIDs() (pids []int) {
	for _, c := range r.clients {
		if c.dismissed {
			pids = append(pids, c.PID)
		}
	}
	slices.Sort(pids)
	return pids
}

// Report returns the Restarter's part of the report in the proxy Lease.
func (r *Restarter) Report(inForce bool) *proxylease.Restart {
	r.mu.Lock()
	defer r.mu.Unlock()
	report := &proxylease.Restart{InForce: inForce, Obstacle: r.obstacle(), Place: r.place, Pod: r.Pod}
	switch dismissed := r.dismissedPIDs(); {
	case !r.Enabled && len(dismissed) > 0:
		report.CutOff = "the operator must restart, and the proxy lacks --restart-operator: restart both"
	case r.unidentified && len(r.clients) == 0:
		report.CutOff = "the proxy cannot find the operator's process: " + identityRemedy
	case r.Enabled:
		report.Stopping = dismissed
	}
	return report
}

func (r *Restarter) obstacle() string {
	switch {
	case !r.Enabled:
		return "it lacks --restart-operator: delete its Pod if the webhook adds the proxy, or else pass that flag to `shardgate inject` or `shardgate proxy`"
	case r.unrecorded:
		return "the proxy before it kept no record of the operator's process: start the operator, or restart it"
	}
	return ""
}

// Close ends the clients and waits for that. If it returns an error, one of them may still be at work on the shard's units.
func (r *Restarter) Close() error {
	defer r.stopping.Wait()
	defer r.cancel()
	if !r.Enabled {
		return nil
	}
	r.mu.Lock()
	started := r.started
	r.started = false // No further client is admitted.
	r.mu.Unlock()
	if started {
		r.Dismiss("its proxy is stopping")
		const killedWithin = 5 * time.Second
		defer time.AfterFunc(r.StopTimeout+killedWithin, r.cancel).Stop()
		r.stopping.Wait()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for p := range r.clients {
		if !r.procs.hasEnded(p) {
			return fmt.Errorf("process %d of the operator has not ended", p.PID)
		}
	}
	return nil
}
