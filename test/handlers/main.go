// Handlers is an operator for tests that acts on events, where the sample operator reconciles. It knows nothing of Shardgate.
// Its habits are those that make a live move unsafe:
//
//   - With --clean-up it takes DELETED for a real deletion, and destroys what it keeps outside the cluster.
//   - With --kopf it behaves as an operator built on kopf does. It tries a handler once for each event, runs a timer for each
//     Database until that is being deleted, holds a finalizer, and pauses while it sees a peer.
//
// A journal stands for the world outside the cluster, which no fence protects. Each line is VERSION ACTION NAME.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
)

func main() {
	o := operator{timers: map[string]context.CancelFunc{}}
	group := flag.String("group", "", "API group of the kind Database")
	journal := flag.String("journal", "", "file to append the actions to")
	stopDelay := flag.Duration("stop-delay", 0, "how long the timers go on after SIGTERM")
	exitAfter := flag.Duration("exit-after", 0, "how long to run before exiting, if not for ever")
	flag.StringVar(&o.version, "version", "", "version to report")
	flag.BoolVar(&o.cleansUp, "clean-up", false, "clean up on DELETED")
	flag.BoolVar(&o.likeKopf, "kopf", false, "behave as kopf does, with the ClusterKopfPeering that is named after the group")
	flag.Parse()

	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	check(err)
	config.QPS = -1
	client, err := dynamic.NewForConfig(config)
	check(err)
	o.databases = client.Resource(schema.GroupVersionResource{Group: *group, Version: "v1", Resource: "databases"})
	o.journal, err = os.OpenFile(*journal, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	check(err)

	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if *exitAfter > 0 {
		time.AfterFunc(*exitAfter, stop)
	}
	o.record("start", "-")
	if o.likeKopf {
		self := newPeer(client, *group, fmt.Sprint(o.version, "-", os.Getpid()))
		defer self.leave()
		if !self.awaitTurn(stopping) {
			return
		}
	}
	go o.run(context.Background())
	<-stopping.Done()
	time.Sleep(*stopDelay)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
