package stepfunctions

import (
	"encoding/json"
	"strings"
	"time"
)

// Event is one entry of an execution's history.
type Event struct {
	ID   int
	Time time.Time
	Type string
	Details
}

// Details holds the fields of every type of event. Each type sets a few.
type Details struct {
	Name             string `json:"name,omitempty"`
	Input            string `json:"input,omitempty"`
	Output           string `json:"output,omitempty"`
	Error            string `json:"error,omitempty"`
	Cause            string `json:"cause,omitempty"`
	Resource         string `json:"resource,omitempty"`
	RoleARN          string `json:"roleArn,omitempty"`
	TimeoutInSeconds int    `json:"timeoutInSeconds,omitempty"`
	RedriveCount     int    `json:"redriveCount,omitempty"`
}

func (e *execution) add(eventType string, details Details) {
	e.History = append(e.History, Event{ID: len(e.History) + 1, Time: time.Now(), Type: eventType, Details: details})
}

// MarshalJSON writes the event as GetExecutionHistory does.
func (e Event) MarshalJSON() ([]byte, error) {
	previous := e.ID - 1
	if e.ID == 2 {
		previous = 0 // On AWS the first state does not point back to the execution's start.
	}
	wire := map[string]any{"id": e.ID, "previousEventId": previous, "timestamp": epoch(e.Time), "type": e.Type}
	switch {
	case strings.HasSuffix(e.Type, "StateEntered"):
		wire["stateEnteredEventDetails"] = e.Details
	case strings.HasSuffix(e.Type, "StateExited"):
		wire["stateExitedEventDetails"] = e.Details
	case e.Type != "LambdaFunctionStarted":
		wire[strings.ToLower(e.Type[:1])+e.Type[1:]+"EventDetails"] = e.Details
	}
	return json.Marshal(wire)
}

func epoch(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
