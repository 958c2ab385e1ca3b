package cloud

import (
	"context"
	"encoding/json"
	"fmt"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/lambda/types"
)

// FunctionError is the answer of a function that has thrown, crashed or timed out.
type FunctionError struct {
	Function string
	Payload  []byte
}

func (e FunctionError) Error() string {
	return fmt.Sprintf("function %s failed: %s", e.Function, e.Payload)
}

// Waking reports whether Lambda has refused a call because the function is not ready. That passes by itself, within minutes,
// although Lambda marks some of these as the caller's fault.
func Waking(err error) bool {
	return hasCode(err,
		"ResourceNotReadyException", "ResourceConflictException", "CodeArtifactUserPendingException", "SnapStartNotReadyException")
}

// Invoke calls one of the stack's functions, and reads its answer.
func (a *Account) Invoke(ctx context.Context, function string, question, answer any) error {
	payload, err := a.invoke(ctx, function, question)
	if err != nil {
		return err
	}
	return json.Unmarshal(payload, answer)
}

// InvokeAsync hands a call to Lambda, which makes it later and repeats it if it fails.
func (a *Account) InvokeAsync(ctx context.Context, function string, call any) error {
	payload, err := json.Marshal(call)
	if err != nil {
		return fmt.Errorf("write the call of %s: %w", function, err)
	}
	input := &lambda.InvokeInput{FunctionName: &function, Payload: payload, InvocationType: types.InvocationTypeEvent}
	_, err = lambda.NewFromConfig(a.config).Invoke(ctx, input)
	return err
}

// InvokeOnce calls a function that may run for as long as the context allows, and returns its answer.
func (a *Account) InvokeOnce(ctx context.Context, function string, question any) ([]byte, error) {
	patient := a.WithAttempts(1)
	patient.config.HTTPClient = WholeAnswers(awshttp.NewBuildableClient())
	return patient.invoke(ctx, function, question)
}

func (a *Account) invoke(ctx context.Context, function string, question any) ([]byte, error) {
	payload, err := json.Marshal(question)
	if err != nil {
		return nil, fmt.Errorf("write the input of %s: %w", function, err)
	}
	output, err := lambda.NewFromConfig(a.config).Invoke(ctx, &lambda.InvokeInput{FunctionName: &function, Payload: payload})
	if err != nil {
		return nil, err
	}
	if output.FunctionError != nil {
		return nil, FunctionError{function, output.Payload}
	}
	return output.Payload, nil
}
