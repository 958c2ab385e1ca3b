package main

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// stepSlack is for a cold start before a step's own limit begins to count.
const stepSlack = 3 * time.Second

// cancelled is what cancel did.
type cancelled struct {
	InstanceID string   `json:"instanceId"`
	Stopped    []string `json:"stopped"`
	marks.Restored
	// Warnings tell of what will take the instance all the same.
	Warnings []string `json:"warnings,omitempty"`
}

func (c *cli) cancelCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cancel NODE|INSTANCE|CAMPAIGN",
		Short: "Stop a node's drains or a campaign, and return to service what was being drained",
		Long: `Stop a node's drains, wait until no step of theirs can still be running, and return the node to service.
Pods that have left stay away. A node that AWS is about to take does not return, and the exit code is then 1.
The drain of a spot notice is left running. One for a termination or for maintenance is stopped.

A campaign is stopped with its drains and its refresh. What it has done stays so, and drainctl retry goes on with the rest.`,
		Args: one("one node, instance or campaign"), RunE: c.onCampaignOr(c.cancelCampaign, c.onDrained(c.cancel)),
	}
}

func (c *cli) cancel(ctx context.Context, s *stack, instanceID string) error {
	drains, err := s.drainsOf(ctx, instanceID, "")
	if err != nil {
		return err
	}
	if notice := standingNotice(drains, time.Now()); notice != "" {
		return badNews("nothing was cancelled: %s", notice)
	}
	result := cancelled{InstanceID: instanceID, Stopped: []string{}}
	if err := c.stopDrains(ctx, s, drains, &result); err != nil {
		return err
	}
	result.Restored, err = s.returnOrFate(ctx, instanceID)
	if err != nil {
		return fmt.Errorf("its drains are stopped, but %s is not back in service: %w; `drainctl restore %[1]s` tries again",
			instanceID, s.explain(err))
	}
	return c.printRestored(result, instanceID, result.Restored, result.Warnings)
}

// stopDrains returns once no step can be running, not even of a drain that was stopped just before.
func (c *cli) stopDrains(ctx context.Context, s *stack, drains []overview, result *cancelled) error {
	var quietAt time.Time
	var stopped []overview
	for _, o := range drains {
		if o.Running() {
			if err := s.patient().Stop(ctx, o.ARN, "cancelled with drainctl by "+s.caller); err != nil {
				return err
			}
			result.Stopped = append(result.Stopped, o.Name)
			c.progress().line("stopped %s", o.Name)
			if window := o.document.Deadline; o.Trigger.Traits().Scheduled && !window.IsZero() {
				result.Warnings = append(result.Warnings, "AWS still plans maintenance from "+display.Stamp(window)+
					", which now gets no drain: `drainctl retry "+o.Name+"` brings it back")
			}
		} else if o.Status != cloud.Aborted || time.Since(o.StoppedAt) > time.Minute {
			continue
		}
		left, err := s.stepLeft(ctx, o.ARN)
		if err != nil {
			return err
		}
		quietAt, stopped = timing.Latest(quietAt, time.Now().Add(left)), append(stopped, o)
	}
	if wait := time.Until(quietAt); wait > time.Second {
		c.progress().line("waiting %s, until the step that was running must have ended", span(wait))
	}
	select {
	case <-time.After(time.Until(quietAt)):
	case <-ctx.Done():
		c.messages.line("the drains are stopped: `drainctl cancel %s` finishes the rest", result.InstanceID)
		return ctx.Err()
	}
	// That last step may have been a hand-over.
	var successors []overview
	for _, o := range stopped {
		successor, err := executions.Read(ctx, s.patient(), executions.Successor(o.ARN))
		if err != nil {
			return err
		}
		if successor.Running() {
			successors = append(successors, overview{Drain: successor, document: &drain.Document{}})
		}
	}
	if len(successors) == 0 {
		return nil
	}
	return c.stopDrains(ctx, s, successors, result)
}

