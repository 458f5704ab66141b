package analysis

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"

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
	defer func() { _ = response.Body.Close() }()

	answer := "the webhook answered " + response.Status
	if text := strings.TrimSpace(textOf(response)); text != "" {
		answer += ": " + text
	}
	switch code := response.StatusCode; {
	case code/100 == 2:
		return Verdict{Outcome: rules.AnalysisPassed, Message: answer}, nil
	case code/100 == 4 && code != http.StatusRequestTimeout && code != http.StatusTooManyRequests:
		return Verdict{Outcome: rules.AnalysisFailed, Message: answer}, nil
	default:
		return Verdict{}, errors.New(answer)
	}
}

// textOf returns what an answer says to a person: a body of plain text, or the field message of a JSON object. Nothing else is
// reported, because the author of a rollout can read its status, and can name any URL that the controller reaches.
func textOf(response *http.Response) string {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if mediaType != "text/plain" && mediaType != "application/json" {
		return ""
	}
	// A body that breaks off might end in a part of a credential, which would not be redacted.
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return ""
	}
	var object struct {
		Message string `json:"message"`
	}
	if json.Unmarshal(body, &object) == nil || mediaType != "text/plain" {
		return object.Message
	}
	return string(body)
}
