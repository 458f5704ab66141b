package upstream

import (
	"log/slog"
	"net/http"
	"net/http/httputil"
	"sync"

	"shardgate.dev/shardgate/proxy/internal/apirequest"
)

// Forward returns a handler that answers with what a transport returns, or with its error as a Status.
func Forward(transport http.RoundTripper, log *slog.Logger) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite:      func(*httputil.ProxyRequest) {},
		Transport:    transport,
		BufferPool:   copyBuffers{},
		ErrorLog:     slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { apirequest.WriteError(w, err) },
	}
}

const copyBufferSize = 32 << 10

var copyBufferPool = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

// copyBuffers keeps ReverseProxy from allocating a buffer for each response.
type copyBuffers struct{}

func (copyBuffers) Get() []byte {
	buffer, _ := copyBufferPool.Get().(*[copyBufferSize]byte)
	return buffer[:]
}

func (copyBuffers) Put(buffer []byte) { copyBufferPool.Put((*[copyBufferSize]byte)(buffer)) }