// stepLeft returns how long after its execution's stop a step may still act. Step Functions does not stop a
// function, and one that was only starting would cordon the Node again. Both times are by AWS's clock.
func (s *stack) stepLeft(ctx context.Context, arn string) (left time.Duration, err error) {
	err = poll(ctx, pollEvery/4, func() (bool, error) {
		events, err := s.patient().History(ctx, arn, 20, func(e types.HistoryEvent) bool { return e.StateEnteredEventDetails != nil })
		if err != nil || len(events) < 2 {
			return err == nil, err
		}
		last, before := events[len(events)-1], events[0]
		if events[0].Type == types.HistoryEventTypeTaskStateEntered {
			for _, event := range events {
				if event.Type == types.HistoryEventTypeLambdaFunctionScheduled {
					before = event
				}
			}
			left = max(aws.ToTime(before.Timestamp).Add(timing.StepLimit+stepSlack).Sub(aws.ToTime(last.Timestamp)), stepSlack)
		}
		return last.ExecutionAbortedEventDetails != nil || last.ExecutionSucceededEventDetails != nil ||
			last.ExecutionFailedEventDetails != nil, nil
	})
	return left, err
}

// standingNotice tells of a notice from AWS that has yet to run out, however its drain has ended, or returns "".
// The Node's marks show most of these, but not that of a drain which failed before its cordon.
func standingNotice(drains []overview, now time.Time) string {
	for _, o := range drains {
		deadline := o.document.Request.Deadline
		takes := fmt.Sprintf("AWS takes %s at %s whatever we do", o.InstanceID, display.Stamp(deadline))
		switch {
		case !o.Trigger.Traits().Involuntary || o.document.Outcome == drain.Observed:
		case o.Running():
			return takes + ", and the drain " + o.Name + " gives its pods their notice"
		case !o.Trigger.Traits().AlreadyDown && deadline.After(now) && timing.Within(deadline, timing.LongestNotice, now):
			return takes + ", because of " + o.document.Why() + ", so its node does not return before then"
		}
	}
	return ""
}

// returnOrFate restores an instance, or says when AWS takes it. The restore function checks for itself, so this does
// without any read that the operator is not allowed.
func (s *stack) returnOrFate(ctx context.Context, instanceID string) (marks.Restored, error) {
	drains, _ := s.drainsOf(ctx, instanceID, "")
	if notice := standingNotice(drains, time.Now()); notice != "" {
		return marks.Restored{Finding: notice}, nil
	}
	if waits, _ := s.aws.Waits(ctx, instanceID); !waits {
		return s.restore(ctx, instanceID)
	}
	for _, o := range drains {
		answer := marks.Restored{Cluster: o.Cluster, Node: o.Node}
		switch {
		case o.OnHook() && o.Running():
			answer.Finding = "Auto Scaling cannot take a termination back. The instance goes when its drain " + o.Name + " ends"
			if limit := o.document.Hook.Limit; !limit.IsZero() {
				answer.Finding += ", and by " + display.Stamp(limit)
			}
			return answer, nil
		case o.OnHook() && o.Failed():
			answer.Finding = s.fateOf(ctx, o) + " `drainctl retry " + instanceID + "` resumes its drain"
			return answer, nil
		}
	}
	const finding = "it is on a lifecycle hook, and Auto Scaling cannot take a termination back: it goes when that hook ends"
	return marks.Restored{Finding: finding}, nil
}

func (s *stack) restore(ctx context.Context, instanceID string) (answer marks.Restored, err error) {
	err = s.aws.Invoke(ctx, config.FunctionName(s.Name, "restore"), marks.RestoreOrder{InstanceID: instanceID}, &answer)
	return answer, err
}

// printRestored prints a result that holds the restore function's answer, and is bad news unless the node is in service.
func (c *cli) printRestored(result any, instanceID string, answer marks.Restored, warnings []string) error {
	c.print(result, func() {
		if answer.InService {
			c.out.line("node %s of cluster %s is in service: %s", answer.Node, answer.Cluster, answer.Finding)
		}
		c.out.list("Mind:", warnings...)
	})
	if !answer.InService {
		return badNews("%s is not back in service: %s", instanceID, answer.Finding)
	}
	return nil
}
