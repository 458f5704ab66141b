package upstream

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// balancer is a network in memory. Once dead it takes every byte and passes none on, as a load balancer
// does that has lost its backend. TCP keep-alive cannot notice that, since the balancer answers the probes.
type balancer struct {
	dead     atomic.Bool
	accepted chan net.Conn
	closing  sync.Once
}

func (b *balancer) dial(context.Context, string, string) (net.Conn, error) {
	client, front := net.Pipe()
	back, server := net.Pipe()
	go b.relay(front, back)
	go b.relay(back, front)
	b.accepted <- server
	return client, nil
}

func (b *balancer) relay(from, to net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if !b.dead.Load() {
			_, _ = to.Write(buffer[:n])
		}
	}
}

func (b *balancer) Accept() (net.Conn, error) {
	if conn, open := <-b.accepted; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (b *balancer) Close() error   { b.closing.Do(func() { close(b.accepted) }); return nil }
func (b *balancer) Addr() net.Addr { return &net.TCPAddr{} }

func TestAWatchNoticesThatItsConnectionDiedSilently(t *testing.T) {
	for name, token := range map[string]string{"the proxy's credentials": "", "another token": "token"} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				network, events := &balancer{accepted: make(chan net.Conn)}, make(chan string)
				server := &httptest.Server{Listener: network, EnableHTTP2: true, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					for event := range events {
						_, _ = io.WriteString(w, event)
						_ = http.NewResponseController(w).Flush()
					}
				})}}
				server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
				server.StartTLS()
				defer server.Close()
				defer close(events)
				client, err := New(&rest.Config{Host: "https://127.0.0.1", Dial: network.dial, TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
				if err != nil {
					t.Fatal(err)
				}

				ctx, cancel := context.WithTimeout(apirequest.AsProxy(t.Context()), time.Hour)
				defer cancel()
				watch := apirequest.From(ctx)
				watch.Verb, watch.Own, watch.Token = "watch", token == "", token
				go func() { events <- "1" }()
				response, err := client.Dedicated.RoundTrip(apirequest.NewRequest(ctx, http.MethodGet, "/api/v1/watch/pods", nil, "application/json"))
				if err != nil {
					t.Fatal(err)
				}
				defer response.Body.Close()

				time.Sleep(10 * time.Minute)
				events <- "2"
				if _, err := io.ReadFull(response.Body, make([]byte, 2)); err != nil {
					t.Fatalf("a quiet watch was ended: %v", err)
				}
				network.dead.Store(true)
				died := time.Now()
				if _, err := io.ReadAll(response.Body); err == nil || time.Since(died) >= 45*time.Second {
					t.Errorf("the watch ended after %v with %v", time.Since(died), err)
				}
			})
		})
	}
}
