package fleet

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

	"shardgate.dev/shardgate/internal/heartbeat"
	"shardgate.dev/shardgate/rules"
	"shardgate.dev/shardgate/sharding/internal/roster"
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
)

// Conditions allow 32 KiB. An API server's error may quote more.
const maxMessage = 2000

// describe fills in the condition, the counts and the heartbeat of a course's status.
func (f *fleet) describe(object *rules.ShardRules, c *course) {
	status := &c.status
	reason, message := f.readiness(object, c)
	if reason == reasonJudging && status.ObservedGeneration == object.Generation && c.adopting == f.force.adopting && !heartbeat.Stopped(status) {
		return // A quick restart, or a unit that parts, changes nothing until the counts are whole again.
	}
	status.ObservedGeneration = object.Generation
	condition := metav1.Condition{
		Type: rules.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: object.Generation,
		Reason: reason, Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""),
	}
	if reason == reasonPlaced {
		condition.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&status.Conditions, condition)
	if f.open && status.Configuration != nil {
		f.describeShards(status)
	}
	if heartbeat.Due(status) || !equality.Semantic.DeepEqual(&object.Status, status) {
		status.LastHeartbeatTime = storedNow()
	}
}

// storedNow has no fraction of a second, so that it equals what the API server gives back.
func storedNow() *metav1.Time { return &metav1.Time{Time: time.Now().Truncate(time.Second)} }

func (f *fleet) describeShards(status *rules.ShardRulesStatus) {
	noClientSince := map[string]*metav1.Time{}
	for _, shard := range status.Shards {
		noClientSince[shard.Name] = shard.NoClientSince
	}
	status.Moving, status.Held = f.tally.moving.total(), f.tally.units[""]
	status.Shards = nil
	for _, name := range status.Configuration.Shards {
		shard := rules.ShardStatus{
			Name: name, Units: f.tally.units[name], LiveProxies: int32(len(f.live[name].Proxies)),
			Unhealthy: f.tally.unhealthy[name], Unwatched: f.tally.unwatched[name],
		}
		if f.live[name].LacksClient() {
			shard.NoClientSince = cmp.Or(noClientSince[name], storedNow())
		}
		status.Shards = append(status.Shards, shard)
	}
	status.Splits = f.describeSplits()
}

// readiness gives the one thing that most needs the user's attention.
func (f *fleet) readiness(object *rules.ShardRules, c *course) (reason, message string) {
	if len(f.faults) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(f.faults)))
		return failing(f.faults[first], reasonRequestFailing), fmt.Sprintf("%s: %v", first, f.faults[first])
	}
	if text := f.outdatedText(); text != "" {
		return reasonRestored, text
	}
	switch {
	case object.DeletionTimestamp != nil:
		return reasonDeleting, fmt.Sprintf("deletion waits for %s: stop the operators of all shards, and only then start one without a proxy", f.proxiesText(func(string) bool { return true }))
	case c.invalid != nil && c.status.Configuration != nil:
		return failing(c.invalid, reasonInvalid), c.invalid.Error() + ". The last good configuration stays in force"
	case c.invalid != nil:
		return failing(c.invalid, reasonInvalid), c.invalid.Error()
	case errors.Is(c.incomplete, units.ErrKindMissing):
		return reasonKindMissing, c.incomplete.Error()
	case c.incomplete != nil:
		return failing(c.incomplete, reasonRequestFailing), c.incomplete.Error()
	case c.published == nil:
		return reasonJudging, "loading"
	case c.published.Draining:
		return f.drainingReadiness(c)
	case !f.applied(c.force):
		return reasonJudging, "judging the units"
	}
	return f.unitsReadiness(c)
}

func (f *fleet) drainingReadiness(c *course) (reason, message string) {
	reason, message = reasonChangingLinks, "all writes are fenced while the links change: "
	if c.published.DefaultShard != c.policy.Spec.DefaultShard {
		reason, message = reasonChangingDefault, "all writes are fenced while the default shard changes: "
	}
	if c.published.Revision == f.acknowledged {
		return reason, message + "assigning the roots"
	}
	return reason, message + "waiting for " + f.proxiesText(func(revision string) bool { return revision != c.published.Revision })
}

