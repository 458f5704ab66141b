package units_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/test/harness"
	"shardgate.dev/shardgate/rules"
)

func TestRootsJoinAndLeaveALargeUnitUnnoticed(t *testing.T) {
	const size = 40
	f := newFleet(t)
	issuers, certificates := f.NewKind(t, "Issuer"), f.NewKind(t, "Certificate")
	certificate := certificates.Root()
	certificate.References = []rules.Reference{{Path: "spec.issuer", Kind: "Issuer"}}
	issuer := f.create(issuers.New(f.late, "shared"), "")
	var members []*unstructured.Unstructured
	for i := range size - 1 {
		members = append(members, f.create(certificates.New(f.late, fmt.Sprint("c", i)), "spec: {issuer: shared}"))
	}
	f.start(harness.NewRules(issuers.Root(), certificate))
	f.inform(stable, secrets, f.late)
	f.has(stable, issuer, members[0])
	awaitSize := func(want int32) {
		harness.Eventually(t, "the lead's assignment has the size", func() error {
			if got := f.assigned(issuer, stable).Unit; got.Size != -want {
				return fmt.Errorf("it has %+v", got)
			}
			return nil
		})
	}
	untouched := f.WaitShard(t, f.name, members[0], stable)

	writing, stop := context.WithCancel(t.Context())
	defer stop()
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for writing.Err() == nil && err == nil {
			err = f.check(only(stable), []*unstructured.Unstructured{issuer, members[0]})
		}
		return err
	})
	// One that comes from another shard is drained, and then has to settle.
	migrant := f.create(certificates.New(f.early, "migrant"), "")
	f.has(canary, migrant)
	f.Patch(t, migrant, f.expand(`{"spec": {"issuer": {"name": "shared", "namespace": "$late"}}}`))
	f.has(stable, migrant, f.create(certificates.New(f.late, "new"), "spec: {issuer: shared}"))
	awaitSize(size + 2)
	f.Patch(t, migrant, `{"spec": {"issuer": null}}`)
	harness.Check(t, f.Client.Delete(t.Context(), members[1]))
	f.has(canary, migrant)
	awaitSize(size)
	if stop(); writer.Wait() != nil {
		t.Errorf("a root that stayed was disturbed: %v", writer.Wait())
	}
	if now := f.WaitShard(t, f.name, members[0], stable); now.ResourceVersion != untouched.ResourceVersion {
		t.Errorf("the assignment of a root that stayed went from %+v to %+v", untouched.Spec.Unit, now.Spec.Unit)
	}

	f.edit(func(spec *rules.ShardRulesSpec) { spec.Rules = []rules.Rule{harness.NamespacesTo(canary, f.late)} })
	f.has(canary, issuer, members[0], members[size-2])
	if said := f.Shardgate(t, "explain", "certificates."+certificates.Group+"/c0", "-n", f.late); !strings.Contains(said.Stdout, "rule to-canary matches") {
		t.Errorf("explain does not give the lead's reason: %+v", said)
	}
}
