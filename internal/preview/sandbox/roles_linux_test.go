package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"shardgate.dev/shardgate/internal/preview/sandbox/inside"
)

// roles are the programs that these tests need. The test binary plays the one that its first argument names.
var roles = map[string]func(args []string) error{
	"sandbox": func([]string) error { return inside.Relay(context.Background()) },
	"client":  playClient,
	"exit":    func([]string) error { return errors.New("giving up") },
	"parent":  playParent,
	"child": func([]string) error {
		fmt.Println("running")
		time.Sleep(time.Hour)
		return nil
	},
	"preview": playPreview,
}

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || roles[os.Args[1]] == nil {
		os.Exit(m.Run())
	}
	if err := roles[os.Args[1]](os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(7)
	}
}

func role(args ...string) []string { return append([]string{os.Args[0]}, args...) }

// playClient connects to the address in its first argument, and then calls the API in each of the ways that follow.
func playClient(args []string) error {
	ctx := context.Background()
	if connection, err := new(net.Dialer).DialContext(ctx, "tcp", args[0]); err == nil {
		_ = connection.Close()
	}
	for _, way := range args[1:] {
		config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
		switch way {
		case "home":
			config, err = clientcmd.BuildConfigFromFlags("", clientcmd.RecommendedHomeFile)
		case "in-cluster":
			config, err = rest.InClusterConfig()
		}
		if err != nil {
			return err
		}
		switch way {
		case "service-name":
			config.Host = "https://kubernetes.default.svc"
		case "wrong-token":
			config.BearerToken = "wrong"
		}
		client, clientErr := rest.HTTPClientFor(config)
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, config.Host+"/"+way, nil)
		if err := errors.Join(clientErr, err); err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		_ = response.Body.Close()
	}
	return nil
}

// playParent is a script that starts the operator.
func playParent([]string) error {
	child := exec.CommandContext(context.Background(), os.Args[0], "child")
	child.Stdout = os.Stdout
	return child.Run()
}

// playPreview is the command line.
func playPreview(args []string) error {
	if args[0] == "without-namespaces" {
		// The test has put this process in a user namespace, and the limit holds only there.
		if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
			return err
		}
	}
	return Local{Command: role("parent"), AllowNetwork: args[0] == "allow-network", Log: os.Stdout}.Run(context.Background(), http.NotFoundHandler())
}
