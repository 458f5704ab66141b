package overlay

import (
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// maxBacklog is how many writes may wait for one watch. A watch that falls further behind is ended, and its client resumes.
const maxBacklog = 4096

// change is one write, as a watch needs it. Its objects are shared, and must not be changed.
type change struct {
	before, after *unstructured.Unstructured
	version       uint64
}

// subscription is the queue of writes that one watch has yet to send. Adding to it never waits for the client.
type subscription struct {
	// ready has a value while there may be something to take.
	ready chan struct{}

	mu         sync.Mutex // guards the fields below
	queue      []change
	overflowed bool
}

func newSubscription() *subscription { return &subscription{ready: make(chan struct{}, 1)} }

func (s *subscription) add(c change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overflowed = s.overflowed || len(s.queue) == maxBacklog; !s.overflowed {
		s.queue = append(s.queue, c)
	}
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// take empties the queue, and says whether writes after those have been dropped.
func (s *subscription) take() (changes []change, overflowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes, s.queue = s.queue, nil
	return changes, s.overflowed
}
