package drain

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/pause"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Pause is what the drain knows of the operator's switch.
type Pause struct {
	// Last is what the last read showed. It stands while the switch cannot be read.
	Last        pause.Pause `json:"last,omitzero"`
	ReadAgainAt time.Time   `json:"readAgainAt,omitzero"`
	// SuspendedAt is when the drain stopped for it.
	SuspendedAt time.Time `json:"suspendedAt,omitzero"`
	// Overridden says that a deadline has won.
	Overridden bool `json:"overridden,omitempty"`
}

// Pausable reports whether a pause would stop the drain. One that has nothing more to evict finishes.
func (d *Document) Pausable() bool {
	return !d.Request.Involuntary() && d.PodsUnasked() && !d.Pause.Overridden
}

// Suspend takes the drain's turn back as from the start of the pause, so that none of that uses up its timeout.
func (d *Document) Suspend(now time.Time) {
	d.WaitToKeepServing(false, now)
	if d.Turn.Done() {
		d.Requeue(timing.Latest(d.Turn.DoneAt, timing.Earliest(d.Pause.Last.Since, now)))
	}
	d.Pause.SuspendedAt, d.Turn.DueAt = now, time.Time{}
	d.UserSteps.Current, d.Delays.CountedAt = UserStep{}, time.Time{}
}

// Resume keeps the pause from counting as time in which pods or balancers did not move.
func (d *Document) Resume(now time.Time) {
	if d.Pause.SuspendedAt.IsZero() {
		return
	}
	if b := &d.Balancers; !b.StartedAt.IsZero() && b.SearchLeft() {
		b.StartedAt = b.StartedAt.Add(now.Sub(d.Pause.SuspendedAt))
	}
	if !d.Pods.MovedAt.IsZero() {
		d.Pods.MovedAt = now
	}
	d.Pause.SuspendedAt = time.Time{}
}
