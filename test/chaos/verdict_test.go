package chaos

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"
)

// verdict is what a history and the operators' logs say about the guarantees.
type verdict struct {
	violations []string
	// committed counts the operators' writes. Of them, whileDraining came after the drain had begun,
	// and afterArrival could be checked against what their operator had been shown.
	committed, whileDraining, afterArrival int
	// whileOverdue counts the writes that destroyed nothing, and lacked a child because its watch was overdue.
	whileOverdue int
	// secretsMoved counts the times that a Secret came to a shard with its root, and so had to be kept.
	secretsMoved, secretsLost int
	longestDrain              time.Duration
}

// replay replays a history.
type replay struct {
	verdict
	state
	candidates map[string][]candidate // by mark
	// members has the objects of each root, each with the revision since which it has been that root's.
	members map[key]map[key]uint64
	// arrivals has, for a root that has not been deleted since it reached its shard, what its unit was then.
	arrivals  map[key][]change
	arrivedAt map[key]time.Time
	// reborn has the roots that have ever been deleted. Their units part and join, so each root is judged alone.
	reborn map[key]bool
	shards map[key][]string // that have ever had a root
}

// candidate is an attempt that may be what committed.
type candidate struct {
	*operatorLog
	attempt
}

// judge checks a history, which must be in the order of its commits.
func judge(history []change, logs []*operatorLog) verdict {
	tr := &replay{
		state: newState(), candidates: map[string][]candidate{}, members: map[key]map[key]uint64{},
		arrivals: map[key][]change{}, arrivedAt: map[key]time.Time{}, reborn: map[key]bool{}, shards: map[key][]string{},
	}
	for _, d := range logs {
		for _, a := range d.attempts {
			if a.outcome != refused {
				tr.candidates[a.mark] = append(tr.candidates[a.mark], candidate{d, a})
			}
		}
	}
	for _, c := range history {
		if c.assignment != nil {
			tr.replayAssignment(c)
		} else {
			tr.replayObject(c)
		}
	}
	for _, d := range logs {
		for k, received := range d.received {
			tr.checkReceived(d, k, received)
		}
	}
	return tr.verdict
}

func (tr *replay) violate(guarantee int, format string, args ...any) {
	tr.violations = append(tr.violations, fmt.Sprintf("guarantee %d: ", guarantee)+fmt.Sprintf(format, args...))
}

// unitOf returns a root, with the others of its unit if they have always been together. A guest has not.
func (tr *replay) unitOf(root key) []key {
	name, _, _ := strings.Cut(root.name, "-spoke")
	lead := key{databases, root.namespace, name}
	roots := []key{lead, {dashboards, root.namespace, name}}
	for i := 0; tr.objects[spokeOf(lead, i)].uid != "" || tr.reborn[spokeOf(lead, i)]; i++ {
		roots = append(roots, spokeOf(lead, i))
	}
	if slices.ContainsFunc(roots, func(k key) bool { return tr.reborn[k] || tr.objects[k].uid == "" }) {
		return []key{root}
	}
	return roots
}

func (tr *replay) replayAssignment(c change) {
	before, next := tr.assignments[c.key], c.assignment
	tr.apply(c)
	tr.shards[c.key] = append(tr.shards[c.key], next.Shard)
	var from string
	if before.assignment != nil {
		from = before.assignment.Shard
		if before.assignment.Draining {
			tr.longestDrain = max(tr.longestDrain, c.seen.Sub(before.seen))
		}
	}
	switch {
	case c.deleted && tr.objects[c.key].uid == next.UID:
		tr.violate(2, "%s lost its assignment at revision %d", c.key, c.revision)
	case next.Shard == "" && next.Reason == "":
		tr.violate(2, "%s is held with no reason at revision %d", c.key, c.revision)
	case from != "" && from != next.Shard && !before.assignment.Draining:
		tr.violate(1, "%s went from %q to %q with no drain at revision %d", c.key, from, next.Shard, c.revision)
	}
	if from == next.Shard {
		return
	}
	delete(tr.arrivals, c.key)
	tr.arrivedAt[c.key] = c.seen
	if tr.objects[c.key].uid == next.UID {
		for _, root := range tr.unitOf(c.key) {
			for member := range tr.members[root] {
				tr.arrivals[c.key] = append(tr.arrivals[c.key], tr.objects[member])
				if member.resource == secrets && root == c.key && next.Shard != "" {
					tr.secretsMoved++
				}
			}
		}
	}
}