func (f *fleet) unitsReadiness(c *course) (reason, message string) {
	adoption := ""
	if c.adopting != "" {
		awaited := sets.New(c.published.Leases...).Delete(c.status.Adoption.Acquired...)
		adoption = fmt.Sprintf(". No other shard gets a unit until a proxy of %s has seen its operator acquire %s", c.adopting, strings.Join(sets.List(awaited), " and "))
	}
	t := f.tally
	if r := t.troubled.pick(); r != nil {
		return failing(r.trouble, reasonRequestFailing), fmt.Sprintf("cannot assign %s: %v", t.troubled.text(), r.trouble)
	}
	if r := t.doubted.pick(); r != nil {
		return failing(r.Doubt, reasonUndecided), fmt.Sprintf("cannot judge %s: %v", t.doubted.text(), r.Doubt)
	}
	if r := t.waiting.pick(); r != nil {
		return reasonWaiting, fmt.Sprintf("cannot move %s yet: waiting for %s%s", t.waiting.text(), r.Awaited, adoption)
	}
	if moving := t.moving.total(); moving > 0 {
		return reasonMoving, "handing over " + plural(int(moving), "unit", "units")
	}
	if r := t.unseen.pick(); r != nil {
		return reasonUnwatched, fmt.Sprintf("unwatched: %s. The operator of shard %s does not watch there: widen its watch, or change the rules", t.unseen.text(), r.Shard)
	}
	if reason, message := f.shardsReadiness(c.published.Shards); reason != "" {
		return reason, message + adoption
	}
	message = "every unit is where the rules put it, and its operator can write it"
	if len(f.describeSplits()) > 0 {
		message += ", but some objects are split between shards: see status.splits"
	}
	return reasonPlaced, message + adoption
}

// shardsReadiness says what keeps an operator from writing the units that its shard has. The reason is empty if nothing does.
func (f *fleet) shardsReadiness(shards []string) (reason, message string) {
	for _, name := range shards {
		count, shard := int(f.tally.units[name]), f.live[name]
		has := "shard " + name + " has " + plural(count, "unit", "units")
		switch {
		case count == 0:
		case len(shard.Proxies) == 0:
			return reasonNoProxy, has + " and no live proxy: start its operator, or change the rules"
		case !shard.HasClient():
			return reasonNoClient, has + ", and nothing lists or watches roots through its proxy: its operator is starting, is down, or goes around the proxy"
		case reason != "":
		case !shard.Opened(f.ledger.newest[name]), slices.ContainsFunc(shard.Proxies, func(p *roster.Proxy) bool { return !f.believes(p) }):
			reason, message = reasonOpening, "waiting for the proxies of "+name+" to open their fences"
		}
	}
	return reason, message
}

func failing(err error, otherwise string) string {
	if apierrors.IsForbidden(err) {
		return reasonForbidden
	}
	return otherwise
}

// proxiesText counts the proxies whose reported revision passes a test, and names their shards.
func (f *fleet) proxiesText(counts func(revision string) bool) string {
	count, shards := 0, sets.New[string]()
	for _, proxy := range f.roster {
		if counts(proxy.Report.Configuration) {
			count++
			shards.Insert(proxy.Shard)
		}
	}
	if count == 0 {
		return "the proxies"
	}
	return plural(count, "proxy", "proxies") + " of " + strings.Join(sets.List(shards), " and ")
}

func (e *examples) text() string {
	if others := len(e.byLead) - 1; others > 0 {
		return e.pick().Lead.String() + " and " + plural(others, "other unit", "other units")
	}
	return e.pick().Lead.String()
}

func plural(count int, one, many string) string {
	if count == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", count, many)
}

func (f *fleet) logReadiness(before, after rules.ShardRulesStatus) {
	was, is := meta.FindStatusCondition(before.Conditions, rules.ConditionReady), meta.FindStatusCondition(after.Conditions, rules.ConditionReady)
	if is != nil && (was == nil || was.Reason != is.Reason || was.ObservedGeneration != is.ObservedGeneration) {
		f.log.Info("status", "generation", is.ObservedGeneration, "ready", is.Status, "reason", is.Reason, "message", is.Message)
	}
}
