package upstream

import (
	"net"
	"net/http"
	"slices"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"shardgate.dev/shardgate/proxy/internal/batchread"
)

// A connection that has died silently is given up 35 s after the last thing that it received.
const (
	probeAfter  = 20 * time.Second
	probeEvery  = 5 * time.Second
	probesTried = 3
)

// streamBuffer bounds what one HTTP/2 stream holds for a client that reads slowly. The default is 4 MiB.
const streamBuffer = 512 << 10

// newTransport returns a transport that shares its connections with no other, and notices when one has died.
func newTransport(config *rest.Config) (http.RoundTripper, error) {
	config = rest.CopyConfig(config)
	if config.Dial == nil {
		// HTTP/1.1 has no ping, so only TCP keep-alive finds a dead connection. With client-go's settings that takes 165 s.
		config.Dial = (&net.Dialer{
			Timeout:         30 * time.Second,
			KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probeAfter, Interval: probeEvery, Count: probesTried},
		}).DialContext
	}
	if !slices.Contains(config.NextProtos, "h2") { // Over HTTP/2, one long answer would delay all the others.
		config.Dial = batchread.Dialer(config.Dial)
	}
	if config.Transport == nil {
		config.WrapTransport = transport.Wrappers(configureHTTP2, config.WrapTransport)
	}
	return rest.TransportFor(config)
}

// configureHTTP2 changes the transport that client-go has made. That is safe because
// client-go does not share the transport of a config that has its own dialer.
func configureHTTP2(made http.RoundTripper) http.RoundTripper {
	switch made := made.(type) {
	case *http.Transport:
		made.HTTP2 = &http.HTTP2Config{SendPingTimeout: probeAfter, PingTimeout: probesTried * probeEvery, MaxReceiveBufferPerStream: streamBuffer}
	case utilnet.RoundTripperWrapper:
		configureHTTP2(made.WrappedRoundTripper())
	}
	return made
}
