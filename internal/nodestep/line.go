package nodestep

import (
	"context"
	"maps"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/queue"
)

// linesTrustedFor is how long a step that has earlier drains before it goes by one read of the queue.
const linesTrustedFor = 500 * time.Millisecond

// takesTurns reports whether the drain shares budgets in order of arrival. A deadline goes first.
func (r *Run) takesTurns() bool {
	return (r.Doc.Turn.Slot != "" || r.Doc.Turn.Idle) && !r.DeadlineNear()
}

// ReadLines brings the rules up to date on what earlier drains want of the budgets, if that matters to
// the plan. It reports whether the plan must be made again.
func (r *Run) ReadLines(ctx context.Context, plan eviction.Plan, rules *eviction.Rules) bool {
	before := rules.Lines
	switch read := !r.linesReadAt.IsZero(); {
	case !r.takesTurns():
		r.lines = nil
	case !plan.MeetsBudget(), read && (r.lines == nil || r.Now().Sub(r.linesReadAt) < linesTrustedFor):
	default:
		r.editLines(ctx, func(q queue.Queue) (queue.Queue, bool) { return q, false })
	}
	rules.Lines = r.lines
	return !maps.Equal(before, rules.Lines)
}

// LinesDueAt returns when a step should read the lines again although nothing else has changed, or the
// zero time. No watch shows that an earlier drain has left.
func (r *Run) LinesDueAt() time.Time {
	if len(r.Doc.Turn.Line.Wants) == 0 || len(r.lines) == 0 {
		return time.Time{}
	}
	return r.linesReadAt.Add(2 * linesTrustedFor)
}

// StandInLine tells later drains which budgets this one waits for. It comes after the evictions that the
// plan allows, so that the drain gives up its turn only once it has used it.
func (r *Run) StandInLine(ctx context.Context, plan eviction.Plan) {
	d := r.Doc
	var turns eviction.Turns
	if r.takesTurns() {
		turns = plan.Turns(r.lines)
	}
	before := d.Turn.Line.Wants
	d.StandInLine(turns, r.Now())
	// A count that has only fallen keeps too much room for a while, which is not worth a write for each pod.
	grownOrGone := !maps.EqualFunc(before, turns.Wants, func(was, is int) bool { return is <= was })
	if grownOrGone || len(turns.Wants) > 0 && !r.wantsShared {
		r.shareWants(ctx)
	}
}

// shareWants writes them into the drain's entry. A drain that has given up its slot has one for them alone.
func (r *Run) shareWants(ctx context.Context) {
	d, entry := r.Doc, r.queueEntry()
	needed := d.SlotNeededUntil(r.Now())
	entry.Until, entry.Idle, r.wantsShared = needed.Add(slotSlack), d.Turn.Slot == "", true
	r.editLines(ctx, func(q queue.Queue) (queue.Queue, bool) {
		stored := q.Of(entry.Execution)
		switch {
		case entry.Idle && len(entry.Wants) == 0:
			return q.Without(entry.Execution), stored.Execution != ""
		case !entry.Idle && !stored.Holds:
			return q, false // The slot has lapsed, and the next step will ask for one.
		}
		entry.Holds = !entry.Idle
		if entry.Holds && stored.Until.After(entry.Until) {
			entry.Until = stored.Until
		}
		return q.With(entry), stored.Idle != entry.Idle || !maps.Equal(stored.Wants, entry.Wants) || stored.Until.Before(needed)
	})
}

// editLines never fails a step: without the lines, drains race for a budget's room, and it still holds.
func (r *Run) editLines(ctx context.Context, edit func(queue.Queue) (queue.Queue, bool)) {
	ctx, cancel := context.WithTimeout(ctx, optionalReadTime)
	defer cancel()
	err := r.Leases().EditQueue(ctx, func(q queue.Queue) (queue.Queue, bool) {
		r.lines = q.LinesBefore(r.queueEntry())
		return edit(q)
	})
	if r.linesReadAt = r.Now(); err != nil {
		r.Logger().Warn("cannot share the budgets in turn", "error", err)
	}
}
