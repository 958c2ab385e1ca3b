// A step of your own, for steps.beforeEviction: it silences a node's alerts in Alertmanager for an hour.
// Set ALERTMANAGER_URL in its environment, and build it for the runtime provided.al2023:
//
//	GOOS=linux GOARCH=arm64 go build -tags lambda.norpc -o bootstrap .
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
)

type input struct {
	Node      string `json:"node"`
	Execution string `json:"execution"`
}

type answer struct {
	RetryAfterSeconds int    `json:"retryAfterSeconds,omitempty"`
	Message           string `json:"message"`
}

func main() { lambda.Start(silence) }

// silence may be called twice for one drain. A second silence of the same node does no harm.
func silence(ctx context.Context, in input) (answer, error) {
	if in.Node == "" {
		return answer{Message: "the instance has no Node"}, nil
	}
	body, err := json.Marshal(map[string]any{
		"matchers": []any{map[string]any{"name": "node", "value": in.Node, "isRegex": false}},
		"startsAt": time.Now(), "endsAt": time.Now().Add(time.Hour), "createdBy": "node-drainer", "comment": in.Execution,
	})
	if err != nil {
		return answer{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("ALERTMANAGER_URL")+"/api/v2/silences", bytes.NewReader(body))
	if err != nil {
		return answer{}, errors.New("ALERTMANAGER_URL is not a URL")
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: 2 * time.Second}).Do(request)
	if err != nil {
		return answer{RetryAfterSeconds: 2, Message: "Alertmanager does not answer"}, nil
	}
	defer func() { _ = response.Body.Close() }()
	switch {
	case response.StatusCode == http.StatusOK:
		return answer{Message: "silenced " + in.Node + " for an hour"}, nil
	case response.StatusCode >= http.StatusInternalServerError:
		return answer{RetryAfterSeconds: 2, Message: "Alertmanager answered " + response.Status}, nil
	default:
		return answer{}, fmt.Errorf("the silence was refused with %s", response.Status)
	}
}
