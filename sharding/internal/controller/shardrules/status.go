package shardrules

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/adoption"
	"shardgate.dev/shardgate/sharding/internal/inventory"
	"shardgate.dev/shardgate/sharding/internal/proxies"
	"shardgate.dev/shardgate/sharding/internal/units"
)

// The reasons of the Ready condition.
const (
	reasonPlaced          = "Placed"
	reasonDeleting        = "Deleting"
	reasonInvalid         = "InvalidRules"
	reasonForbidden       = "PermissionMissing"
	reasonRequestFailing  = "RequestFailing"
	reasonKindMissing     = "KindNotInstalled"
	reasonChangingLinks   = "ChangingLinks"
	reasonChangingDefault = "ChangingDefaultShard"
	reasonJudging         = "Judging"
	reasonUndecided       = "Undecided"
	reasonWaiting         = "Waiting"
	reasonMoving          = "Moving"
	reasonUnwatched       = "Unwatched"
	reasonNoProxy         = "NoProxy"
	reasonNoClient        = "NoClient"
	reasonOpening         = "Opening"
	reasonRestored        = "Restored"
	reasonStale           = "Stale"

	reasonPinBlocked       = string(rules.WarningPinBlocked)
	reasonBreakerTripped   = string(rules.WarningBreakerTripped)
	reasonAwaitingApproval = "AwaitingApproval"
)

// completeStatus fills in the conditions, the counts, the warnings and the heartbeat.
func (d *decision) completeStatus(object *rules.ShardRules, s state) {
	status := &d.status
	reason, message := d.readiness(object, s)
	if reason == reasonJudging && !d.unread && status.ObservedGeneration == object.Generation && d.rules.Adopting == s.units.Rules.Adopting && !heartbeat.Stopped(status) {
		return // After a quick restart, or when a unit has come apart, the status stays as it is until the counts are whole again.
	}
	status.ObservedGeneration = object.Generation
	ready := metav1.ConditionFalse
	if reason == reasonPlaced {
		ready = metav1.ConditionTrue
	}
	setConditions(status, ready, reason, message)
	if s.units.Loaded && status.Configuration != nil {
		s.setCounts(status)
	}
	// Until every unit has been judged, a warning could seem to be over, and would then be announced again.
	if s.units.Judged && d.rules.Configuration != nil {
		status.Warnings = s.warnings(object, d.rules)
	}
	if heartbeat.Due(status) || !equality.Semantic.DeepEqual(&object.Status, status) {
		status.LastHeartbeatTime = storedNow()
	}
}

// storedNow has no fraction of a second, so that it equals what the API server gives back.
func storedNow() *metav1.Time { return &metav1.Time{Time: time.Now().Truncate(time.Second)} }

func (s state) setCounts(status *rules.ShardRulesStatus) {
	noClientSince := map[string]*metav1.Time{}
	for _, shard := range status.Shards {
		noClientSince[shard.Name] = shard.NoClientSince
	}
	status.Moving, status.Held, status.Splits = s.units.Moving.Total(), s.units.Units[""], s.splits
	status.Shards = nil
	for _, name := range status.Configuration.Shards {
		shard := rules.ShardStatus{
			Name: name, Units: s.units.Units[name], LiveProxies: int32(len(s.proxies.Live[name].Proxies)),
			Unhealthy: s.units.Unhealthy[name], Unwatched: s.units.Unwatched[name], Admission: s.proxies.Live[name].Routing(),
			Pinned: s.units.Pinned[name], Busy: s.units.Busy[name], FailedOver: s.units.FailedOver[name], BreakerTripped: s.trips[name] != nil,
		}
		if s.proxies.Live[name].LacksClient() {
			shard.NoClientSince = cmp.Or(noClientSince[name], storedNow())
		}
		status.Shards = append(status.Shards, shard)
	}
}

