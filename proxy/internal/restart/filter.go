package restart

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// The controller drains the units of a batch one by one. A new process that read in between would have to be ended too,
// so its first request waits until no unit has left for batchEndsAfter, but no longer than maxBatchWait.
// These waits only save restarts. No guarantee depends on them.
const (
	batchEndsAfter = 3 * time.Second
	maxBatchWait   = 30 * time.Second
)

const identityRemedy = "run the operator as the proxy's user and group, in its process namespace, and with no capability that the proxy lacks"

var errDismissed = errors.New("this process is cut off, because the operator must restart (handover: Restart)")

// connection remembers who is behind a connection. Its requests come one at a time, so it needs no lock.
type connection struct {
	net.Conn
	peer process
}

type connectionKey struct{}

// ConnContext is for the field of that name in the http.Server that serves WithClients.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if secured, isTLS := conn.(*tls.Conn); isTLS {
		conn = secured.NetConn() // Closing this never blocks, whereas TLS would first try to write an alert.
	}
	return context.WithValue(ctx, connectionKey{}, &connection{Conn: conn})
}

// WithClients records the process behind each request, and answers 503 to one that has been dismissed.
// Requests that are exempt tell a process nothing about any unit. They neither make it a client, nor are refused.
func (r *Restarter) WithClients(next http.Handler, exempt func(*apirequest.Info) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		ctx := request.Context()
		if !exempt(apirequest.From(ctx)) || r.seeksOperator() {
			conn, _ := ctx.Value(connectionKey{}).(*connection)
			c, err := r.admit(ctx, conn)
			if err != nil {
				apirequest.WriteError(w, err)
				return
			}
			defer func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				delete(c.busy, conn.Conn)
			}()
		}
		next.ServeHTTP(w, request)
	})
}

// admit marks a connection as busy, so that a later Dismiss closes it. A request that is admitted
// after a Dismiss comes from another process, which has known nothing that is hidden from it.
func (r *Restarter) admit(ctx context.Context, conn *connection) (*client, error) {
	if r.Enabled && conn.peer == (process{}) {
		peer, err := r.procs.peerOf(conn, r.processes())
		if ctx.Err() == nil { // A client that has hung up cannot be found either.
			r.noteIdentified(err == nil)
		}
		if err != nil {
			err = fmt.Errorf("--restart-operator cannot find the process behind this connection (%w): %s", err, identityRemedy)
			if ctx.Err() == nil {
				r.Log.Warn("refusing a client", "cause", err)
			}
			return nil, err
		}
		conn.peer = peer
	}
	for giveUp := time.Now().Add(maxBatchWait); ; {
		c, wait, err := r.tryAdmit(conn, giveUp)
		if wait <= 0 {
			return c, err
		}
		if !pause.For(ctx, wait) {
			return nil, ctx.Err()
		}
	}
}

func (r *Restarter) noteIdentified(found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unidentified == found {
		r.unidentified = !found
		r.ReportChanged()
	}
}

// seeksOperator says whether any request must count, because a replica that stands by makes only exempt ones.
func (r *Restarter) seeksOperator() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unrecorded
}

func (r *Restarter) processes() []process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.clients))
}

// tryAdmit returns a wait if a batch may still be under way.
func (r *Restarter) tryAdmit(conn *connection, giveUp time.Time) (c *client, wait time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c = r.clients[conn.peer]; c == nil {
		if wait := min(time.Until(r.lastDismissal.Add(batchEndsAfter)), time.Until(giveUp)); wait > 0 {
			return nil, wait, nil
		}
		if c, err = r.add(conn.peer); err != nil {
			return nil, 0, err
		}
	}
	if c.dismissed {
		return nil, 0, errDismissed
	}
	c.busy[conn.Conn] = struct{}{}
	return c, 0, nil
}

// add makes a process a client. It is on file before it is told anything. The lock must be held.
func (r *Restarter) add(p process) (*client, error) {
	c := &client{process: p, busy: map[net.Conn]struct{}{}}
	if !r.Enabled {
		r.clients[p] = c
		return c, nil
	}
	if !r.started {
		return nil, errors.New("the proxy is stopping")
	}
	maps.DeleteFunc(r.clients, func(known process, _ *client) bool { return r.procs.hasEnded(known) })
	r.clients[p] = c
	if err := r.save(); err != nil {
		delete(r.clients, p)
		return nil, fmt.Errorf("recording the client's process: %w", err)
	}
	// An earlier proxy may have served it without putting it on file.
	if c.dismissed = r.HadPredecessor && p.Started < r.self.Started; c.dismissed {
		r.end(c, "it is older than its proxy")
	}
	r.unrecorded = false
	r.ReportChanged()
	return c, nil
}
