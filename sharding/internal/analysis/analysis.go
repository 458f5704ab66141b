// Package analysis asks Prometheus, a webhook or Kayenta whether a rollout's step may pass. Each provider has one file. Start
// reading at Attempt.Run. An attempt is made once: package rollout decides whether to try again.
package analysis

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/rules"
)

const (
	defaultTimeout = 30 * time.Second
	maxMessage     = 400
)

var errNotOneProvider = errors.New("an analysis needs exactly one of prometheus, webhook and kayenta")

// Subject is the state of the rollout that is analysed, and the body of a webhook's request.
type Subject struct {
	Rollout    string             `json:"rollout"`
	ShardRules string             `json:"shardRules"`
	From       string             `json:"from"`
	To         string             `json:"to"`
	Step       int32              `json:"step"`
	Steps      int                `json:"steps"`
	Units      rules.RolloutUnits `json:"units"`
	// Moved has the lead of each unit that the rollout has moved so far, in this step or an earlier one.
	Moved []rules.RootReference `json:"moved"`
}

// SubjectOf describes a rollout at its current step.
func SubjectOf(rollout *rules.ShardRollout, moved []rules.RootReference) Subject {
	return Subject{
		Rollout:    rollout.Name,
		ShardRules: rollout.Spec.ShardRules,
		From:       rollout.Spec.From,
		To:         rollout.Spec.To,
		Step:       rollout.Status.Step,
		Steps:      len(rollout.Spec.Steps),
		Units:      rollout.Status.Units,
		Moved:      moved,
	}
}

// Attempt is one request to an analysis's server.
type Attempt struct {
	Analysis    rules.Analysis
	Subject     Subject
	Credentials Credentials
	// Execution is the Kayenta run to poll. Without one, a run is started.
	Execution *rules.KayentaExecution
}

// Verdict is what an attempt found.
type Verdict struct {
	Outcome rules.AnalysisOutcome
	Message string
	// Execution is the Kayenta run that the next attempt polls.
	Execution *rules.KayentaExecution
}

func verdict(outcome rules.AnalysisOutcome, format string, args ...any) Verdict {
	return Verdict{Outcome: outcome, Message: fmt.Sprintf(format, args...)}
}

// Run makes the attempt. If anything goes wrong, the outcome is Error and never Passed.
func (a Attempt) Run(ctx context.Context) Verdict {
	timeout := ptr.Deref(a.Analysis.Timeout, metav1.Duration{Duration: defaultTimeout}).Duration
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	found, err := a.ask(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("no answer within the timeout of %s", timeout)
	}
	if err != nil {
		found.Outcome, found.Message = rules.AnalysisError, err.Error()
	}
	found.Message = fmt.Sprintf("%.*s", maxMessage, oneLine(a.Credentials.redact(found.Message)))
	return found
}

// oneLine makes a server's text safe to print on a terminal, which would obey its control characters.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || r == utf8.RuneError || !unicode.IsPrint(r) }), " ")
}

func (a Attempt) ask(ctx context.Context) (Verdict, error) {
	client, closeClient, err := a.Credentials.client()
	if err != nil {
		return Verdict{Execution: a.Execution}, err
	}
	defer closeClient()
	switch {
	case a.Analysis.Prometheus != nil:
		return askPrometheus(ctx, client, a.Analysis.Prometheus, a.Subject)
	case a.Analysis.Webhook != nil:
		return askWebhook(ctx, client, a.Analysis.Webhook, a.Subject)
	case a.Analysis.Kayenta != nil && a.Execution == nil:
		return startKayenta(ctx, client, a.Analysis.Kayenta, a.Subject)
	case a.Analysis.Kayenta != nil:
		return pollKayenta(ctx, client, a.Analysis.Kayenta, a.Execution)
	}
	return Verdict{}, errNotOneProvider
}

// Provider names the kind of server that an analysis asks.
func Provider(analysis rules.Analysis) string {
	switch {
	case analysis.Prometheus != nil:
		return "prometheus"
	case analysis.Webhook != nil:
		return "webhook"
	default:
		return "kayenta"
	}
}

// Validate returns an error for an analysis that could never succeed, so that the rollout is refused before it moves a unit.
func Validate(analysis rules.Analysis) error {
	if analysis.Timeout != nil && analysis.Timeout.Duration <= 0 {
		return errors.New("timeout must be above 0")
	}
	providers := []bool{analysis.Prometheus != nil, analysis.Webhook != nil, analysis.Kayenta != nil}
	switch {
	case len(slices.DeleteFunc(providers, func(set bool) bool { return !set })) != 1:
		return errNotOneProvider
	case analysis.Prometheus != nil:
		if _, err := compilePass(analysis.Prometheus.Pass); err != nil {
			return fmt.Errorf("prometheus.pass: %w", err)
		}
		return validateURL("prometheus.address", analysis.Prometheus.Address)
	case analysis.Webhook != nil:
		return validateURL("webhook.url", analysis.Webhook.URL)
	default:
		return validateURL("kayenta.address", analysis.Kayenta.Address)
	}
}

// validateURL keeps the URL out of its errors, because it may hold a password.
func validateURL(field, text string) error {
	parsed, err := url.Parse(text)
	if err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || parsed.Host == "" {
		return fmt.Errorf("%s is not a URL: write it as http://host:port or https://host:port", field)
	}
	if parsed.User != nil {
		return fmt.Errorf("%s holds credentials: put them in a Secret, and name it in secretName", field)
	}
	return nil
}