// readiness returns the one thing that most needs the user's attention.
func (d *decision) readiness(object *rules.ShardRules, s state) (reason, message string) {
	if s.failure != nil {
		return reasonFor(s.failure, reasonRequestFailing), s.failure.Error()
	}
	for _, name := range slices.Sorted(maps.Keys(s.proxies.All)) {
		if proxy := s.proxies.All[name]; proxy.Outdated {
			return reasonRestored, fmt.Sprintf("etcd has been restored from a snapshot, and a proxy of %s has not noticed: restart its Pod, %s",
				proxy.Shard, ptr.Deref(proxy.Lease.Spec.HolderIdentity, "which holds Lease "+name))
		}
	}
	switch {
	case object.DeletionTimestamp != nil && len(object.Spec.Pods) > 0:
		return reasonDeleting, fmt.Sprintf("deletion waits while spec.pods gives Pods a proxy: run `shardgate remove %s`", object.Name)
	case object.DeletionTimestamp != nil:
		return reasonDeleting, fmt.Sprintf("deletion waits for %s: stop the operators of all shards, and only then start one without a proxy",
			s.describeProxies(func(*proxies.Proxy) bool { return true }))
	case d.invalid != nil && d.status.Configuration != nil:
		return reasonFor(d.invalid, reasonInvalid), d.invalid.Error() + ". The last good configuration stays in force"
	case d.invalid != nil:
		return reasonFor(d.invalid, reasonInvalid), d.invalid.Error()
	case d.unread && d.incomplete == nil:
		return reasonJudging, "reading the roots again, because the spec has a new expression or describes them differently. Until then only its pins are in force"
	case d.status.PendingEdit != nil:
		return reasonAwaitingApproval, describePending(object.Name, &d.status)
	case errors.Is(d.incomplete, units.ErrKindMissing):
		return reasonKindMissing, d.incomplete.Error()
	case d.incomplete != nil:
		return reasonFor(d.incomplete, reasonRequestFailing), d.incomplete.Error()
	case d.rules.Configuration == nil:
		return reasonJudging, "loading"
	case d.rules.Configuration.Draining:
		reason, message = s.drainingReadiness(d.rules)
		return s.withRestarts(d.rules.Configuration, reason, message)
	case !s.units.Applied(d.rules):
		return reasonJudging, "judging the units"
	}
	for _, tripped := range s.breakerWarnings(object.Name, d.rules.Configuration) {
		// Moving its units out is one remedy, so a shard that has none, or is giving some up, does not stall the rules.
		if s.units.Units[tripped.Shard] > 0 && s.units.Moving[tripped.Shard] == 0 {
			return reasonBreakerTripped, tripped.Message
		}
	}
	wasReady := object.Status.ObservedGeneration == object.Generation && meta.IsStatusConditionTrue(object.Status.Conditions, rules.ConditionReady)
	reason, message = s.unitsReadiness(d.rules.Configuration.Shards, adoption.Describe(d.rules.Configuration, d.status.Adoption), wasReady)
	return s.withRestarts(d.rules.Configuration, reason, message)
}

func (s state) drainingReadiness(active inventory.ActiveRules) (reason, message string) {
	reason, message = reasonChangingLinks, "all writes are fenced while the links change: "
	if active.Configuration.DefaultShard != active.Policy.Spec.DefaultShard {
		reason, message = reasonChangingDefault, "all writes are fenced while the default shard changes: "
	}
	revision := active.Configuration.Revision
	if revision == s.proxies.Acknowledged {
		return reason, message + "assigning the roots"
	}
	return reason, message + "waiting for " + s.describeProxies(func(proxy *proxies.Proxy) bool { return proxy.Report.Configuration != revision })
}

