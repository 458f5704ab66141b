package admission

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"time"
	"unique"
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

// askOperator has this proxy's own operator judge a call. The operator must have the object's unit from before the call
// until after it. A verdict that was reached while the unit left is thrown away.
func (s *Server) askOperator(ctx context.Context, c *call, judge owner) (*answer, *failure) {
	grant, holds := s.holds(judge)
	if !holds {
		return nil, notWhole(judge.Shard)
	}
	result, err := send(s.operator, c.requestTo(ctx, s.Operator))
	if err != nil {
		return nil, &failure{reason: reasonNoOperator, message: fmt.Sprintf("its webhook server cannot be reached: %v", err)}
	}
	if still, holds := s.holds(judge); !holds || still != grant {
		return nil, notWhole(judge.Shard)
	}
	s.series.Reviews.WithLabelValues(verdictOf(c, result)).Inc()
	return result, nil
}

// holds says whether the operator has enough of the unit to judge. For its own write an open fence is enough: it has
// read the children by then, and an operator that writes from within its watch loop reads on only after the write.
func (s *Server) holds(judge owner) (grant int64, holds bool) {
	if judge.Root == nil {
		return 0, true
	}
	progress := s.Assignments.Progress(unique.Make(*judge.Root))
	return progress.Grant, progress.Read || progress.Open && judge.Writes
}

func notWhole(shard string) *failure {
	return &failure{reason: reasonMoving, message: fmt.Sprintf("the operator of shard %s does not have all of the object's unit just now", shard)}
}

func verdictOf(c *call, result *answer) string {
	switch {
	case result.status == http.StatusNotFound:
		return verdictNotServed
	case result.status != http.StatusOK:
		return verdictError
	case c.isConversion():
		return verdictConverted
	}
	return result.verdict()
}
