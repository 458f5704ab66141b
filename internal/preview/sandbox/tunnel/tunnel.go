// Package tunnel is what the two halves of a sandbox say to each other. They share nothing but the inner half's
// standard input and output, which is why the sandbox needs no network.
//
// The outer half opens one stream, on which it sends each Request and reads its Reply. The inner half opens a
// stream for each connection that the operator makes to the API.
package tunnel

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

// Request has exactly one field set.
type Request struct {
	// Probe asks whether a connection to the cluster's real API server succeeds.
	Probe bool `json:"probe,omitempty"`
	// Start lets the operator run. It is the last request.
	Start *Start `json:"start,omitempty"`
}

// Start has what the operator needs to use the preview's API.
type Start struct {
	CA        []byte `json:"ca"`
	Token     string `json:"token"`
	Namespace string `json:"namespace"`
	// Port is where the API appears, on loopback. Zero picks a free one.
	Port int `json:"port"`
	// Command is the operator, if the inner half is to run it. In a Pod the kubelet does.
	Command []string `json:"command,omitempty"`
	// Isolate is set if the inner half was started in Linux namespaces of its own, which it has to furnish.
	Isolate bool `json:"isolate,omitempty"`
}

// Reply answers a Probe at once, and a Start when the operator has exited or could not be started.
type Reply struct {
	Connected bool `json:"connected,omitempty"`
	ExitCode  int  `json:"exitCode,omitempty"`
	// Error says why the operator was not started. NotIsolated is set if that is for lack of isolation.
	Error       string `json:"error,omitempty"`
	NotIsolated bool   `json:"notIsolated,omitempty"`
}

// End is one end of a tunnel. The session is closed when the other end goes away or stops answering pings.
type End struct {
	*yamux.Session
	// Control carries requests and replies.
	Control struct {
		*json.Encoder
		*json.Decoder
	}
}

// Outer returns the end of the command line, given the inner half's standard output and input.
func Outer(from io.ReadCloser, to io.WriteCloser) (*End, error) {
	return open(from, to, yamux.Client, (*yamux.Session).OpenStream)
}

// Inner returns the end inside the sandbox.
func Inner(from io.ReadCloser, to io.WriteCloser) (*End, error) {
	return open(from, to, yamux.Server, (*yamux.Session).AcceptStream)
}

func open(
	from io.ReadCloser, to io.WriteCloser,
	newSession func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), controlStream func(*yamux.Session) (*yamux.Stream, error),
) (*End, error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.ConnectionWriteTimeout = time.Minute // This also bounds a ping, and a busy machine must not end a preview.
	config.MaxStreamWindowSize = 4 << 20        // Large lists cross a slow link to a Pod.
	session, err := newSession(pipes{from, to}, config)
	if err != nil {
		return nil, err
	}
	control, err := controlStream(session)
	if err != nil {
		return nil, errors.Join(err, session.Close())
	}
	end := &End{Session: session}
	end.Control.Encoder, end.Control.Decoder = json.NewEncoder(control), json.NewDecoder(control)
	return end, nil
}

// Ask sends a request and waits for its reply.
func (e *End) Ask(request Request) (reply Reply, err error) {
	if err := e.Control.Encode(request); err != nil {
		return reply, err
	}
	err = e.Control.Decode(&reply)
	return reply, err
}

type pipes struct {
	io.ReadCloser
	io.WriteCloser
}

func (p pipes) Close() error { return errors.Join(p.WriteCloser.Close(), p.ReadCloser.Close()) }