// unitsReadiness adds adoptionNote to the messages that an unfinished adoption may explain.
func (s state) unitsReadiness(shards []string, adoptionNote string, wasReady bool) (reason, message string) {
	if adoptionNote != "" {
		adoptionNote = ". " + adoptionNote
	}
	if unit := s.units.Failing.Example; unit != nil {
		return reasonFor(unit.WriteError, reasonRequestFailing), fmt.Sprintf("cannot assign %s: %v", describeUnits(s.units.Failing), unit.WriteError)
	}
	if unit := s.units.Undecided.Example; unit != nil {
		return reasonFor(unit.Doubt, reasonUndecided), fmt.Sprintf("cannot judge %s: %v", describeUnits(s.units.Undecided), unit.Doubt)
	}
	// A pin that only waits for an operator comes next, among the moves that wait.
	if i := slices.IndexFunc(s.blockedPins, func(unit *inventory.Record) bool { return unit.Awaited == "" }); i >= 0 {
		return reasonPinBlocked, s.blockedPins[i].PinBlocked
	}
	if unit := s.units.Waiting.Example; unit != nil {
		return reasonWaiting, fmt.Sprintf("cannot move %s yet: waiting for %s%s", describeUnits(s.units.Waiting), unit.Awaited, adoptionNote)
	}
	if moving := s.units.Moving.Total(); moving > 0 {
		return reasonMoving, "handing over " + plural(int(moving), "unit", "units")
	}
	if unit := s.units.Unseen.Example; unit != nil {
		return reasonUnwatched, fmt.Sprintf("unwatched: %s. The operator of shard %s does not watch there: widen its watch, or change the rules",
			describeUnits(s.units.Unseen), unit.Shard)
	}
	if reason, message := s.shardsReadiness(shards, wasReady); reason != "" {
		return reason, message + adoptionNote
	}
	message = "every unit is where the rules put it, and its operator can write it"
	if len(s.splits) > 0 {
		message += ", but some objects are split between shards: see status.splits"
	}
	return reasonPlaced, message + adoptionNote
}

// shardsReadiness says what keeps an operator from writing the units that its shard has. The reason is empty if nothing does.
func (s state) shardsReadiness(shards []string, wasReady bool) (reason, message string) {
	// A proxy that has just listed the assignments is ahead of the controller, which does not trust its report before it has checked it.
	// Such a report cannot make the rules ready, but rules that are ready stay so. If the check fails, the reason becomes Restored.
	isUnchecked := func(proxy *proxies.Proxy) bool { return !s.proxies.Trusts(proxy) }
	for _, name := range shards {
		count, shard := int(s.units.Units[name]), s.proxies.Live[name]
		has := "shard " + name + " has " + plural(count, "unit", "units")
		switch {
		case count == 0:
		case len(shard.Proxies) == 0:
			return reasonNoProxy, has + " and no live proxy: start its operator, or change the rules"
		case !shard.HasClient():
			return reasonNoClient, has + ", and nothing lists or watches roots through its proxy: its operator is starting, is down, or goes around the proxy"
		case reason != "":
		case !shard.Opened(s.occupied[name]), !wasReady && slices.ContainsFunc(shard.Proxies, isUnchecked):
			reason, message = reasonOpening, "waiting for the proxies of "+name+" to open their fences"
		}
	}
	return reason, message
}

func reasonFor(err error, unlessForbidden string) string {
	if apierrors.IsForbidden(err) {
		return reasonForbidden
	}
	return unlessForbidden
}

// describeProxies counts the proxies that pass a test, and names their shards.
func (s state) describeProxies(counts func(*proxies.Proxy) bool) string {
	count, shards := 0, sets.New[string]()
	for _, proxy := range s.proxies.All {
		if counts(proxy) {
			count++
			shards.Insert(proxy.Shard)
		}
	}
	if count == 0 {
		return "the proxies"
	}
	return plural(count, "proxy", "proxies") + " of " + strings.Join(sets.List(shards), " and ")
}

func describeUnits(sample inventory.Sample) string {
	if sample.Count > 1 {
		return sample.Example.Lead.String() + " and " + plural(sample.Count-1, "other unit", "other units")
	}
	return sample.Example.Lead.String()
}

func plural(count int, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", count, many)
}
