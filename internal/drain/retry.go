package drain

import (
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Caught is what the state machine's Catch adds when a function itself fails.
type Caught struct {
	Error string `json:"Error"`
	Cause string `json:"Cause"`
}

// Trouble is a run of errors that the drain is trying to outlast.
type Trouble struct {
	Step   Step      `json:"step"`
	Since  time.Time `json:"since"`
	LastAt time.Time `json:"lastAt"`
	// RefusedSince is set while the errors are refusals, and not faults that tend to pass.
	RefusedSince time.Time `json:"refusedSince,omitzero"`
}

const (
	// A refusal is tried again briefly: a starting API server refuses until its caches fill.
	refusalPatience = 10 * time.Second
	// A cluster that has never answered is more likely walled off than restarting.
	firstContactPatience = 20 * time.Second
	faultPatience        = 3 * time.Minute
)

// Stumble takes a step's error. The step is tried again until patience runs out; then the drain
// fails. Retrying here, and not in the state machine, keeps the hook alive and the history readable.
func (d *Document) Stumble(step Step, err error, now time.Time) {
	problem := failure.Of(err)
	if d.Trouble == nil || d.Trouble.Step != step && now.Sub(d.Trouble.LastAt) >= time.Minute {
		d.Trouble = &Trouble{Since: now}
	}
	d.Trouble.Step, d.Trouble.LastAt = step, now
	d.Trouble.RefusedSince = timing.Earliest(d.Trouble.RefusedSince, now)
	if problem.Name == failure.ServiceUnavailable || problem.Name == failure.ClusterUnreachable {
		d.Trouble.RefusedSince = time.Time{}
	}
	if d.outlasts(*d.Trouble, problem.Name) {
		d.Summary = fmt.Sprintf("trying %s again: %s", step, problem.What)
		if step == Deregister {
			d.Balancers.DueAt = d.Trouble.retryAt()
		}
		return
	}
	d.Stop(problem)
}

func (d *Document) outlasts(trouble Trouble, name failure.Name) bool {
	now, passing := trouble.LastAt, trouble.RefusedSince.IsZero()
	lasted := now.Sub(trouble.Since)
	switch {
	case name == failure.BadInput || name == failure.DrainBlocked:
		return false
	case d.Request.Involuntary() && now.Before(timing.ForceAt(d.Request.Deadline, 0)) && (passing || trouble.Step == Deregister && !d.Pods.Done()):
		// Giving up sooner would cost the pods their notice. Later, the instance would be gone, and
		// the drain would end as if all were well.
		return true
	case !passing:
		return now.Sub(trouble.RefusedSince) < refusalPatience && lasted < faultPatience+refusalPatience
	case name == failure.ClusterUnreachable && d.Node.UID == "":
		return lasted < firstContactPatience
	default:
		return lasted < faultPatience
	}
}

// Succeed ends the trouble of a step that has now worked. One that only asked for another look at
// the instance has not.
func (d *Document) Succeed(step Step) {
	if d.Trouble != nil && d.Trouble.Step == step && (d.Resolved || step == ResolveNode) {
		d.Trouble = nil
	}
}

// Stop sends the drain to NeedsAttention.
func (d *Document) Stop(problem *failure.Failure) {
	d.Failure, d.Trouble = problem, nil
	d.Summary = "needs attention: " + problem.What
}

func (t Trouble) retryAt() time.Time {
	return t.LastAt.Add(min(max(t.LastAt.Sub(t.Since)/4, time.Second), 4*time.Second))
}

// Cause explains a failed drain: what happened, the fix, and when the instance goes regardless.
func (d *Document) Cause(holdFor time.Duration, now time.Time) string {
	problem := d.Failure
	if problem == nil && d.Caught != nil {
		problem = failure.New(failure.StepFailed, "a function failed with "+d.Caught.Error+": "+d.Caught.Cause,
			"read its log with `drainctl logs`, and check the account's Lambda concurrency")
	}
	if problem == nil {
		problem = failure.New(failure.StepFailed, "the drain reached NeedsAttention without a reason", "read the history")
	}
	d.Failure = problem
	if problem.Name == failure.BadInput {
		return fmt.Sprintf("%s. Fix: %s. Nothing was touched.", problem.What, problem.Fix)
	}
	return fmt.Sprintf("%s. Fix: %s, then redrive this execution. %s", problem.What, problem.Fix, d.fate(holdFor, now))
}

func (d *Document) fate(holdFor time.Duration, now time.Time) string {
	held := d.Hook.Held || d.Request.Hook != "" && d.Hook.Limit.IsZero()
	switch {
	case held && d.Request.Trigger == trigger.Final:
		return "The instance is released regardless at the next sweep, by " + display.Stamp(now.Add(2*timing.SweepPeriod)) + "."
	case d.Hook.Held && d.Hook.timeout() < 2*timing.SweepPeriod:
		return "The hook's timeout is too short for the sweep to hold it: the instance may go regardless at " +
			display.Stamp(now.Add(d.Hook.timeout())) + "."
	case held:
		return "The instance is held until " + display.Stamp(timing.HoldUntil(now, holdFor, d.Hook.Limit)) +
			"; then a last drain stops its pods and it goes regardless."
	case !timing.Earliest(d.Deadline, d.Request.Deadline).IsZero():
		return "The instance goes regardless at " + display.Stamp(timing.Earliest(d.Deadline, d.Request.Deadline)) + "."
	default:
		return "No deadline is known for the instance."
	}
}
