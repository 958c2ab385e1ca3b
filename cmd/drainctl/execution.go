package main

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/timeline"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const (
	// redriveWindow is how long Step Functions allows a redrive, and how far back an instance is looked for.
	redriveWindow = 14 * 24 * time.Hour
	// recent is the longest that a hook can hold an instance.
	recent = 48 * time.Hour
	// patientAttempts rides out the low rate limits of Step Functions' read calls.
	patientAttempts = 8
)

var executionName = regexp.MustCompile(`^[^\s"\\:/*?<>{}\[\]]{1,80}$`)

// overview is an execution with the end of its history.
type overview struct {
	cloud.Execution
	InstanceID string          `json:"instanceId,omitempty"`
	Cluster    string          `json:"cluster,omitempty"`
	Node       string          `json:"node,omitempty"`
	Group      string          `json:"group,omitempty"`
	Policy     string          `json:"policy,omitempty"`
	Trigger    trigger.Trigger `json:"trigger,omitempty"`
	Outcome    drain.Outcome   `json:"outcome,omitempty"`
	Summary    string          `json:"summary,omitempty"`
	Error      string          `json:"error,omitempty"`
	Cause      string          `json:"cause,omitempty"`

	// document is empty if the history has none.
	document *drain.Document
}

// onHook reports whether the drain is one that a termination hook has started.
func (o overview) onHook() bool {
	return o.Trigger == trigger.Termination || o.Trigger == trigger.Final
}

func overviewOf(execution cloud.Execution, story *timeline.Timeline) overview {
	o := overview{Execution: execution, Error: story.Error, Cause: story.Cause, document: cmp.Or(story.Document, &drain.Document{})}
	o.InstanceID, o.Trigger, _ = trigger.ParseExecutionName(execution.Name)
	if d := story.Document; d != nil {
		o.InstanceID, o.Trigger = cmp.Or(d.Instance.ID, d.Request.InstanceID, o.InstanceID), d.Request.Trigger
		o.Cluster, o.Node, o.Summary = d.Cluster, cmp.Or(d.Node.Name, d.Request.Node), d.Summary
		if o.Group, o.Policy = cmp.Or(d.Instance.Group, d.Request.Group), d.Policy; d.Receipt != nil {
			o.Outcome = d.Receipt.Outcome
		}
	}
	return o
}

func (o overview) took() time.Duration { return cmp.Or(o.StoppedAt, time.Now()).Sub(o.StartedAt) }

func (s *stack) executions(ctx context.Context, status string, since time.Time) ([]cloud.Execution, error) {
	return s.aws.WithAttempts(patientAttempts).Executions(ctx, s.StateMachineARN, status, since)
}

// executionsOf returns an instance's executions of a status, or of any for "", newest first.
func (s *stack) executionsOf(ctx context.Context, instanceID, status string) ([]overview, error) {
	executions, err := s.executions(ctx, status, time.Now().Add(-redriveWindow))
	if err != nil {
		return nil, err
	}
	// One that was started in the console may have any name, and only its history tells.
	overviews, err := s.overviews(ctx, slices.DeleteFunc(executions, func(e cloud.Execution) bool {
		id, _, named := trigger.ParseExecutionName(e.Name)
		return named && id != instanceID
	}))
	overviews = slices.DeleteFunc(overviews, func(o overview) bool { return o.InstanceID != instanceID })
	slices.SortStableFunc(overviews, func(a, b overview) int { return b.StartedAt.Compare(a.StartedAt) })
	return overviews, err
}

// nameIn returns the name of the execution that a name or an ARN refers to.
func (s *stack) nameIn(reference string) (string, error) {
	name := strings.TrimPrefix(reference, cloud.ExecutionARN(s.StateMachineARN, ""))
	switch {
	case strings.HasPrefix(name, "arn:"):
		return "", misuse("%s is no execution of %s: check --stack, --region and --profile", reference, s)
	case !executionName.MatchString(name):
		return "", misuse("%q is not an instance ID, nor an execution's name or ARN", reference)
	default:
		return name, nil
	}
}

// find returns the execution that a name or an ARN refers to. Of an instance's, it returns the
// newest that is preferred, or else the newest.
func (s *stack) find(ctx context.Context, reference string, preferred func(overview) bool) (cloud.Execution, error) {
	if trigger.IsInstanceID(reference) {
		found, err := s.executionsOf(ctx, reference, "")
		if err != nil {
			return cloud.Execution{}, err
		}
		if len(found) == 0 {
			return cloud.Execution{}, fmt.Errorf("%s has no drain of %s in the last 14 days: see `drainctl list`", s, reference)
		}
		return found[max(0, slices.IndexFunc(found, preferred))].Execution, nil
	}
	name, err := s.nameIn(reference)
	if err != nil {
		return cloud.Execution{}, err
	}
	execution, err := s.aws.Execution(ctx, cloud.ExecutionARN(s.StateMachineARN, name))
	if err == nil && execution.Status == "" {
		err = fmt.Errorf("%s has no execution %s: take a name from `drainctl list`, or give an instance ID", s, name)
	}
	return execution, err
}

// overviews reads the end of each execution's history, a few at a time.
func (s *stack) overviews(ctx context.Context, executions []cloud.Execution) ([]overview, error) {
	overviews := make([]overview, len(executions))
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(4)
	for i, execution := range executions {
		readers.Go(func() error {
			events, err := s.history(ctx, execution.ARN, 20, func(event types.HistoryEvent) bool { return timeline.DocumentIn(event) != nil })
			var story timeline.Timeline
			for _, event := range events {
				story.Add(event)
			}
			overviews[i] = overviewOf(execution, &story)
			return err
		})
	}
	return overviews, readers.Wait()
}

// history returns the end of a history, oldest first, from the latest event that is far enough back.
func (s *stack) history(ctx context.Context, arn string, pageSize int32, farEnough func(types.HistoryEvent) bool) ([]types.HistoryEvent, error) {
	var events []types.HistoryEvent
	pages := sfn.NewGetExecutionHistoryPaginator(sfn.NewFromConfig(s.aws.WithAttempts(patientAttempts).Config()),
		&sfn.GetExecutionHistoryInput{ExecutionArn: &arn, ReverseOrder: true, MaxResults: pageSize})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		if last := slices.IndexFunc(page.Events, farEnough); last >= 0 {
			events = append(events, page.Events[:last+1]...)
			break
		}
		events = append(events, page.Events...)
	}
	slices.Reverse(events)
	return events, nil
}

// catchUp adds to a timeline the events that it has not seen, and returns the visits among them.
func (s *stack) catchUp(ctx context.Context, arn string, story *timeline.Timeline) ([]timeline.Phase, error) {
	pageSize := int32(20)
	if story.LastID == 0 {
		pageSize = 1000
	}
	events, err := s.history(ctx, arn, pageSize, func(event types.HistoryEvent) bool { return event.Id <= story.LastID })
	var visits []timeline.Phase
	for _, event := range events {
		if event.Id <= story.LastID {
			continue
		}
		if visit, ended := story.Add(event); ended {
			visits = append(visits, visit)
		}
	}
	return visits, err
}
