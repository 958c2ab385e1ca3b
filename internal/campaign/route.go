package campaign

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

const (
	// mostSteps leaves room in a history of 25,000 events for the retries of Tasks. A step with its Choice and a Wait takes nine.
	mostSteps = 2000
	// A campaign has no deadline, and nobody may be watching, so it outlasts more than a drain does.
	faultPatience   = 15 * time.Minute
	refusalPatience = 30 * time.Second
	longestSummary  = 700
)

// Trouble is a run of errors that the campaign is trying to outlast.
type Trouble struct {
	Step   stage.Name `json:"step"`
	Since  time.Time  `json:"since"`
	LastAt time.Time  `json:"lastAt"`
	// RefusedSince is set while the errors are refusals, and not faults that tend to pass.
	RefusedSince time.Time `json:"refusedSince,omitzero"`
}

// Enter prepares the document for a step. It returns a result if the step must not run.
func (d *Document) Enter(step stage.Name, redrives int, now time.Time) stage.Result {
	d.StartedAt, d.EnteredAt, d.Caught = cmp.Or(d.StartedAt, now), cmp.Or(d.EnteredAt, now), nil
	d.Steps++
	switch {
	case d.Failure != nil:
		return d.Stop(d.Failure)
	case d.HistoryIsFull():
		return stage.GoTo(stage.NeedsAttention, "this execution's history is nearly full, so the campaign goes on in another")
	case redrives <= d.Redrives:
		return stage.Result{}
	}
	d.Redrive(redrives, now)
	if step == stage.Plan {
		return stage.Result{}
	}
	return stage.GoTo(stage.Plan, d.Summary)
}

// HistoryIsFull reports whether the campaign must be handed over.
func (d *Document) HistoryIsFull() bool { return d.Steps > mostSteps }

// Route writes a step's result into the document, where the stage's Choice reads it.
func (d *Document) Route(from stage.Stage, result stage.Result, now time.Time) {
	d.Summary, d.WaitSeconds = display.Plain(result.Summary, longestSummary), 0
	if result.At.IsZero() {
		d.Next, d.MovedAt = cmp.Or(result.To, from.Next()), now
		return
	}
	d.Next, d.WaitSeconds = cmp.Or(result.To, from.Waits[0].Name), max(int((result.At.Sub(now)+time.Second-1)/time.Second), 1)
}

// PollAt returns when to look again: after a quarter of the time for which nothing has moved. That is at most the
// given time, or four times as much after the first hour.
func (d *Document) PollAt(longest time.Duration, now time.Time) time.Time {
	still := now.Sub(cmp.Or(d.MovedAt, now))
	if still > time.Hour {
		longest *= 4
	}
	return now.Add(min(max(still/4, time.Second), longest))
}

// RecordError returns the result that tries the step again, or that fails the campaign once patience has run out.
func (d *Document) RecordError(step stage.Name, err error, now time.Time) stage.Result {
	problem := failure.Of(err)
	if slices.Contains(failure.OfCampaigns, problem.Name) || problem.Name == failure.BadInput || problem.Name == failure.AlarmMissing {
		return d.Stop(problem)
	}
	if d.Trouble == nil || now.Sub(d.Trouble.LastAt) > 5*time.Minute {
		d.Trouble = &Trouble{Since: now}
	}
	t := d.Trouble
	t.Step, t.LastAt, t.RefusedSince = step, now, cmp.Or(t.RefusedSince, now)
	if problem.Name == failure.ServiceUnavailable || problem.Name == failure.ClusterUnreachable {
		t.RefusedSince = time.Time{}
	}
	if now.Sub(t.Since) >= faultPatience || now.Sub(cmp.Or(t.RefusedSince, now)) >= refusalPatience {
		return d.Stop(problem)
	}
	rest := min(max(now.Sub(t.Since)/4, 2*time.Second), 30*time.Second)
	return stage.Repeat(now.Add(rest), fmt.Sprintf("trying %s again: %s", step, problem.What))
}

// RecordSuccess ends the trouble of a step that has now worked.
func (d *Document) RecordSuccess(step stage.Name, result stage.Result) {
	if d.Trouble != nil && d.Trouble.Step == step && !result.Untried {
		d.Trouble = nil
	}
}

// Stop sets the campaign's failure, and sends it to NeedsAttention.
func (d *Document) Stop(problem *failure.Failure) stage.Result {
	d.Failure, d.Trouble = problem, nil
	return stage.GoTo(stage.NeedsAttention, "needs attention: "+problem.What)
}

// Problem returns why the campaign has reached NeedsAttention.
func (d *Document) Problem() *failure.Failure {
	switch {
	case d.Failure != nil:
		return d.Failure
	case d.Caught != nil:
		return failure.Caught(d.Caught.Error, d.Caught.Cause)
	default:
		return failure.New(failure.StepFailed, "the campaign reached NeedsAttention without a reason", "read the history")
	}
}

// Cause explains a failed campaign: what happened, the fix, and how to go on.
func (d *Document) Cause() string {
	problem := d.Problem()
	text := problem.What + ". Fix: " + problem.Fix
	if problem.Name != failure.BadInput {
		text += "; then redrive this execution, or run `drainctl retry " + d.Name + "`"
	}
	if d.Cluster == "" {
		return text + ". Nothing was touched."
	}
	return text + ". The campaign has " + d.Progress() + ", and then goes on with the rest."
}

// Redrive gives every wait its whole time again, and has what went wrong tried again.
func (d *Document) Redrive(count int, now time.Time) {
	d.Redrives, d.Failure, d.Caught, d.Trouble, d.MovedAt = count, nil, nil, nil, now
	d.Next, d.WaitSeconds, d.Summary = stage.Plan, 0, "redriven: looking at the nodes that are left"
	d.Batch.redrive(now)
	d.Roll.Redriven = d.Roll.RefreshID != ""
	d.Watch.LookAgain()
	d.Watch.SoakFrom, d.Watch.Soaked = time.Time{}, false
}

// Successor returns the input of an execution that continues the campaign of the named one.
func (d *Document) Successor(execution string) *Document {
	next := *d
	next.Summary, next.Next, next.WaitSeconds = "continuing the campaign of "+execution, stage.Plan, 0
	next.Continues, next.Execution, next.EnteredAt, next.Steps, next.Redrives = execution, "", time.Time{}, 0, 0
	next.Failure, next.Caught = nil, nil
	return &next
}
