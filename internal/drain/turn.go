package drain

import (
	"cmp"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// RunningFor is how long after Step Functions last showed the execution running a voluntary
	// drain may still send something.
	RunningFor = 1500 * time.Millisecond
	// statusCallsPerSecond is what all drains together may spend on asking that. The smallest
	// regions refill DescribeExecution at 10 a second.
	statusCallsPerSecond = 7
)

// Turn is the drain's place among those that may evict at a time. It is done once the turn has come.
type Turn struct {
	Phase
	Slot      string    `json:"slot,omitempty"`
	SlotUntil time.Time `json:"slotUntil,omitzero"`
	// AskStatusAt is when the drain may next ask whether its execution still runs.
	AskStatusAt time.Time `json:"askStatusAt,omitzero"`
}

// TakeTurn ends the queueing and starts the timeout.
func (d *Document) TakeTurn(settings config.Settings, now time.Time) {
	d.Turn.DoneAt = now
	if d.TimeoutAt.IsZero() && d.Request.Traits().TimesOut {
		d.TimeoutAt = now.Add(settings.LoadBalancers.LeadTime.Std() + settings.Drain.Timeout.Std())
	}
}

// SlotNeededUntil returns how long a slot must last to cover a step that starts now and the wait
// after it. A holder that dies frees its slot soon after.
func (d *Document) SlotNeededUntil(now time.Time) time.Time {
	if d.Steps >= freeSteps {
		return now.Add(3 * laterPoll)
	}
	return d.PollAt(cmp.Or(d.Pods.MovedAt, d.Turn.DoneAt, now), now.Add(timing.StepLimit))
}

// BookStatusCall reports whether the drain may ask for its execution's status now. Each slot of
// each cluster gets an equal share of the calls.
func (d *Document) BookStatusCall(slots int, now time.Time) bool {
	if now.Before(d.Turn.AskStatusAt) {
		return false
	}
	d.Turn.AskStatusAt = now.Add(time.Duration(slots*max(d.ClusterCount, 1)) * time.Second / statusCallsPerSecond)
	return true
}
