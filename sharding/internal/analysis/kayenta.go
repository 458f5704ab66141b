package analysis

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"shardgate.dev/shardgate/rules"
)

const (
	defaultLifetimeMinutes = 5
	defaultPassScore       = 95
	// kayentaGrace is how long after its lifetime a run may take to be judged.
	kayentaGrace     = 10 * time.Minute
	kayentaSucceeded = "SUCCEEDED"
	maxExecutionID   = 128
)

// These types follow the package com.netflix.kayenta.standalonecanaryanalysis.domain.
type (
	kayentaRequest struct {
		Scopes               []kayentaScope    `json:"scopes"`
		Thresholds           kayentaThresholds `json:"thresholds"`
		LifetimeDurationMins int32             `json:"lifetimeDurationMins"`
	}
	kayentaScope struct {
		ScopeName          string `json:"scopeName"`
		ControlScope       string `json:"controlScope"`
		ControlLocation    string `json:"controlLocation"`
		ExperimentScope    string `json:"experimentScope"`
		ExperimentLocation string `json:"experimentLocation"`
	}
	kayentaThresholds struct {
		Pass     int32 `json:"pass"`
		Marginal int32 `json:"marginal"`
	}
	kayentaStarted struct {
		ID string `json:"canaryAnalysisExecutionId"`
	}
	kayentaStatus struct {
		Complete        bool   `json:"complete"`
		ExecutionStatus string `json:"executionStatus"`
		Result          struct {
			DidPassThresholds bool               `json:"didPassThresholds"`
			Message           string             `json:"canaryScoreMessage"`
			Judgements        []kayentaJudgement `json:"canaryExecutionResults"`
		} `json:"canaryAnalysisExecutionResult"`
	}
	kayentaJudgement struct {
		ExecutionStatus string `json:"executionStatus"`
	}
)

func lifetimeMinutes(kayenta *rules.KayentaAnalysis) int32 {
	return cmp.Or(kayenta.LifetimeMinutes, defaultLifetimeMinutes)
}

func kayentaURL(kayenta *rules.KayentaAnalysis, id string, parameters map[string]string) string {
	query := url.Values{}
	for name, value := range parameters {
		if value != "" {
			query.Set(name, value)
		}
	}
	return strings.TrimSuffix(kayenta.Address, "/") + "/standalone_canary_analysis/" + url.PathEscape(id) + "?" + query.Encode()
}

func startKayenta(ctx context.Context, client *http.Client, kayenta *rules.KayentaAnalysis, subject Subject) (Verdict, error) {
	score := cmp.Or(kayenta.PassScore, defaultPassScore)
	request, err := newPost(ctx, kayentaURL(kayenta, kayenta.CanaryConfigID, map[string]string{
		"application":              "shardgate",
		"metricsAccountName":       kayenta.MetricsAccount,
		"storageAccountName":       kayenta.StorageAccount,
		"configurationAccountName": kayenta.StorageAccount,
	}), kayentaRequest{
		Scopes: []kayentaScope{{
			ScopeName:    "default",
			ControlScope: subject.From, ControlLocation: subject.ShardRules,
			ExperimentScope: subject.To, ExperimentLocation: subject.ShardRules,
		}},
		// Kayenta fails a score that equals the marginal one, so the two must differ.
		Thresholds:           kayentaThresholds{Pass: score, Marginal: score - 1},
		LifetimeDurationMins: lifetimeMinutes(kayenta),
	})
	if err != nil {
		return Verdict{}, err
	}
	started, err := callKayenta[kayentaStarted](client, request)
	if err != nil {
		return Verdict{}, fmt.Errorf("starting a run of canary config %q: %w", kayenta.CanaryConfigID, err)
	}
	if started.ID == "" || len(started.ID) > maxExecutionID {
		return Verdict{}, errors.New("the answer has no canaryAnalysisExecutionId: check that the address is Kayenta's")
	}
	return running(&rules.KayentaExecution{ID: started.ID, Started: metav1.Now()}), nil
}

func running(execution *rules.KayentaExecution) Verdict {
	return Verdict{Outcome: rules.AnalysisRunning, Message: "Kayenta run " + execution.ID + " has not ended", Execution: execution}
}

// pollKayenta asks for the state of a run. After an error that may be temporary, the verdict keeps the run, so the next attempt
// polls it again. After any other error the next attempt starts a new run.
func pollKayenta(ctx context.Context, client *http.Client, kayenta *rules.KayentaAnalysis, execution *rules.KayentaExecution) (Verdict, error) {
	address := kayentaURL(kayenta, execution.ID, map[string]string{"storageAccountName": kayenta.StorageAccount})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return Verdict{}, err
	}
	status, err := callKayenta[kayentaStatus](client, request)
	limit := time.Duration(lifetimeMinutes(kayenta))*time.Minute + kayentaGrace
	// Kayenta gives a score of 0 when a judgement could not be made, and marks the whole run TERMINAL when a score is too low.
	// Only the status of each judgement tells an error from a failure.
	judged := len(status.Result.Judgements) > 0 && !slices.ContainsFunc(status.Result.Judgements, func(j kayentaJudgement) bool {
		return j.ExecutionStatus != kayentaSucceeded
	})
	switch {
	case errors.Is(err, errKayentaNotFound):
		return Verdict{}, fmt.Errorf("run %s: %w", execution.ID, err)
	case err != nil:
		return Verdict{Execution: execution}, fmt.Errorf("run %s: %w", execution.ID, err)
	case !status.Complete && time.Since(execution.Started.Time) > limit:
		return Verdict{}, fmt.Errorf("run %s did not end within %s", execution.ID, limit)
	case !status.Complete:
		return running(execution), nil
	case status.Result.DidPassThresholds && status.ExecutionStatus == kayentaSucceeded:
		return verdict(rules.AnalysisPassed, "run %s: %s", execution.ID, status.Result.Message), nil
	case !status.Result.DidPassThresholds && judged:
		return verdict(rules.AnalysisFailed, "run %s: %s", execution.ID, status.Result.Message), nil
	default:
		return Verdict{}, fmt.Errorf("run %s ended as %s with no judgement: see Kayenta's log", execution.ID, status.ExecutionStatus)
	}
}

var errKayentaNotFound = errors.New("404 Not Found from Kayenta: check the id, and that kayenta.standaloneCanaryAnalysis.enabled is set")

func callKayenta[Answer any](client *http.Client, request *http.Request) (answer Answer, err error) {
	request.Header.Set("Accept", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return answer, err
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.StatusCode == http.StatusNotFound:
		return answer, errKayentaNotFound
	case response.StatusCode/100 != 2:
		return answer, fmt.Errorf("%s from Kayenta", response.Status)
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return answer, fmt.Errorf("reading Kayenta's answer: %w", err)
	}
	return answer, nil
}
