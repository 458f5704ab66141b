package harness

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/rules"
)

const (
	// A proxy reports that it has a client for one minute after each list.
	standInEvery = 20 * time.Second
	// No test has a namespace of this name, so the stand-in's lists show nothing and hold up no handover.
	standInNamespace = "stand-in"
)

// StandIn takes the operator's place behind a proxy, in a test that runs no operator. Such a test needs it because
// units move only to a shard in which some client lists or watches the roots. It lists one root kind now, at each
// later WaitReady, and every 20 s. It never watches.
func (p *Proxy) StandIn(t T) {
	t.Helper()
	if p.standIn != nil {
		return
	}
	p.WaitReady(t)
	p.standIn = func(ctx context.Context) { _ = p.cluster.ListRoots(ctx, p.rules, p.Dynamic) } // Some tests keep the proxy from answering.
	p.standIn(t.Context())

	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	go func() {
		for tick := time.Tick(standInEvery); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				p.standIn(ctx)
			}
		}
	}()
}

// ListRoots makes one list of a root kind through a proxy, which then counts as having a client for a minute.
func (c *Cluster) ListRoots(ctx context.Context, rulesName string, through dynamic.Interface) error {
	ctx, cancel := context.WithTimeout(ctx, standInEvery)
	defer cancel()
	var shardRules rules.ShardRules
	if err := c.Client.Get(ctx, client.ObjectKey{Name: rulesName}, &shardRules); err != nil {
		return err
	}
	if shardRules.Status.Configuration == nil {
		return errors.New("the rules are not in force")
	}
	for _, root := range shardRules.Status.Configuration.Links.Roots {
		mapping, err := c.Client.RESTMapper().RESTMapping(schema.GroupKind(root.GroupKind))
		if meta.IsNoMatchError(err) {
			continue
		} else if err != nil {
			return err
		}
		namespace := standInNamespace
		if mapping.Scope.Name() == meta.RESTScopeNameRoot {
			namespace = ""
		}
		_, err = through.Resource(mapping.Resource).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: standInNamespace})
		return err
	}
	return errors.New("no root kind is installed")
}
