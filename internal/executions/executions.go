// Package executions knows which drains an instance has had, and how they ended.
//
// A drain is usually one execution. After an upgrade it can be several: one whose graph today's functions cannot
// run hands the drain over to a successor. This package gives them as one drain, with the status of the last.
package executions

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// listLag is how long a new execution may be missing from Step Functions' list.
const listLag = time.Minute

// Drain is a drain's last execution, with the start time of its first.
type Drain struct {
	cloud.Execution
	// InstanceID and Trigger come from the name. One that a person chose tells neither.
	InstanceID string          `json:"instanceId,omitempty"`
	Trigger    trigger.Trigger `json:"trigger,omitempty"`
	// FirstARN is that of the earliest execution that was read.
	FirstARN string `json:"-"`
}

// Of returns the drain that begins with an execution.
func Of(execution cloud.Execution) Drain {
	id, kind := trigger.ParseExecutionName(execution.Name)
	return Drain{Execution: execution, InstanceID: id, Trigger: kind, FirstARN: execution.ARN}
}

// OnHook reports whether the drain is of an instance that the termination hook holds.
func (d Drain) OnHook() bool { return d.Trigger == trigger.Termination || d.Trigger == trigger.Final }

// Receipt returns that of a drain which was read by its ARN and has succeeded, or else the zero Receipt.
func (d Drain) Receipt() drain.Receipt {
	var output struct{ Receipt drain.Receipt }
	_ = json.Unmarshal([]byte(d.Output), &output) // Any other drain has no output.
	return output.Receipt
}

// Read returns the drain of an execution. One that Step Functions does not know has no Status.
func Read(ctx context.Context, aws *cloud.Account, arn string) (Drain, error) {
	execution, err := aws.Execution(ctx, arn)
	d := Of(execution)
	for err == nil && d.FailedWith == failure.HandedOver {
		execution, err = aws.Execution(ctx, Successor(d.ARN))
		// The successor was started before the stop, so if it is unknown it is only too new.
		execution.Status = cmp.Or(execution.Status, cloud.Running)
		execution.StartedAt = d.StartedAt
		d.Execution = execution
	}
	return d, err
}

// Drains is a list of drains, the newest first.
type Drains []Drain

// List returns the drains with a status, or with any for "", that were active since a time.
func List(ctx context.Context, aws *cloud.Account, stateMachineARN, status string, since, now time.Time) (Drains, error) {
	listed, err := aws.Executions(ctx, stateMachineARN, status, since)
	if err != nil {
		return nil, err
	}
	byARN, continues := map[string]cloud.Execution{}, map[string]bool{}
	for _, execution := range listed {
		byARN[execution.ARN], continues[Successor(execution.ARN)] = execution, true
	}
	var drains Drains
	for _, first := range listed {
		if continues[first.ARN] {
			continue
		}
		d := Of(first)
		for byARN[Successor(d.ARN)].ARN != "" {
			d.Execution = byARN[Successor(d.ARN)]
		}
		// The list does not say why an execution has ended. Whoever took a hand-over for the drain's
		// end would cancel a roll, or start a final drain.
		if d.Failed() && now.Sub(d.StoppedAt) < listLag {
			last, err := Read(ctx, aws, d.ARN)
			if err != nil {
				return nil, err
			}
			if last.ARN != d.ARN {
				d.Execution = last.Execution
			}
		}
		d.StartedAt = first.StartedAt
		drains = append(drains, d)
	}
	slices.SortStableFunc(drains, func(a, b Drain) int { return b.StartedAt.Compare(a.StartedAt) })
	return drains, nil
}

// Where returns the drains for which a condition holds.
func (drains Drains) Where(holds func(Drain) bool) Drains {
	return slices.DeleteFunc(slices.Clone(drains), func(d Drain) bool { return !holds(d) })
}

// OfHook returns an instance's drains on the hook. The first says how the instance stands: it is
// one that runs, or else the one that stopped last.
func (drains Drains) OfHook(instanceID string) Drains {
	own := drains.Where(func(d Drain) bool { return d.InstanceID == instanceID && d.OnHook() })
	ended := own.Where(func(d Drain) bool { return !d.Running() })
	slices.SortStableFunc(ended, func(a, b Drain) int { return b.StoppedAt.Compare(a.StoppedAt) })
	return append(own.Where(Drain.Running), ended...)
}

// longestKept is how much of a name goes into its successor's, which may have 80 characters.
const longestKept = 59

var successorName = regexp.MustCompile(`^(.{1,68})_continued([1-9]\d?)$`)

// HandOvers returns how many times a drain was handed over before it came to this execution.
func HandOvers(arn string) (count int) {
	if parts := successorName.FindStringSubmatch(cloud.ExecutionName(arn)); parts != nil {
		count, _ = strconv.Atoi(parts[2])
	}
	return count
}

// Successor returns the ARN of the one execution that may continue another. Step Functions refuses a name
// that is taken, so however often a drain is handed over from one execution, it goes on only once.
func Successor(arn string) string {
	name, count := cloud.ExecutionName(arn), HandOvers(arn)
	stem := name
	if count > 0 {
		stem = name[:strings.LastIndex(name, "_")]
	} else if len(name) > longestKept {
		stem = fmt.Sprintf("%.*s_%.4x", longestKept, name, sha256.Sum256([]byte(name)))
	}
	return fmt.Sprintf("%s%s_continued%d", strings.TrimSuffix(arn, name), stem, count+1)
}

// DrainName is the same for all the executions of one drain. It is the name of the first, unless that is very long.
func DrainName(arn string) string {
	successor := cloud.ExecutionName(Successor(arn))
	return successor[:strings.LastIndex(successor, "_")]
}

// TextIn returns what went into or came out of a Task, or "".
func TextIn(event types.HistoryEvent) string {
	switch event.Type {
	case types.HistoryEventTypeTaskStateEntered:
		return aws.ToString(event.StateEnteredEventDetails.Input)
	case types.HistoryEventTypeTaskStateExited:
		return aws.ToString(event.StateExitedEventDetails.Output)
	default:
		return ""
	}
}

// DocumentIn returns that as a drain document, or nil. Of a campaign's, it has the summary and what was caught.
func DocumentIn(event types.HistoryEvent) *drain.Document {
	var document drain.Document
	if json.Unmarshal([]byte(TextIn(event)), &document) != nil || document.Summary == "" {
		return nil
	}
	return &document
}

// SinceLastDocument returns the end of an execution's history, from the last event that has a document.
func SinceLastDocument(ctx context.Context, aws *cloud.Account, arn string) ([]types.HistoryEvent, error) {
	// A Task that was retried to its end has three events for each of its attempts.
	return aws.History(ctx, arn, 40, func(event types.HistoryEvent) bool { return DocumentIn(event) != nil })
}

// LastDocument returns that of an execution's last step, or nil if it has none.
func LastDocument(ctx context.Context, aws *cloud.Account, arn string) (*drain.Document, error) {
	events, err := SinceLastDocument(ctx, aws, arn)
	if len(events) == 0 {
		return nil, err
	}
	return DocumentIn(events[0]), err
}