func (tr *replay) replayObject(c change) {
	before := tr.objects[c.key]
	if c.resource == secrets {
		tr.checkSecret(before, c)
	}
	switch isRoot := c.key == c.root; {
	case c.deleted && isRoot: // Only users delete roots.
		tr.reborn[c.key] = true
		delete(tr.arrivals, c.key)
	case c.isPassword(): // Only the sample operators write these, and they keep no operatorLog.
	case c.reconciledBy != before.reconciledBy:
		tr.checkStatus(c)
	case c.deleted:
		tr.checkWrite(c, string(c.uid))
	case c.stamp != before.stamp:
		tr.checkWrite(c, c.stamp)
	}

	tr.apply(c)
	if c.deleted || c.root != before.root {
		delete(tr.members[before.root], c.key)
	}
	if !c.deleted && c.root != before.root {
		if tr.members[c.root] == nil {
			tr.members[c.root] = map[key]uint64{}
		}
		tr.members[c.root][c.key] = c.revision
	}
}

// cameWithRoot says whether an object existed when its root reached its shard, and that root has not been deleted since.
func (tr *replay) cameWithRoot(object change) bool {
	return slices.ContainsFunc(tr.arrivals[object.root], func(arrived change) bool { return arrived.uid == object.uid })
}

// checkSecret is the end of guarantee 4: a Secret that came to a shard with its root keeps all its data,
// unless a user has deleted that root since.
func (tr *replay) checkSecret(before, c change) {
	if !tr.cameWithRoot(before) {
		return
	}
	var harm string
	for name, value := range before.data {
		if now, kept := c.data[name]; !kept || !bytes.Equal(now, value) {
			harm = "had a key that was replaced or dropped"
		}
	}
	if c.deleted {
		harm = "was deleted"
	}
	if harm != "" {
		tr.secretsLost++
		tr.violate(4, "%s %s at revision %d (%s)", c.key, harm, c.revision, c.seen.Format(time.StampMilli))
	}
}

// checkStatus is guarantee 1 for the sample operators, each of which writes its shard's name as its version.
func (tr *replay) checkStatus(c change) {
	if err := tr.mayWrite(c.reconciledBy, c); err != nil {
		tr.violate(1, "the sample operator of %s wrote %s at revision %d, %v", c.reconciledBy, c.key, c.revision, err)
	}
}

// checkWrite finds who made a write. Several unanswered deletes can have done it, and then one lawful one will do.
func (tr *replay) checkWrite(c change, mark string) {
	candidates := tr.candidates[mark]
	if i := slices.IndexFunc(candidates, func(s candidate) bool { return s.outcome == accepted }); i >= 0 {
		candidates = candidates[i : i+1]
	}
	if len(candidates) == 0 {
		tr.violate(1, "the write %s to %s committed at revision %d, though it was refused", mark, c.key, c.revision)
		return
	}
	tr.committed++
	if assignment := tr.assignments[c.root].assignment; assignment != nil && assignment.Draining {
		tr.whileDraining++
	}
	if len(tr.arrivals[c.root]) > 0 {
		tr.afterArrival++
	}
	var guarantee int
	var fault error
	for _, s := range candidates {
		if guarantee, fault = 1, tr.mayWrite(s.shard, c); fault == nil {
			guarantee, fault = 4, tr.wasShown(s, c)
		}
		if fault == nil {
			return
		}
	}
	tr.violate(guarantee, "%s wrote %s at revision %d (%s), %v", candidates[len(candidates)-1].name, c.key, c.revision, c.seen.Format(time.StampMilli), fault)
}

