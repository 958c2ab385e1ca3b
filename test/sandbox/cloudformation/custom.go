package cloudformation

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

const maxResponseBytes = 4096

type customResponse struct {
	Status, Reason                                            string
	PhysicalResourceID, StackID, RequestID, LogicalResourceID string
	Data                                                      map[string]any
}

// callCustom sends a request to a custom resource's function and waits for its response. old is
// the resource before an Update.
func (s *Stack) callCustom(ctx context.Context, action string, r, old *Resource) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	bodies := make(chan []byte, 1)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil || request.Method != http.MethodPut {
			w.WriteHeader(http.StatusForbidden) // The real URL is presigned for PUT alone.
			return
		}
		select {
		case bodies <- body:
		default: // Only the first response counts.
		}
	})}
	go func() { _ = server.Serve(listener) }()
	// Shutdown lets the function have its 200, without which it would fail and be retried.
	defer func() { _ = server.Shutdown(ctx) }()

	requestID := uuidOf(rand.Text())
	request := map[string]any{
		"RequestType": action, "RequestId": requestID, "StackId": s.id.stackID(),
		"ResponseURL":  "http://" + listener.Addr().String() + "/" + requestID,
		"ServiceToken": text(r.Properties, "ServiceToken"), "ResourceType": r.Type, "LogicalResourceId": r.LogicalID,
		"ResourceProperties": stringify(r.Properties),
	}
	if old != nil {
		r.PhysicalID = old.PhysicalID
		request["OldResourceProperties"] = stringify(old.Properties)
	}
	if action != "Create" {
		request["PhysicalResourceId"] = r.PhysicalID
	}
	payload, err := json.Marshal(request)
	if err != nil {
		return err
	}
	done, err := s.cloud.Lambda.InvokeAsync(text(r.Properties, "ServiceToken"), payload)
	if err != nil {
		return err
	}

	timeout := time.Duration(number(r.Properties, "ServiceTimeout", 3600)) * time.Second
	select {
	case body := <-bodies:
		return r.accept(body, requestID, s.id.stackID())
	case <-done:
		// No response can come any more, so spare the caller the hour that CloudFormation would wait.
		if len(bodies) > 0 {
			return r.accept(<-bodies, requestID, s.id.stackID())
		}
	case <-time.After(timeout):
	case <-ctx.Done():
		return ctx.Err()
	}
	return errors.New("CloudFormation did not receive a response from the custom resource")
}

func (r *Resource) accept(body []byte, requestID, stackID string) error {
	var response customResponse
	if err := json.Unmarshal(body, &response); err != nil {
		return fmt.Errorf("invalid response: %w", err)
	}
	switch {
	case len(body) > maxResponseBytes:
		return fmt.Errorf("the response is longer than %d bytes", maxResponseBytes)
	case response.RequestID != requestID || response.StackID != stackID || response.LogicalResourceID != r.LogicalID:
		return errors.New("the response does not repeat the request's IDs")
	case response.PhysicalResourceID == "":
		return fmt.Errorf("invalid PhysicalResourceId (%s %s)", response.Status, response.Reason)
	case response.Status != "SUCCESS":
		r.PhysicalID = cmp.Or(r.PhysicalID, response.PhysicalResourceID)
		return fmt.Errorf("received response status [%s] from custom resource: %s", response.Status, response.Reason)
	}
	r.PhysicalID, r.Attributes = response.PhysicalResourceID, response.Data
	return nil
}

// stringify turns numbers and booleans into strings, as CloudFormation does for custom resources.
func stringify(value any) any {
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = stringify(item)
		}
		return items
	case map[string]any:
		object := map[string]any{}
		for key, item := range value {
			object[key] = stringify(item)
		}
		return object
	}
	return text(value)
}
