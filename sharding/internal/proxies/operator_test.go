package proxies

import (
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

func TestWhoAttendsToARoot(t *testing.T) {
	root := rules.RootReference{GroupKind: rules.GroupKind{Kind: "Db"}, Namespace: "shop", Name: "orders"}
	assignment := &rules.ShardAssignment{ObjectMeta: metav1.ObjectMeta{Name: "orders", ResourceVersion: "1"}}
	all, elsewhere := []proxylease.Watch{{GroupKind: root.GroupKind}}, []proxylease.Watch{{GroupKind: root.GroupKind, Namespace: "other"}}
	lease, orders := []string{"leader"}, proxylease.NewPending([]string{"orders"})
	for name, c := range map[string]struct {
		operators []*proxylease.Operator
		lacks     string
	}{
		"no election":                   {[]*proxylease.Operator{{Watching: all}}, ""},
		"a leader and a standby":        {[]*proxylease.Operator{{Watching: all, Elects: lease, Leads: lease}, {Elects: lease, Unread: orders}}, ""},
		"no proxy":                      {nil, "is watching"},
		"a watch of another namespace":  {[]*proxylease.Operator{{Watching: elsewhere}}, "is watching"},
		"a candidate":                   {[]*proxylease.Operator{{Watching: all, Elects: lease}}, "holds the leader lease leader"},
		"a leader that does not watch":  {[]*proxylease.Operator{{Elects: lease, Leads: lease}, {Watching: all}}, "is watching"},
		"one of two leases":             {[]*proxylease.Operator{{Watching: all, Elects: lease, Leads: lease}, {Elects: []string{"second"}}}, "lease second"},
		"only the standby has read it":  {[]*proxylease.Operator{{Watching: all, Elects: lease, Leads: lease, Unread: orders}, {Watching: all}}, "has not read"},
		"a refused write":               {[]*proxylease.Operator{{Watching: all, Guarded: orders}}, "the guard has refused"},
		"a refused write of a standby":  {[]*proxylease.Operator{{Watching: all, Elects: lease, Leads: lease}, {Guarded: orders}}, "the guard has refused"},
		"a refused write elsewhere":     {[]*proxylease.Operator{{Watching: all, Guarded: proxylease.NewPending([]string{"users"})}}, ""},
		"a proxy that reports no state": {[]*proxylease.Operator{{Watching: all}, nil}, "too old"},
	} {
		var shard Shard
		for _, operator := range c.operators {
			shard.Proxies = append(shard.Proxies, &Proxy{
				Lease: &coordinationv1.Lease{}, Report: proxylease.Report{Reached: 1, Watches: all, Operator: operator},
			})
		}
		got := shard.Operator("canary").Unattended("canary", []rules.RootReference{root}, func(rules.RootReference) *rules.ShardAssignment { return assignment })
		if !strings.Contains(got, c.lacks) || (got == "") != (c.lacks == "") {
			t.Errorf("%s: got %q, want %q", name, got, c.lacks)
		}
	}
}
