package sharding

import (
	"fmt"
	"slices"

	"shardgate.dev/shardgate/rules"
)

// Admission says which version's webhooks judge a change to an object.
type Admission struct {
	// Shard is empty if the object's unit is held, or not assigned yet.
	Shard  string `json:"shard"`
	Reason string `json:"reason"`
}

// admissionOf words what the proxies do in admission.Server.ownerOf. It returns nil if none of them routes calls.
func admissionOf(x *Explanation, status *rules.ShardRulesStatus) *Admission {
	if !status.RoutesAdmission() {
		return nil
	}
	shard, why := status.Configuration.DefaultShard, "the default shard, since the object is in no unit"
	if x.Role == RoleRoot {
		shard, why = x.Shard, "which has its unit"
	} else if i := slices.IndexFunc(x.Links, func(root LinkedRoot) bool { return root.Exists }); i >= 0 {
		shard, why = x.Links[i].Shard, "which has "+x.Links[i].Root.String()
	}
	var judge rules.ShardStatus
	if i := slices.IndexFunc(status.Shards, func(s rules.ShardStatus) bool { return s.Name == shard }); i >= 0 {
		judge = status.Shards[i]
	}
	reason := fmt.Sprintf("judged by %s, %s", shard, why)
	switch {
	case shard == "":
		reason = "calls fail, since no shard has its unit"
	case x.Draining:
		reason = fmt.Sprintf("calls wait until the unit has left %s, and the next shard judges them", shard)
	case judge.Admission == rules.AdmissionNoWebhook:
		reason = fmt.Sprintf("calls pass, since the operator of %s has no webhook server", shard)
	case !judge.Admission.Routes():
		reason = fmt.Sprintf("calls can fail, since no proxy of %s routes them: run `shardgate doctor`", shard)
	}
	return &Admission{Shard: shard, Reason: reason}
}
