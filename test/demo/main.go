// Demo runs two versions of the sample operator side by side on a control plane of its own.
package main

import (
	"flag"
	"os"

	"shardgate.dev/shardgate/internal/test/harness"
)

func main() {
	keep := flag.Bool("keep", false, "stay up at the end, until interrupted")
	flag.Parse()
	harness.Run(func(t harness.T) {
		d := &demo{t: t, out: os.Stdout}
		d.play()
		if *keep {
			d.stayUp()
		}
	})
}
