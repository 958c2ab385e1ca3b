package main

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/report"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// mostFromHistories is how many drains without a log line are read from Step Functions, which is within its burst.
const mostFromHistories = 200

// loggedReceipt is the line with which an execution ends.
type loggedReceipt struct {
	Time      time.Time
	Execution string
	Receipt   *drain.Receipt
}

// receiptsOf returns one for each ended execution, and how many of them are only sketches. They come from the
// log, since Step Functions would give about 15 a second.
func (c *cli) receiptsOf(ctx context.Context, s *stack, ended []cloud.Execution, since time.Time) (receipts []drain.Receipt, unread int, err error) {
	logged, err := s.loggedReceipts(ctx, since)
	if err != nil {
		c.messages.line("cannot read the receipts from the log: %v", s.explain(err))
	}
	// A line without an outcome is from before a redrive.
	missing := slices.DeleteFunc(slices.Clone(ended), func(e cloud.Execution) bool {
		receipt := logged[e.Name].Receipt
		return receipt != nil && (e.Failed() || receipt.Outcome != "")
	})
	for _, execution := range missing {
		delete(logged, execution.Name)
	}
	overviews, err := s.overviews(ctx, missing[:min(len(missing), mostFromHistories)])
	if err != nil {
		return nil, 0, err
	}
	for _, o := range overviews {
		receipt := o.document.SoFar(o.document.UpdatedAt)
		if o.document.Receipt != nil {
			receipt = o.document.Receipt
		}
		receipt.Group, receipt.Trigger = o.Group, o.Trigger
		logged[o.Name] = loggedReceipt{Receipt: receipt}
	}
	for _, execution := range ended {
		receipts = append(receipts, asItEnded(execution, logged[execution.Name].Receipt))
	}
	return receipts, len(missing) - len(overviews), nil
}

func asItEnded(execution cloud.Execution, receipt *drain.Receipt) drain.Receipt {
	if receipt == nil {
		receipt = &drain.Receipt{Outcome: report.Unread}
		// The execution of a state change is named for the state.
		if _, kind, named := trigger.ParseExecutionName(execution.Name); kind.Drains() {
			receipt.Trigger = kind
		} else if named {
			receipt.Trigger = trigger.StateChange
		}
	}
	if execution.Status == cloud.Aborted {
		receipt.Outcome = report.Stopped
	} else if execution.Failed() {
		receipt.Outcome = report.Failed
	}
	return *receipt
}

// loggedReceipts reads only the streams of the two functions that write them, which is a small part of the
// log. Lambda names a stream for the day on which it began, and for its function.
func (s *stack) loggedReceipts(ctx context.Context, since time.Time) (map[string]loggedReceipt, error) {
	const day = 24 * time.Hour
	client, latest := cloudwatchlogs.NewFromConfig(s.aws.WithAttempts(patientAttempts).Config()), map[string]loggedReceipt{}
	var mu sync.Mutex
	keep := func(line logLine) {
		var logged loggedReceipt
		mu.Lock()
		defer mu.Unlock()
		if json.Unmarshal([]byte(line.Message), &logged) == nil && logged.Receipt != nil && !logged.Time.Before(latest[logged.Execution].Time) {
			latest[logged.Execution] = logged
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(3)
	for date := since.UTC().Truncate(day).Add(-day); date.Before(time.Now()); date = date.Add(day) {
		for _, function := range []string{"complete", "notify"} {
			reader := &logReader{
				client: client, group: config.LogGroupName(s.Name), streams: date.Format("2006/01/02/") + config.FunctionName(s.Name, function) + "[",
				term: drain.ReceiptMessage, from: since.Add(-time.Minute), seen: map[string]time.Time{},
			}
			reads.Go(func() error { return reader.read(ctx, keep) })
		}
	}
	return latest, reads.Wait()
}
