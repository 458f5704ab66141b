package fence

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/proxy/internal/apirequest"
	"shardgate.dev/shardgate/proxy/internal/assignments"
)

// sendWithin is how long a write may take from being tracked to being sent. The controller waits WaitOut
// for a silent proxy, and a write that left later than this, after a slow dial, could commit after that wait.
const sendWithin = proxylease.WaitOut - proxylease.FenceAfter - proxylease.WriteTimeout - time.Second

// unansweredError is for a write that went upstream and got no answer.
type unansweredError struct{ error }

// limitTimeout has the API server give up on a write after WriteTimeout, or sooner if the client has asked for that.
func limitTimeout(request *http.Request) {
	timeout := proxylease.WriteTimeout
	if asked, err := time.ParseDuration(request.URL.Query().Get("timeout")); err == nil && asked > 0 {
		timeout = min(timeout, asked)
	}
	apirequest.SetQuery(request, "timeout", timeout.String())
}

// send forwards a tracked write, and ends inFlight when the write can no longer commit.
// A client that hangs up does not cancel the write, because the API server might commit it all the same.
func (w *write) send(request *http.Request, inFlight *assignments.Request) (*http.Response, error) {
	sendBy, commitsBy := time.Now().Add(sendWithin), time.Now().Add(proxylease.WaitOut)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(request.Context()), commitsBy)
	var connected atomic.Bool
	tooLate := time.AfterFunc(sendWithin, cancel)
	defer tooLate.Stop()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { // This is called again for each resend, such as after a GOAWAY.
			tooLate.Reset(time.Until(sendBy))
			if time.Now().After(sendBy) {
				cancel()
			}
		},
		GotConn:      func(httptrace.GotConnInfo) { connected.Store(true) },
		WroteHeaders: func() { tooLate.Stop() },
	})

	response, err := w.Upstream.Multiplexed.RoundTrip(request.WithContext(ctx))
	if err == nil && mayStillCommit(response) || err != nil && connected.Load() {
		inFlight.EndAt(commitsBy)
	} else {
		inFlight.End()
	}
	if err != nil {
		cancel()
		return nil, unansweredError{fmt.Errorf("the API server did not answer the write: %w", err)}
	}
	response.Body = &cancelOnClose{ReadCloser: response.Body, cancel: cancel}
	return response, nil
}

// mayStillCommit is true after a 5xx, since the write may be on its way to etcd. The exception is a failed call to
// an admission webhook, which stops a write before it gets that far. That is the usual 5xx of a broken operator version.
func mayStillCommit(response *http.Response) bool {
	if response.StatusCode != http.StatusInternalServerError {
		return response.StatusCode > http.StatusInternalServerError
	}
	body := bufio.NewReader(response.Body)
	response.Body = struct {
		io.Reader
		io.Closer
	}{body, response.Body}
	start, _ := body.Peek(256)
	return !bytes.Contains(start, []byte("Internal error occurred: failed calling webhook"))
}

type cancelOnClose struct {
	io.ReadCloser
	cancel func()
}

func (b *cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
