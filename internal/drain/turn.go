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
	// shortestTurn is the least time for which a drain with pods to move has its slot.
	shortestTurn = 2 * time.Second
)

// Turn is the drain's place among those that may evict at a time. It is done once the turn has come.
type Turn struct {
	Phase
	// Slot is set while the drain has one, and says whose it is.
	Slot      string    `json:"slot,omitempty"`
	SlotUntil time.Time `json:"slotUntil,omitzero"`
	// Idle says that the drain has given up its slot because it is only blocked.
	Idle bool `json:"idle,omitempty"`
	// RequeuedAt is when it went back to the queue after it had had its turn.
	RequeuedAt time.Time `json:"requeuedAt,omitzero"`
	// Ahead is how many queued nodes get a slot first, as has been so since AdvancedAt.
	Ahead      int       `json:"ahead,omitempty"`
	AdvancedAt time.Time `json:"advancedAt,omitzero"`
	// AskStatusAt is when the drain may next ask whether its execution still runs.
	AskStatusAt time.Time `json:"askStatusAt,omitzero"`
	Line        Line      `json:"line,omitzero"`
}

// Queued returns the turn of a drain that has so many others ahead of it, with the time of its next
// look in DueAt, and the latest time at which that look may come. A free slot is kept for the head of
// the queue, so a drain looks more often as it nears the head.
func (d *Document) Queued(ahead, slots int, now time.Time) (Turn, time.Time) {
	turn := d.Turn
	if turn.AdvancedAt.IsZero() || ahead < turn.Ahead {
		turn.AdvancedAt = now
	}
	noSooner := now.Add(min(time.Duration(ahead/slots)*shortestTurn, firstHourPoll))
	turn.Ahead, turn.DueAt = ahead, timing.Latest(d.PollAt(turn.AdvancedAt, now), noSooner)
	return turn, timing.Latest(turn.DueAt, d.slowedUntil(now))
}

// Requeue takes the drain's turn back. It keeps its time of arrival, and its place under its budgets.
func (d *Document) Requeue(now time.Time) {
	d.Turn = Turn{Phase: Phase{StartedAt: d.Turn.StartedAt}, RequeuedAt: now, Line: d.Turn.Line}
	d.Delays.CountedAt = time.Time{}
}

// TakeTurn ends the queueing and starts the timeout, which no time in the queue uses up.
func (d *Document) TakeTurn(settings config.Settings, now time.Time) {
	if requeuedAt := d.Turn.RequeuedAt; !requeuedAt.IsZero() && !d.TimeoutAt.IsZero() {
		d.TimeoutAt = d.TimeoutAt.Add(now.Sub(requeuedAt))
	}
	d.Turn.DoneAt, d.Turn.RequeuedAt, d.Turn.Ahead, d.Turn.AdvancedAt = now, time.Time{}, 0, time.Time{}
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
	return d.linePollAt(cmp.Or(d.Pods.MovedAt, d.Turn.DoneAt, now), now.Add(timing.StepLimit))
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
