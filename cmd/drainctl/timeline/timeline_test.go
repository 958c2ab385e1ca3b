package timeline

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
)

func entered(step string) types.HistoryEvent {
	return types.HistoryEvent{Type: types.HistoryEventTypeTaskStateEntered, StateEnteredEventDetails: &types.StateEnteredEventDetails{Name: &step}}
}

func exited(step, output string) types.HistoryEvent {
	return types.HistoryEvent{Type: types.HistoryEventTypeTaskStateExited, StateExitedEventDetails: &types.StateExitedEventDetails{Name: &step, Output: &output}}
}

var (
	failed = types.HistoryEvent{Type: types.HistoryEventTypeExecutionFailed, ExecutionFailedEventDetails: &types.ExecutionFailedEventDetails{
		Error: new("DrainBlocked"), Cause: new(`{"errorMessage": "a budget", "errorType": "DrainBlocked"}`),
	}}
	redriven = types.HistoryEvent{Type: types.HistoryEventTypeExecutionRedriven}
)

// read gives each event a second of its own, and returns the phases with their first and last.
func read(events ...types.HistoryEvent) (*Timeline, []string) {
	var story Timeline
	for i, event := range events {
		event.Id, event.Timestamp = int64(i+1), new(time.Unix(int64(i+1), 0))
		story.Add(event)
	}
	var phases []string
	for _, p := range story.Phases {
		phases = append(phases, fmt.Sprintf("%d-%d %s x%d: %s", p.StartedAt.Unix(), p.EndedAt.Unix(), p.Step, p.Visits, p.Summary))
	}
	return &story, phases
}

func TestVisitsMergeIntoPhases(t *testing.T) {
	story, got := read(
		entered("EvictBatch"), exited("EvictBatch", `{"summary": "first"}`),
		entered("Notify"), exited("Notify", `{"summary": "first"}`),
		entered("EvictBatch"), exited("EvictBatch", `{"summary": "second"}`),
		entered("CheckPods"), exited("CheckPods", `{"summary": "second", "error": {"Error": "Lambda.Unknown"}}`),
		entered("NeedsAttention"), failed,
	)
	want := []string{
		"1-6 EvictBatch x2: second", "7-8 CheckPods x1: the function failed with Lambda.Unknown", "9-10 NeedsAttention x1: failed with DrainBlocked",
	}
	if !slices.Equal(got, want) || !story.Ended || story.Cause != "a budget" {
		t.Errorf("got %q, ended %t by %q; want %q", got, story.Ended, story.Cause, want)
	}
}

func TestARedrivenTaskNeedNotBeEnteredAgain(t *testing.T) {
	passed := exited("NeedsAttention", `{"summary": "again"}`)
	for last, rest := range map[string][]types.HistoryEvent{
		"3-4 NeedsAttention x1: again":                    {passed},
		"4-5 NeedsAttention x1: again":                    {entered("NeedsAttention"), passed},
		"3-4 NeedsAttention x1: failed with DrainBlocked": {failed},
	} {
		story, got := read(append([]types.HistoryEvent{entered("NeedsAttention"), failed, redriven}, rest...)...)
		want := []string{"1-2 NeedsAttention x1: failed with DrainBlocked", "3-3 Redriven x1: the execution was redriven", last}
		if failedAgain := rest[0].Type == failed.Type; !slices.Equal(got, want) || story.Ended != failedAgain || (story.Error != "") != failedAgain {
			t.Errorf("got %q, ended %t with %q; want %q", got, story.Ended, story.Error, want)
		}
	}
}
