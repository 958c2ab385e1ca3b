package drain

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// shortestRound is the least time in which a budget fills up again: a pod has to start.
const shortestRound = time.Second

// Line is the drain's place among those that wait for room in the same budgets. See eviction.Turns.
type Line struct {
	Wants   queue.Wants `json:"wants,omitempty"`
	Rounds  int         `json:"rounds,omitempty"`
	MovedAt time.Time   `json:"movedAt,omitzero"`
}

// StandInLine takes in a fresh look at the budgets. Time in which earlier drains have used one is time
// in a queue, so it does not use up the timeout. A budget that stands still does.
func (d *Document) StandInLine(turns eviction.Turns, now time.Time) {
	movedAt := timing.Latest(d.Turn.Line.MovedAt, turns.MovedAt)
	if movedAt.After(now) {
		movedAt = now
	}
	if since := timing.Latest(d.Turn.Line.MovedAt, d.Turn.DoneAt); turns.Behind && movedAt.After(since) && !d.TimeoutAt.IsZero() && !d.Overdue {
		d.TimeoutAt = d.TimeoutAt.Add(movedAt.Sub(since))
	}
	d.Turn.Line = Line{Wants: turns.Wants, Rounds: turns.Rounds, MovedAt: movedAt}
}

// progressAt returns when a pod of the node last moved, or a budget that its pods wait for.
func (d *Document) progressAt() time.Time { return timing.Latest(d.Pods.MovedAt, d.Turn.Line.MovedAt) }

// nearsFront reports whether the drain's turn is so close that it should watch, not sleep.
func (l Line) nearsFront() bool { return l.Rounds <= 1 }

// linePollAt is PollAt for pods. Room is kept for a drain while it sleeps, so it looks more often as
// its turn nears.
func (d *Document) linePollAt(since, now time.Time) time.Time {
	return timing.Latest(d.PollAt(since, now), now.Add(min(time.Duration(d.Turn.Line.Rounds)*shortestRound, firstHourPoll)))
}

// turnIsNear reports whether the drain is about to get room in a budget that is moving, and so needs its slot.
func (d *Document) turnIsNear(now time.Time) bool {
	return len(d.Turn.Line.Wants) > 0 && d.Turn.Line.nearsFront() && now.Sub(d.Turn.Line.MovedAt) < Standstill
}