// mayWrite is guarantee 1: when the write commits, no root of the unit has been given to anyone else.
func (tr *replay) mayWrite(shard string, c change) error {
	for _, root := range tr.unitOf(c.root) {
		switch latest := tr.assignments[root]; {
		case latest.assignment == nil:
			return fmt.Errorf("when %s had no assignment", root)
		case latest.assignment.Shard != shard:
			return fmt.Errorf("when %s had been in shard %q since revision %d", root, latest.assignment.Shard, latest.revision)
		}
	}
	return nil
}

// wasShown is guarantee 4: while the write was on its way, the operator's cache had each child that came
// with the unit and is still part of it, at least as new as it was then. The fence opens just before the
// roots are shown, so only a delete of something that came with the unit needs its root too. Such a delete is
// also the only write that must wait for a watch that is overdue.
func (tr *replay) wasShown(s candidate, c change) error {
	committedBy := c.seen
	if s.outcome == accepted && s.answered.Before(committedBy) {
		committedBy = s.answered
	}
	destroys := c.deleted && tr.cameWithRoot(c)
	excused := false
	for _, arrived := range tr.arrivals[c.root] {
		if arrived.key == arrived.root && (!destroys || arrived.key != c.root) {
			continue
		}
		since, isMember := tr.members[arrived.root][arrived.key]
		if !isMember || since > arrived.revision || arrived.root != c.root && len(tr.unitOf(c.root)) == 1 {
			continue
		}
		if s.had(arrived, s.sent, committedBy) {
			continue
		}
		if excused = !destroys && s.wasOverdue(arrived.resource, tr.arrivedAt[c.root], committedBy); !excused {
			return fmt.Errorf("before it had been shown %s at version %d", arrived.key, arrived.revision)
		}
	}
	if excused {
		tr.whileOverdue++
	}
	return nil
}

// overdueAfter is how long a proxy keeps a fence shut for a watch that may have been closed for good.
const overdueAfter = 5 * time.Second

// wasOverdue says whether a watch was away for so long between a unit's arrival and a write, or just before.
// A client learns of the end of a watch later than the proxy does, so it is allowed a second less.
func (d *operatorLog) wasOverdue(resource string, arrived, written time.Time) bool {
	from := arrived.Add(-overdueAfter)
	away := written.Sub(from)
	for _, open := range d.watching[resource] {
		if open.start.Before(from) {
			open.start = from
		}
		if open.end.IsZero() || open.end.After(written) {
			open.end = written
		}
		away -= max(0, open.end.Sub(open.start))
	}
	return away >= overdueAfter-time.Second
}

// had says whether the cache had this version of an object, or a later one, at some time in a period.
func (d *operatorLog) had(object change, from, to time.Time) bool {
	for _, s := range slices.Backward(d.received[object.key]) {
		if !s.at.After(to) && !s.gone && s.uid == object.uid && s.version >= object.revision {
			return true
		}
		if s.at.Before(from) {
			break
		}
	}
	return false
}

// checkReceived is the part of guarantee 3 that holds at all times. awaitViews has the rest.
func (tr *replay) checkReceived(d *operatorLog, k key, received []receivedEvent) {
	var newest uint64
	for _, s := range received {
		if !s.gone && s.version < newest {
			tr.violate(3, "%s was shown %s at version %d after version %d", d.name, k, s.version, newest)
		}
		newest = max(newest, s.version)
	}
	object := tr.objects[k]
	_, rooted := tr.objects[object.root]
	alwaysRooted := k == object.root || rooted && !tr.reborn[object.root] && received[0].version >= tr.members[object.root][k]
	if alwaysRooted && !slices.Contains(tr.shards[object.root], d.shard) {
		tr.violate(3, "%s was shown %s, which its shard never had", d.name, k)
	}
}
