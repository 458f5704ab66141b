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

// sendWithin keeps a slow dial from using up the pause that one writer allows between judging and sending.
const sendWithin = proxylease.WaitOut - proxylease.FenceAfter - proxylease.WriteTimeout - time.Second

// unansweredError is for a write that went upstream and got no answer.
type unansweredError struct{ error }

// send forwards an admitted write, and ends its ticket when the write can no longer commit.
// A client that hangs up does not cancel it, because the API server might commit it all the same.
func (w *write) send(request *http.Request, ticket *assignments.Request) (*http.Response, error) {
	timeout := proxylease.WriteTimeout
	if asked, err := time.ParseDuration(request.URL.Query().Get("timeout")); err == nil && asked > 0 {
		timeout = min(timeout, asked)
	}
	apirequest.SetQuery(request, "timeout", timeout.String())

	lastChance, waitedOut := time.Now().Add(sendWithin), time.Now().Add(proxylease.WaitOut)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(request.Context()), waitedOut)
	var connected atomic.Bool
	tooLate := time.AfterFunc(sendWithin, cancel)
	defer tooLate.Stop()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { // again for each resend, as after a GOAWAY
			if tooLate.Reset(time.Until(lastChance)); time.Now().After(lastChance) {
				cancel()
			}
		},
		GotConn:      func(httptrace.GotConnInfo) { connected.Store(true) },
		WroteHeaders: func() { tooLate.Stop() },
	})

	response, err := w.Upstream.Multiplexed.RoundTrip(request.WithContext(ctx))
	if err == nil && mayStillCommit(response) || err != nil && connected.Load() {
		ticket.EndAt(waitedOut)
	} else {
		ticket.End()
	}
	if err != nil {
		cancel()
		return nil, unansweredError{fmt.Errorf("the API server did not answer the write: %w", err)}
	}
	response.Body = &releasingBody{ReadCloser: response.Body, release: cancel}
	return response, nil
}

// mayStillCommit is true after a 5xx, when the write may be on its way to etcd. The exception is the commonest:
// a webhook that cannot be reached, as a broken version's is, stops a write before it gets that far.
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

type releasingBody struct {
	io.ReadCloser
	release func()
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
