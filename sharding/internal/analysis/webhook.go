package analysis

import (
	"context"
	"fmt"
	"net/http"

	"shardgate.dev/shardgate/rules"
)

func askWebhook(ctx context.Context, client *http.Client, webhook *rules.WebhookAnalysis, subject Subject) (Verdict, error) {
	request, err := newPost(ctx, webhook.URL, subject)
	if err != nil {
		return Verdict{}, err
	}
	response, err := client.Do(request)
	if err != nil {
		return Verdict{}, err
	}
	// The body is not reported. Otherwise the author of a rollout could use its status to read any URL that the controller can reach.
	_ = response.Body.Close()

	switch code := response.StatusCode; {
	case code/100 == 2:
		return verdict(rules.AnalysisPassed, "the webhook answered %s", response.Status), nil
	case code/100 == 4 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests:
		return verdict(rules.AnalysisFailed, "the webhook answered %s", response.Status), nil
	default:
		return Verdict{}, fmt.Errorf("the webhook answered %s", response.Status)
	}
}
