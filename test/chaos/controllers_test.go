package chaos

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/test/harness"
)

// controllers are two replicas, started again whenever they end: one that loses its Lease exits.
type controllers struct {
	mu       sync.Mutex // keeps a kill apart from a start
	replicas []*harness.Server
}

var goCrash = regexp.MustCompile(`(?m)^(panic|fatal error): .*|Observed a panic.*`)

func startControllers(t *testing.T, c *harness.Cluster, lease time.Duration) *controllers {
	t.Helper()
	cs := &controllers{}
	for range 2 {
		cs.replicas = append(cs.replicas, c.StartController(t, "--leader-elect-lease-duration="+lease.String()))
	}
	background(t, func() {
		for ; t.Context().Err() == nil; pause.For(t.Context(), time.Second) {
			if err := cs.revive(); err != nil {
				t.Errorf("starting a controller: %v", err)
			}
		}
		for _, replica := range cs.replicas {
			replica.Kill()
			if crash := goCrash.FindString(replica.FullLog()); crash != "" {
				t.Errorf("a controller crashed: %s", crash)
			}
		}
	})
	return cs
}

func (cs *controllers) revive() error {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	for _, replica := range cs.replicas {
		if !replica.Running() {
			if err := replica.Process.Start(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (cs *controllers) kill(replica *harness.Server) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	replica.Kill()
}

// leader waits until exactly one replica, apart from a paused one, has won an election and is still running.
func (cs *controllers) leader(t *testing.T, paused *harness.Server) *harness.Server {
	t.Helper()
	var leaders []*harness.Server
	harness.Eventually(t, "one controller leads", func() error {
		leaders = nil
		for _, replica := range cs.replicas {
			if replica != paused && replica.Running() && strings.Contains(replica.Log(), "Successfully acquired lease") {
				leaders = append(leaders, replica)
			}
		}
		if len(leaders) != 1 {
			return fmt.Errorf("%d do", len(leaders))
		}
		return nil
	})
	return leaders[0]
}
