package analysis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/prometheus/client_golang/api"
	prometheusv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"shardgate.dev/shardgate/rules"
)

func askPrometheus(ctx context.Context, client *http.Client, prometheus *rules.PrometheusAnalysis, subject Subject) (Verdict, error) {
	passes, err := compilePass(prometheus.Pass)
	if err != nil {
		return Verdict{}, err
	}
	samples, err := query(ctx, client, prometheus.Address, expand(prometheus.Query, subject))
	if err != nil {
		return Verdict{}, err
	}
	var noVerdict error
	for _, sample := range samples {
		value := float64(sample.Value)
		if sample.Histogram != nil {
			noVerdict = errors.New("the query returned a histogram: reduce it to a number")
		} else if math.IsNaN(value) || math.IsInf(value, 0) {
			noVerdict = fmt.Errorf("the query returned %s", describe(sample))
		} else if passed, err := passes(value); err != nil {
			noVerdict = err
		} else if !passed {
			return verdict(rules.AnalysisFailed, "%s does not satisfy %s", describe(sample), prometheus.Pass), nil
		}
	}
	switch {
	case noVerdict != nil:
		return Verdict{}, noVerdict
	case len(samples) == 0:
		return Verdict{}, errors.New("the query returned nothing: if no series means 0, add `or vector(0)`")
	case len(samples) == 1:
		return verdict(rules.AnalysisPassed, "%s satisfies %s", describe(samples[0]), prometheus.Pass), nil
	default:
		return verdict(rules.AnalysisPassed, "all %d samples satisfy %s", len(samples), prometheus.Pass), nil
	}
}

func query(ctx context.Context, client *http.Client, address, promQL string) (model.Vector, error) {
	server, err := api.NewClient(api.Config{Address: address, Client: client})
	if err != nil {
		return nil, err
	}
	value, warnings, err := prometheusv1.NewAPI(server).Query(ctx, promQL, time.Time{})
	if err != nil {
		return nil, fmt.Errorf("querying Prometheus: %w", err)
	}
	for _, warning := range warnings {
		// Prometheus 2 sends hints on style as warnings. Any other warning may mean that series are missing.
		if !strings.HasPrefix(warning, "PromQL info") {
			return nil, fmt.Errorf("the result may be partial: %s", warning)
		}
	}
	switch value := value.(type) {
	case model.Vector:
		return value, nil
	case *model.Scalar:
		return model.Vector{{Value: value.Value}}, nil
	default:
		return nil, errors.New("the query must give a scalar or an instant vector: wrap a range in rate() or avg_over_time()")
	}
}

func describe(sample *model.Sample) string {
	if len(sample.Metric) == 0 {
		return sample.Value.String()
	}
	return fmt.Sprintf("%s for %s", sample.Value, sample.Metric)
}

const passCostLimit = 10_000

func compilePass(expression string) (func(result float64) (bool, error), error) {
	// As a double, result could not be compared with the 0 of `result == 0`.
	env, err := cel.NewEnv(cel.Variable("result", cel.DynType))
	if err != nil {
		return nil, err
	}
	checked, issues := env.Compile(expression)
	if issues.Err() != nil {
		return nil, fmt.Errorf("%s: write a comparison such as result < 0.01", issues.Errors()[0].Message)
	}
	program, err := env.Program(checked, cel.CostLimit(passCostLimit))
	if err != nil {
		return nil, err
	}
	passes := func(result float64) (bool, error) {
		value, _, err := program.Eval(map[string]any{"result": result})
		if err != nil {
			return false, fmt.Errorf("%w: result is a double, so calculate with 100.0 rather than 100", err)
		}
		passed, isBool := value.Value().(bool)
		if !isBool {
			return false, errors.New("it must be true or false: write a comparison such as result < 0.01")
		}
		return passed, nil
	}
	_, err = passes(1)
	return passes, err
}
