package inside

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"shardgate.dev/shardgate/internal/preview/sandbox/tunnel"
)

// GatePort accepts connections from the moment at which the operator in a Pod may start, and for as long as the
// command line is there. AwaitGate waits for it, and the operator's liveness probe watches it.
const GatePort = 18445

// gatePatience is how long a Pod waits for a command line that was killed before it had connected.
const gatePatience = 3 * time.Minute

// abandonedFile appears in a Pod when a command line that had connected goes away.
const abandonedFile = ServiceAccountDir + "/abandoned"

// abandon has AwaitGate fail at once, which ends the Pod. If the file cannot be written, gatePatience does that later.
func abandon() { _ = os.WriteFile(abandonedFile, nil, 0o644) }

// openGate lets the kubelet start the operator, and returns when ctx ends.
func openGate(ctx context.Context, end *tunnel.End, start tunnel.Start) (int, error) {
	port, err := forward(ctx, end, start.Port)
	if err != nil {
		return 0, err
	}
	if err := writeCredentials(ServiceAccountDir, start, port); err != nil {
		return 0, err
	}
	if _, err := listen(ctx, "", GatePort, func(net.Conn) {}); err != nil {
		return 0, err
	}
	<-ctx.Done()
	return 0, nil
}

// AwaitGate runs in an init container, ahead of all of the operator's containers. If it fails, they never start.
func AwaitGate(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, gatePatience, true, func(ctx context.Context) (bool, error) {
		if _, err := os.Stat(abandonedFile); err == nil {
			return false, errors.New("the command line has gone away")
		}
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(Loopback, strconv.Itoa(GatePort)))
		if err == nil {
			_ = connection.Close()
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("the preview did not start: %w", err)
	}
	return nil
}
