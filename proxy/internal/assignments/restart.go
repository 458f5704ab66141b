package assignments

import "shardgate.dev/shardgate/rules"

// Restarter ends the operator's processes, for `handover: Restart`. Package restart implements it.
// The Tracker calls it with its lock held, and before any reader can see the change that is the reason.
type Restarter interface {
	// Dismiss cuts off every process that has made a request about objects, and begins to end it.
	Dismiss(why string)
	// Awaiting says whether a dismissed process may still be running.
	Awaiting() bool
	// CanRestart says whether a dismissed operator is replaced by a process that reads everything afresh.
	CanRestart() bool
}

// noRestarter is the Restarter of a Tracker that has been given none.
type noRestarter struct{}

func (noRestarter) Dismiss(string)   {}
func (noRestarter) Awaiting() bool   { return false }
func (noRestarter) CanRestart() bool { return false }

// UseRestarter must be called before the Tracker is configured.
func (t *Tracker) UseRestarter(restarter Restarter) { t.restarter = restarter }

// NoteSpec records the handover that the spec asks for. An older controller leaves that out of the configuration,
// and its moves must not reach the operator as deletions either.
func (t *Tracker) NoteSpec(handover rules.HandoverMode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.specHandover != handover {
		t.specHandover = handover
		t.NotifyReportChanged()
	}
}

// Restarts says whether the Tracker follows `handover: Restart`.
func (t *Tracker) Restarts() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.restarts()
}

func (t *Tracker) restarts() bool {
	return t.specHandover == rules.HandoverRestart || t.config != nil && t.config.Handover == rules.HandoverRestart
}

// BeforeHiding must be called before a watch is sent DELETED for an object that exists. That can happen with no move,
// as when an object is relabelled for another shard's root. Under Restart it closes the watch's connection.
func (t *Tracker) BeforeHiding(resource, namespace, name string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.restarts() {
		t.restarter.Dismiss("the shard no longer sees " + resource + " " + namespace + "/" + name)
	}
}

// dismissForLoss dismisses the operator if the change of an assignment hides a root that still exists, even for a moment.
func (t *Tracker) dismissForLoss(previous, next *Assignment) {
	deletedHere := next.deleted && !next.draining && next.shard == previous.shard
	replacedHere := next.givenTo(t.shard) && next.uid != previous.uid
	if t.restarts() && previous.givenTo(t.shard) && !deletedHere && !replacedHere {
		t.restarter.Dismiss(next.ref.Value().String() + " is leaving the shard")
	}
}

// dismissForLinks dismisses the operator for a change of links, which can hide any object.
// It says whether every client is then a new process, which has no cache that the fences must wait for.
func (t *Tracker) dismissForLinks(previous *rules.Configuration) (clientsAreNew bool) {
	if previous == nil { // The Restarter has dismissed the clients of an earlier proxy.
		return t.restarter.CanRestart()
	}
	if t.restarts() {
		t.restarter.Dismiss("the links in the rules have changed")
	}
	return t.restarts() && t.restarter.CanRestart()
}

// NoteOutage records that a write was refused because every fence was shut, through no fault of its own.
func (t *Tracker) NoteOutage() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refusedInOutage = true
	t.dismissAfterOutage()
}

// dismissAfterOutage restarts an operator that had such a write refused, once the fences are open again.
// Some operators, such as those built on kopf, never try a refused write again.
func (t *Tracker) dismissAfterOutage() {
	if !t.refusedInOutage || !t.serving() || !t.writable() {
		return
	}
	t.refusedInOutage = false
	if t.restarts() && t.restarter.CanRestart() {
		t.restarter.Dismiss("a write of its was refused while every fence was shut")
	}
}
