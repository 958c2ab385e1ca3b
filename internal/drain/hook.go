package drain

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Hook is the lifecycle action that holds the instance.
type Hook struct {
	Held           bool      `json:"held"`
	TimeoutSeconds int       `json:"timeoutSeconds"`
	Limit          time.Time `json:"limit"`
	BeatAt         time.Time `json:"beatAt,omitzero"`
}

// SetHook records a hook that has just taken a heartbeat. Its limit becomes a hard deadline.
func (d *Document) SetHook(timeout time.Duration, now time.Time) {
	limit := timing.HookLimit(d.Request.Time, timeout)
	if !limit.After(now) {
		// The action is alive, so it is younger than the event says: an old event was pasted or redriven.
		limit = timing.HookLimit(now.Add(-timeout), timeout)
		if d.Hook.Limit.After(now) {
			limit = d.Hook.Limit
		}
	}
	d.Hook = Hook{Held: true, TimeoutSeconds: int(timeout / time.Second), Limit: limit, BeatAt: now}
	d.Deadline = limit.Add(-timing.HookMargin)
}

// NeedsBeat reports whether a step that starts now must heartbeat first.
func (h Hook) NeedsBeat(now time.Time) bool {
	age := now.Sub(h.BeatAt)
	return h.Held && (age >= h.timeout()/4 || age+timing.StepLimit >= h.timeout()*9/10)
}

// nextBeat leaves two thirds of the timeout for retries.
func (h Hook) nextBeat() time.Time {
	if !h.Held {
		return time.Time{}
	}
	return h.BeatAt.Add(h.timeout() / 3)
}

func (h Hook) timeout() time.Duration { return time.Duration(h.TimeoutSeconds) * time.Second }
