package drain

import (
	"errors"
	"fmt"
	"time"
)

// ErrorName is the stable name under which an execution fails.
type ErrorName string

// The error names. Each has an entry in docs/troubleshooting.md.
const (
	BadInput             ErrorName = "BadInput"
	RoleNotMapped        ErrorName = "RoleNotMapped"
	VerbNotGranted       ErrorName = "VerbNotGranted"
	ClusterUnreachable   ErrorName = "ClusterUnreachable"
	ClusterMisconfigured ErrorName = "ClusterMisconfigured"
	IAMPermissionMissing ErrorName = "IAMPermissionMissing"
	DrainBlocked         ErrorName = "DrainBlocked"
	ServiceUnavailable   ErrorName = "ServiceUnavailable"
	StepFailed           ErrorName = "StepFailed"
)

// ErrorNames lists every name.
var ErrorNames = []ErrorName{
	BadInput, RoleNotMapped, VerbNotGranted, ClusterUnreachable, ClusterMisconfigured,
	IAMPermissionMissing, DrainBlocked, ServiceUnavailable, StepFailed,
}

// Failure is an error with a name and a way out.
type Failure struct {
	Name ErrorName `json:"name"`
	What string    `json:"what"`
	Fix  string    `json:"fix"`
}

// Fail builds a Failure.
func Fail(name ErrorName, what, fix string) *Failure {
	return &Failure{Name: name, What: Plain(what, 1200), Fix: Plain(fix, 800)}
}

func (f *Failure) Error() string { return f.What + ": " + f.Fix }

// FailureOf returns the Failure in err. An error that nobody named is taken for a passing fault.
func FailureOf(err error) *Failure {
	if failure, ok := errors.AsType[*Failure](err); ok {
		return failure
	}
	return Fail(ServiceUnavailable, err.Error(), "check the health of the cluster and of AWS")
}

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
	failure := FailureOf(err)
	if d.Trouble == nil || d.Trouble.Step != step && now.Sub(d.Trouble.LastAt) >= time.Minute {
		d.Trouble = &Trouble{Since: now}
	}
	d.Trouble.Step, d.Trouble.LastAt = step, now
	d.Trouble.RefusedSince = Earliest(d.Trouble.RefusedSince, now)
	if failure.Name == ServiceUnavailable || failure.Name == ClusterUnreachable {
		d.Trouble.RefusedSince = time.Time{}
	}
	if d.outlasts(*d.Trouble, failure.Name) {
		d.Summary = fmt.Sprintf("trying %s again: %s", step, failure.What)
		if step == Deregister {
			d.Balancers.DueAt = d.Trouble.retryAt()
		}
		return
	}
	d.Stop(failure)
}

func (d *Document) outlasts(trouble Trouble, name ErrorName) bool {
	now, passing := trouble.LastAt, trouble.RefusedSince.IsZero()
	lasted := now.Sub(trouble.Since)
	switch {
	case name == BadInput || name == DrainBlocked:
		return false
	case d.Request.Involuntary() && now.Before(ForceAt(d.Request.Deadline, 0)) && (passing || trouble.Step == Deregister && !d.Pods.Done()):
		// Giving up sooner would cost the pods their notice. Later, the instance would be gone, and
		// the drain would end as if all were well.
		return true
	case !passing:
		return now.Sub(trouble.RefusedSince) < refusalPatience && lasted < faultPatience+refusalPatience
	case name == ClusterUnreachable && d.Node.UID == "":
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
func (d *Document) Stop(failure *Failure) {
	d.Failure, d.Trouble = failure, nil
	d.Summary = "needs attention: " + failure.What
}

func (t Trouble) retryAt() time.Time {
	return t.LastAt.Add(min(max(t.LastAt.Sub(t.Since)/4, time.Second), 4*time.Second))
}

// Cause explains a failed drain: what happened, the fix, and when the instance goes regardless.
func (d *Document) Cause(holdFor time.Duration, now time.Time) string {
	failure := d.Failure
	if failure == nil && d.Caught != nil {
		failure = Fail(StepFailed, "a function failed with "+d.Caught.Error+": "+d.Caught.Cause,
			"read its log with `drainctl logs`, and check the account's Lambda concurrency")
	}
	if failure == nil {
		failure = Fail(StepFailed, "the drain reached NeedsAttention without a reason", "read the history")
	}
	d.Failure = failure
	if failure.Name == BadInput {
		return fmt.Sprintf("%s. Fix: %s. Nothing was touched.", failure.What, failure.Fix)
	}
	return fmt.Sprintf("%s. Fix: %s, then redrive this execution. %s", failure.What, failure.Fix, d.fate(holdFor, now))
}

func (d *Document) fate(holdFor time.Duration, now time.Time) string {
	held := d.Hook.Held || d.Request.Hook != "" && d.Hook.Limit.IsZero()
	switch {
	case held && d.Request.Trigger == Final:
		return "The instance is released regardless at the next sweep, by " + Stamp(now.Add(2*SweepPeriod)) + "."
	case d.Hook.Held && d.Hook.timeout() < 2*SweepPeriod:
		return "The hook's timeout is too short for the sweep to hold it: the instance may go regardless at " +
			Stamp(now.Add(d.Hook.timeout())) + "."
	case held:
		return "The instance is held until " + Stamp(HoldUntil(now, holdFor, d.Hook.Limit)) +
			"; then a last drain stops its pods and it goes regardless."
	case !Earliest(d.Deadline, d.Request.Deadline).IsZero():
		return "The instance goes regardless at " + Stamp(Earliest(d.Deadline, d.Request.Deadline)) + "."
	default:
		return "No deadline is known for the instance."
	}
}
