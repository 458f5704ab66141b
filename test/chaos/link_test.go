package chaos

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"shardgate.dev/shardgate/internal/pause"
)

// link is a network that can be made slow, stuck or broken. There is one on each side of every proxy.
type link struct {
	latency atomic.Int64 // the most that a request, or a piece of a response, is late
	down    atomic.Bool

	mu          sync.Mutex // guards gates, lags, exchanges, and each exchange's stall
	gates, lags []*gate
	exchanges   map[*exchange]struct{}
}

// traffic selects requests.
type traffic func(*http.Request) bool

func everything(*http.Request) bool { return true }

func watchesOf(resource string) traffic {
	return func(r *http.Request) bool { return path.Base(r.URL.Path) == resource && r.URL.Query().Has("watch") }
}

// longWatchesOf leaves out the short watches that a proxy opens for itself. A reflector asks for five minutes or more.
func longWatchesOf(resource string) traffic {
	return func(r *http.Request) bool {
		seconds, _ := strconv.Atoi(r.URL.Query().Get("timeoutSeconds"))
		return watchesOf(resource)(r) && seconds >= 300
	}
}

// writesTo leaves out the dry runs with which a proxy finds out what a write would do.
func writesTo(resource string) traffic {
	return func(r *http.Request) bool {
		return r.Method != http.MethodGet && !r.URL.Query().Has("dryRun") && (path.Base(r.URL.Path) == resource || path.Base(path.Dir(r.URL.Path)) == resource)
	}
}

// gate keeps traffic waiting until it is released.
type gate struct {
	selects  traffic
	caught   atomic.Int32
	released context.Context
	release  context.CancelFunc
}

func newGate(ctx context.Context, selects traffic) *gate {
	g := &gate{selects: selects}
	g.released, g.release = context.WithCancel(ctx)
	return g
}

func (g *gate) catches(r *http.Request) bool { return g.released.Err() == nil && g.selects(r) }

func (g *gate) pass(ctx context.Context) {
	g.caught.Add(1)
	select {
	case <-g.released.Done():
	case <-ctx.Done():
	}
}

func (g *gate) hasCaught() error {
	if g.caught.Load() == 0 {
		return errors.New("nothing has reached the gate")
	}
	return nil
}

// exchange is a request and its response.
type exchange struct {
	request *http.Request
	cancel  context.CancelFunc
	stall   *gate
}

// hold keeps new requests from being sent, until the gate is released or ctx ends.
func (l *link) hold(ctx context.Context, selects traffic) *gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := newGate(ctx, selects)
	l.gates = append(l.gates, g)
	return g
}

// stall keeps the responses that are open now from delivering any more. Later requests go through.
func (l *link) stall(ctx context.Context, selects traffic) *gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stallOpen(ctx, selects)
}

func (l *link) stallOpen(ctx context.Context, selects traffic) *gate {
	g := newGate(ctx, selects)
	for e := range l.exchanges {
		if selects(e.request) {
			e.stall = g
		}
	}
	return g
}

// lag is stall for later responses too. A proxy replaces its watch for each receipt, which would end a stall.
func (l *link) lag(ctx context.Context, selects traffic) *gate {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.stallOpen(ctx, selects)
	l.lags = append(l.lags, g)
	return g
}

// cut breaks open exchanges. What they have not delivered is lost.
func (l *link) cut(selects traffic) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for e := range l.exchanges {
		if selects(e.request) {
			e.cancel()
		}
	}
}

func (l *link) wrap(next http.RoundTripper) http.RoundTripper { return linkTransport{l, next} }

type linkTransport struct {
	*link
	next http.RoundTripper
}

func (l linkTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if l.down.Load() {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	ctx, e, gates := l.begin(request)
	for _, g := range gates {
		g.pass(ctx)
	}
	pause.For(ctx, l.lateness())
	response, err := l.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		if ctx.Err() != nil && request.Context().Err() == nil {
			err = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
		}
		l.end(e)
		return nil, err
	}
	response.Body = l.carry(ctx, e, response.Body)
	return response, nil
}

func (l *link) begin(request *http.Request) (context.Context, *exchange, []*gate) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithCancel(request.Context())
	e := &exchange{request: request, cancel: cancel}
	if l.exchanges == nil {
		l.exchanges = map[*exchange]struct{}{}
	}
	l.exchanges[e] = struct{}{}
	for _, g := range l.lags {
		if g.catches(request) {
			e.stall = g
		}
	}
	var gates []*gate
	for _, g := range l.gates {
		if g.catches(request) {
			gates = append(gates, g)
		}
	}
	return ctx, e, gates
}

func (l *link) end(e *exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.cancel()
	delete(l.exchanges, e)
}

func (l *link) lateness() time.Duration { return rand.N(time.Duration(l.latency.Load()) + 1) }

// piece is part of a response, on its way. The last one has an error, which may be io.EOF.
type piece struct {
	data []byte
	err  error
	due  time.Time
}

// carriedBody reads ahead of its reader, as socket buffers do, so the sender cannot tell what has arrived.
type carriedBody struct {
	link     *link
	exchange *exchange
	ctx      context.Context
	pieces   chan piece
	current  piece
}

func (l *link) carry(ctx context.Context, e *exchange, body io.ReadCloser) io.ReadCloser {
	capacity := 4
	if e.request.URL.Query().Has("watch") {
		capacity = 1024
	}
	pieces := make(chan piece, capacity)
	go func() {
		defer body.Close()
		buffer := make([]byte, 8<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = body.Read(buffer)
			select {
			case pieces <- piece{data: append([]byte(nil), buffer[:n]...), err: err, due: time.Now().Add(l.lateness())}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return &carriedBody{link: l, exchange: e, ctx: ctx, pieces: pieces}
}

func (b *carriedBody) Read(into []byte) (int, error) {
	for len(b.current.data) == 0 {
		if b.current.err != nil {
			return 0, b.current.err
		}
		b.current = b.receive()
	}
	n := copy(into, b.current.data)
	b.current.data = b.current.data[n:]
	return n, nil
}

func (b *carriedBody) receive() (next piece) {
	select {
	case next = <-b.pieces:
	case <-b.ctx.Done():
	}
	pause.For(b.ctx, time.Until(next.due))
	b.link.mu.Lock()
	stall := b.exchange.stall
	b.link.mu.Unlock()
	if stall != nil {
		stall.pass(b.ctx)
	}
	if b.ctx.Err() != nil {
		return piece{err: io.ErrUnexpectedEOF}
	}
	return next
}

func (b *carriedBody) Close() error {
	b.link.end(b.exchange)
	return nil
}
