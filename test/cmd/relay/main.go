// The relay function stands in for a user's step. It posts its event to RELAY_URL, and answers as that does.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/aws/aws-lambda-go/lambda"
)

func main() {
	lambda.Start(func(event json.RawMessage) (json.RawMessage, error) {
		response, err := http.Post(os.Getenv("RELAY_URL"), "application/json", bytes.NewReader(event))
		if err != nil {
			return nil, err
		}
		defer func() { _ = response.Body.Close() }()
		answer, err := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return nil, errors.New(string(answer))
		}
		return answer, err
	})
}
