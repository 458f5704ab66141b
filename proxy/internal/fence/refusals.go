package fence

import (
	"slices"
	"sync"
	"time"

	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

const (
	// refusalRemembered outlasts the longest back-off of a work queue, 1,000 s, so a write that keeps failing stays in the report.
	refusalRemembered = 20 * time.Minute
	// These bound the log. Shared objects count as having one root between them.
	maxRefusalsPerRoot, maxRefusals = 5, 200
	// maxNameLength is the longest name that most objects can have. A refused write can claim any.
	maxNameLength = 253
)

// refusalLog holds the writes that were refused lately, for `shardgate explain`.
type refusalLog struct {
	mu     sync.Mutex           // guards latest
	latest []proxylease.Refusal // the latest first
}

func (l *refusalLog) note(verb string, refused refusedError, now time.Time) {
	next := proxylease.Refusal{Object: refused.object.Reported(), Verb: verb, Reason: string(refused.reason), Count: 1, Last: now}
	if len(refused.roots) > 0 {
		next.Root = refused.roots[0].Value()
	}
	if max(len(next.Object.String()), len(next.Root.String())) > 3*maxNameLength {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	ofRoot := 1
	l.latest = slices.DeleteFunc(l.latest, func(old proxylease.Refusal) bool {
		switch {
		case now.Sub(old.Last) > refusalRemembered:
			return true
		case old.Root != next.Root:
			return false
		case old.Object == next.Object && old.Verb == next.Verb && old.Reason == next.Reason:
			next.Count += old.Count
			return true
		}
		ofRoot++
		return ofRoot > maxRefusalsPerRoot
	})
	l.latest = slices.Insert(l.latest[:min(len(l.latest), maxRefusals-1)], 0, next)
}

// recent returns the latest refusal of every root, then the one before that, and so on.
// The report has room only for the first few dozen, and one noisy unit must not take it all.
func (l *refusalLog) recent(now time.Time) []proxylease.Refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	var rounds [maxRefusalsPerRoot][]proxylease.Refusal
	seen := map[rules.RootReference]int{}
	for _, refusal := range l.latest {
		if round := seen[refusal.Root]; now.Sub(refusal.Last) <= refusalRemembered {
			rounds[round] = append(rounds[round], refusal)
			seen[refusal.Root]++
		}
	}
	return slices.Concat(rounds[:]...)
}

// Refusals samples the writes that were refused lately.
func (f *Fence) Refusals() []proxylease.Refusal { return f.refusals.recent(time.Now()) }
