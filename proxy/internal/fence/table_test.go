package fence

import (
	"strings"
	"testing"
	"unique"

	"shardgate.dev/shardgate/proxy/internal/assignments"
	"shardgate.dev/shardgate/rules"
)

func TestWriteTable(t *testing.T) {
	states := map[assignments.Ref]assignments.RootState{}
	root := func(name, foundUID string, state assignments.RootState) linkedRoot {
		ref := unique.Make(rules.RootReference{GroupKind: rules.GroupKind{Kind: "Database"}, Namespace: "ns", Name: name})
		states[ref] = state
		return linkedRoot{ref: ref, uid: foundUID}
	}
	var (
		ours      = root("ours", "1", assignments.RootState{Assigned: true, UID: "1", Shard: "canary", Ours: true, Open: true})
		settling  = root("settling", "1", assignments.RootState{Assigned: true, UID: "1", Shard: "canary", Ours: true, RootWaits: true})
		follower  = root("follower", "1", assignments.RootState{Assigned: true, UID: "1", Shard: "canary", Ours: true, Open: true, RootWaits: true})
		leaving   = root("leaving", "1", assignments.RootState{Assigned: true, UID: "1", Shard: "canary", Draining: true})
		remade    = root("remade", "2", assignments.RootState{Assigned: true, UID: "1", Shard: "canary", Ours: true, Open: true})
		theirs    = root("theirs", "1", assignments.RootState{Assigned: true, UID: "1", Shard: "stable"})
		held      = root("held", "1", assignments.RootState{Assigned: true, UID: "1"})
		fresh     = root("fresh", "1", assignments.RootState{})
		wasOurs   = root("was-ours", "", assignments.RootState{Shard: "canary", Ours: true})
		wasTheirs = root("was-theirs", "", assignments.RootState{Shard: "stable"})
		unknown   = root("unknown", "", assignments.RootState{})
	)
	const forwarded, notFound, conflict = "forwarded", "404", "409"
	for _, test := range []struct {
		name           string
		in             intent
		at             assignments.Snapshot
		update, remove string
		why            reason
	}{
		{name: "shared", update: forwarded, remove: forwarded},
		{name: "own unit", in: intent{stored: []linkedRoot{ours}}, update: forwarded, remove: forwarded},
		{name: "own unit beside an absent root", in: intent{stored: []linkedRoot{wasTheirs, ours}}, update: forwarded, remove: forwarded},
		{name: "not yet settled", in: intent{stored: []linkedRoot{settling}}, update: conflict, remove: notFound, why: reasonHandover},
		{name: "root that is not yet shown", in: intent{stored: []linkedRoot{settling}, isRoot: true}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "child of a root that waits for its lead", in: intent{stored: []linkedRoot{follower}}, update: forwarded, remove: notFound, why: reasonHandover},
		{name: "root not yet in the operator's watch", in: intent{stored: []linkedRoot{{ref: ours.ref, uid: "1", unseen: true}}}, update: forwarded, remove: notFound, why: reasonHandover},
		{name: "draining", in: intent{stored: []linkedRoot{leaving}}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "another shard's", in: intent{stored: []linkedRoot{theirs}}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "root made anew", in: intent{stored: []linkedRoot{remade}}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "root not yet assigned", in: intent{stored: []linkedRoot{fresh}}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "visible child", in: intent{stored: []linkedRoot{theirs}, showsChildren: true}, update: conflict, remove: notFound, why: reasonForeign},
		{name: "root of visible children", in: intent{stored: []linkedRoot{theirs}, isRoot: true, showsChildren: true}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "held, children visible", in: intent{stored: []linkedRoot{held}, showsChildren: true}, update: notFound, remove: notFound, why: reasonHidden},
		{name: "split", in: intent{stored: []linkedRoot{ours, theirs}}, update: conflict, remove: notFound, why: reasonSplit},
		{name: "linked to another shard", in: intent{stored: []linkedRoot{ours}, submitted: []linkedRoot{theirs}}, update: conflict, remove: conflict, why: reasonForeign},
		{name: "linked to a new root", in: intent{submitted: []linkedRoot{fresh}}, update: conflict, remove: conflict, why: reasonUnassigned},
		{name: "own orphan", in: intent{stored: []linkedRoot{wasOurs, unknown}}, update: forwarded, remove: forwarded},
		{name: "another shard's orphan", in: intent{stored: []linkedRoot{wasTheirs}}, at: assignments.Snapshot{DefaultShard: "canary"}, update: conflict, remove: notFound, why: reasonOrphan},
		{name: "old orphan", in: intent{stored: []linkedRoot{unknown}}, update: conflict, remove: notFound, why: reasonOrphan},
		{name: "old orphan in the default shard", in: intent{stored: []linkedRoot{unknown}}, at: assignments.Snapshot{DefaultShard: "canary"}, update: forwarded, remove: forwarded},
		{name: "lapsed", in: intent{stored: []linkedRoot{ours}}, at: assignments.Snapshot{Lapsed: true}, update: conflict, remove: conflict, why: reasonLapsed},
		{name: "shared while relinking", at: assignments.Snapshot{Relinking: true}, update: conflict, remove: conflict, why: reasonRelinking},
		{name: "shared while clients relist", at: assignments.Snapshot{Relisting: true}, update: forwarded, remove: conflict, why: reasonRelinking},
		{name: "Event while lapsed", in: intent{leaseOrEvent: true}, at: assignments.Snapshot{Lapsed: true}, update: forwarded, remove: forwarded},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.at.Shard, test.at.Roots = "canary", states
			for removes, want := range map[bool]string{false: test.update, true: test.remove} {
				test.in.removes = removes
				refused, got := writeTable(test.in, test.at), forwarded
				if refused != nil {
					if got = conflict; refused.notFound {
						got = notFound
					}
					if refused.reason != test.why || !strings.Contains(refused.message, `shard "canary"`) {
						t.Errorf("refused as %q with %q, want the reason %q and the shard's name", refused.reason, refused.message, test.why)
					}
				}
				if got != want {
					t.Errorf("with removes=%v the answer is %s, want %s", removes, got, want)
				}
			}
		})
	}
}
