// Prepare builds the tools that the tests need, so that their first build shows its progress and
// counts against no test's time limit.
package main

import (
	"fmt"
	"os"

	"shardgate.dev/shardgate/internal/test/binaries"
)

func main() {
	for _, tool := range []binaries.Tool{binaries.Etcd, binaries.APIServer, binaries.SampleController, binaries.ControllerManager} {
		if _, err := tool.Path(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
}
