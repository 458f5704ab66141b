package admission

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"time"
	"unique"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

// What became of a call that an operator was asked to judge. They are the values of a metric's label.
const (
	verdictAllowed   = "allowed"
	verdictDenied    = "denied"
	verdictNotServed = "not_served"
	verdictError     = "error"
	verdictConverted = "converted"
)

var verdicts = []string{verdictAllowed, verdictDenied, verdictNotServed, verdictError, verdictConverted}

func newOperatorTransport() *http.Transport {
	return &http.Transport{
		IdleConnTimeout:     time.Minute,
		MaxIdleConnsPerHost: 16,
		DisableCompression:  true,
		// The connection stays on loopback, and the operator's certificate names its Service and not that address.
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
	}
}

// askOperator has this proxy's own operator judge a call. If root is not nil, the operator must have that root's
// whole unit from before the call until after it. A verdict that was reached while the unit left is thrown away.
func (s *Server) askOperator(ctx context.Context, c *call, root *rules.RootReference) (*answer, *failure) {
	grant, whole := s.holds(root)
	if whole {
		result, err := send(s.operator, c.requestTo(ctx, s.Operator))
		if err != nil {
			return nil, &failure{reason: reasonNoOperator, message: fmt.Sprintf("its webhook server cannot be reached: %v", err)}
		}
		if still, whole := s.holds(root); whole && still == grant {
			return s.conclude(c, result), nil
		}
	}
	if s.holdsUpDrain(ctx, c, *root) {
		return c.conflict(fmt.Sprintf("shard %q is handing this object's unit over", s.Assignments.Shard())), nil
	}
	return nil, &failure{reason: reasonMoving, message: fmt.Sprintf("the operator of shard %s does not have all of the object's unit just now", s.Assignments.Shard())}
}

func (s *Server) holds(root *rules.RootReference) (grant int64, whole bool) {
	if root == nil {
		return 0, true
	}
	return s.Assignments.HoldsWhole(unique.Make(*root))
}

// holdsUpDrain says whether a call is about a write of this proxy's operator, to a unit that the shard is losing.
// The handover waits until that write has been answered, so the call must not wait for the handover.
// The write is refused instead, as the fence would have done a moment later.
func (s *Server) holdsUpDrain(ctx context.Context, c *call, root rules.RootReference) bool {
	if !s.Assignments.DrainAwaitsWrite(unique.Make(root)) {
		return false
	}
	self, err := s.kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return err == nil && self.Status.UserInfo.Username == c.Request.UserInfo.Username
}

// conclude counts the operator's answer, and returns what the API server should get.
func (s *Server) conclude(c *call, result *answer) *answer {
	verdict := verdictError
	switch {
	case result.status == http.StatusNotFound:
		verdict = verdictNotServed
		if c.isAdmission() { // Another version has added this webhook, so this one has nothing against the write.
			result = c.allow()
		}
	case result.status == http.StatusOK && c.isConversion():
		verdict = verdictConverted
	case result.status == http.StatusOK:
		verdict = result.verdict()
	}
	s.series.Reviews.WithLabelValues(verdict).Inc()
	return result
}
