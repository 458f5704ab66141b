package admission

import (
	"errors"
	"log/slog"
	"net/http"
)

// The reasons for which a call fails. They are the values of a metric's label, and what a proxy tells its peer.
const (
	reasonNotAReview = "not_a_review"
	reasonTooLarge   = "too_large"
	reasonOverloaded = "overloaded"
	// reasonOwnerUnknown means that the proxy could not find out which shard has the object, or will get it.
	reasonOwnerUnknown = "owner_unknown"
	reasonHeld         = "held"
	// reasonMoving means that no proxy of the shard could say that its operator has the whole unit.
	reasonMoving     = "moving"
	reasonNoOperator = "no_operator"
)

// reasonHeader carries the reason of a failure. A peer tells a failure from the operator's own answer by it.
const reasonHeader = "Shardgate-Reason"

// failure is a call that no operator has judged. It is answered with an HTTP error and not with a refusal,
// so that the webhook's own failurePolicy decides what happens to the write.
type failure struct {
	reason string
	// owner is the shard that should have judged the call, if that is known.
	owner   string
	message string
}

func (f *failure) Error() string { return f.message }

// clearsSoon says whether the call is worth trying again, because a handover or an assignment is on its way.
func (f *failure) clearsSoon() bool {
	return f.reason == reasonMoving || f.reason == reasonOwnerUnknown
}

func (f *failure) statusCode() int {
	switch f.reason {
	case reasonNotAReview:
		return http.StatusBadRequest
	case reasonTooLarge:
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusInternalServerError // The API server quotes the text of a 500 to the user, but not that of a 503.
}

// logLevel keeps callers that send rubbish from filling the log.
func (f *failure) logLevel() slog.Level {
	if f.statusCode() < http.StatusInternalServerError {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

// writeFailure answers in plain text, which the API server quotes to the user.
func writeFailure(w http.ResponseWriter, err error) {
	failed, isFailure := errors.AsType[*failure](err)
	if !isFailure {
		failed = &failure{reason: reasonNoOperator, message: err.Error()}
	}
	w.Header().Set(reasonHeader, failed.reason)
	http.Error(w, messagePrefix+failed.message, failed.statusCode())
}

const messagePrefix = "shardgate: "
