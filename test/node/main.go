// Node runs the test node until it is interrupted, for trying Shardgate by hand in real Pods.
//
//	node [IMAGE=PROGRAM]...
//
// It imports Shardgate's image, and an image of each static program that is given.
package main

import (
	"fmt"
	"os"
	"strings"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/internal/test/node"
)

func main() { harness.Run(run) }

func run(t harness.T) {
	programs := map[string]string{}
	for _, arg := range os.Args[1:] {
		image, program, found := strings.Cut(arg, "=")
		if !found {
			t.Fatalf("usage: node [IMAGE=PROGRAM]...")
		}
		programs[image] = program
	}
	harness.Check(t, node.Available())
	n, err := node.Start(t.Context(), harness.AuditWrites)
	harness.Check(t, err)
	t.Cleanup(n.Stop)
	harness.Check(t, n.ImportShardgate(t.Context()))
	for image, program := range programs {
		harness.Check(t, n.ImportProgram(t.Context(), image, program))
	}

	fmt.Printf("The node is ready, with the image %s. Its logs are in %s. Press Ctrl-C to stop it.\n\n", node.ShardgateImage, n.Dir)
	fmt.Printf("  export KUBECONFIG=%s\n", n.ControlPlane.Kubeconfig)
	fmt.Printf("  %s images import ARCHIVE\n", strings.Join(n.Ctr(), " "))
	fmt.Printf("  %s curl http://POD_IP:PORT\n", strings.Join(n.Enter(), " "))
	<-t.Context().Done()
}
