// Package timeline reads an execution's history as the story of a drain.
package timeline

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// The phases that are no step.
const (
	Redriven = "Redriven"
	Stopped  = "Stopped"
)

// notify begins the names of the Tasks that pass the document on unchanged, and so have nothing of
// their own to say.
const notify = "Notify"

// Phase is a run of visits to one step, with the waits between them.
type Phase struct {
	Step      string    `json:"step"`
	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt"`
	Visits    int       `json:"visits"`
	// Summary is the last visit's.
	Summary string `json:"summary"`
}

// Timeline is what the events so far have told. The zero value is ready for the first.
type Timeline struct {
	Phases []Phase
	// Document is the latest, or nil.
	Document *drain.Document
	// Ended says that the last event ended the execution. Error and Cause say why, unless it succeeded.
	Ended        bool
	Error, Cause string
	LastID       int64

	step      string // entered, and not yet left
	enteredAt time.Time
}

// Add takes the next event. If that ends a visit, it returns the visit.
func (t *Timeline) Add(event types.HistoryEvent) (Phase, bool) {
	at := aws.ToTime(event.Timestamp)
	t.LastID = event.Id
	if document := DocumentIn(event); document != nil {
		t.Document = document
	}
	switch event.Type {
	case types.HistoryEventTypeTaskStateEntered:
		t.step, t.enteredAt = aws.ToString(event.StateEnteredEventDetails.Name), at
	case types.HistoryEventTypeTaskStateExited:
		if step := aws.ToString(event.StateExitedEventDetails.Name); !strings.HasPrefix(step, notify) {
			return t.visit(step, at, summaryOf(DocumentIn(event))), true
		}
	case types.HistoryEventTypeExecutionRedriven:
		// The state that was cut short may run again without being entered again.
		t.Ended, t.Error, t.Cause, t.enteredAt = false, "", "", at
		return t.visit(Redriven, at, "the execution was redriven"), true
	case types.HistoryEventTypeExecutionSucceeded:
		t.Ended = true
	case types.HistoryEventTypeExecutionFailed:
		t.end(event.ExecutionFailedEventDetails.Error, event.ExecutionFailedEventDetails.Cause)
		return t.visit(cmp.Or(t.step, Stopped), at, "failed with "+t.Error), true
	case types.HistoryEventTypeExecutionAborted, types.HistoryEventTypeExecutionTimedOut:
		t.end(nil, nil)
		if details := event.ExecutionAbortedEventDetails; details != nil {
			t.end(details.Error, details.Cause)
		}
		t.enteredAt = at
		return t.visit(Stopped, at, cmp.Or(t.Cause, "the execution was stopped")), true
	}
	return Phase{}, false
}

func (t *Timeline) end(name, cause *string) {
	t.Ended, t.Error, t.Cause = true, aws.ToString(name), messageIn(aws.ToString(cause))
}

func (t *Timeline) visit(step string, endedAt time.Time, summary string) Phase {
	visit := Phase{Step: step, StartedAt: timing.Earliest(t.enteredAt, endedAt), EndedAt: endedAt, Visits: 1, Summary: summary}
	if last := len(t.Phases) - 1; last >= 0 && t.Phases[last].Step == step {
		phase := &t.Phases[last]
		phase.EndedAt, phase.Summary, phase.Visits = endedAt, summary, phase.Visits+1
	} else {
		t.Phases = append(t.Phases, visit)
	}
	return visit
}

// summaryOf minds that a Catch passes on the summary of the step before.
func summaryOf(document *drain.Document) string {
	switch {
	case document == nil:
		return "its output is no drain document"
	case document.Caught != nil && slices.Contains(failure.Names, failure.Name(document.Caught.Error)):
		return "needs attention: " + failure.Caught(document.Caught.Error, document.Caught.Cause).What
	case document.Caught != nil:
		return "the function failed with " + document.Caught.Error
	default:
		return document.Summary
	}
}

// DocumentIn returns the drain document that went into or came out of a Task, or nil.
func DocumentIn(event types.HistoryEvent) *drain.Document {
	var text *string
	switch event.Type {
	case types.HistoryEventTypeTaskStateEntered:
		text = event.StateEnteredEventDetails.Input
	case types.HistoryEventTypeTaskStateExited:
		text = event.StateExitedEventDetails.Output
	default:
		return nil
	}
	var document drain.Document
	if json.Unmarshal([]byte(aws.ToString(text)), &document) != nil || document.Summary == "" {
		return nil
	}
	return &document
}

// messageIn unwraps the cause of a function's error, which Lambda writes as JSON.
func messageIn(cause string) string {
	var thrown struct{ ErrorMessage string }
	if json.Unmarshal([]byte(cause), &thrown) != nil || thrown.ErrorMessage == "" {
		return cause
	}
	return thrown.ErrorMessage
}
