package nodestep

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/step"
)

// slotSlack covers the retries of a function between two renewals.
const slotSlack = 20 * time.Second

func (r *Run) queueEntry() queue.Entry {
	d := r.Doc
	entry := queue.Entry{Execution: r.queueKey(), Instance: d.Instance.ID, Node: d.Node.Name, ArrivedAt: d.Turn.StartedAt, Wants: d.Turn.Line.Wants}
	if r.Settings.HasOwnSlots(d.Policy) {
		entry.Pool = shortened(d.Policy)
	}
	return entry
}

func (r *Run) queueKey() string { return shortened(r.ExecutionARN) }

// shortened makes a key for the queue, all of which is one annotation.
func shortened(name string) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(name))) }

// KeepSlot renews the slot when it needs that.
func (r *Run) KeepSlot(ctx context.Context) error {
	if turn := r.Doc.Turn; turn.Slot == "" || turn.SlotUntil.After(r.Doc.SlotNeededUntil(r.StartedAt)) {
		return nil
	}
	return r.slotOrQueue(ctx, "another drain has taken the slot")
}

// RegainSlot comes before an eviction, for a drain that gave up its slot while it was blocked.
func (r *Run) RegainSlot(ctx context.Context) error {
	if !r.Doc.Turn.Idle {
		return nil
	}
	return r.slotOrQueue(ctx, "a pod can move again, but the slot that was given up is taken")
}

// slotOrQueue sends a drain that gets no slot back to TakeTurn, where it keeps its time of arrival.
func (r *Run) slotOrQueue(ctx context.Context, why string) error {
	d := r.Doc
	place, err := r.AskForSlot(ctx)
	switch {
	case place.Holds:
		return nil
	case r.DeadlineNear():
		d.Turn.Slot, d.Turn.Idle = "", false
		return nil
	case err != nil:
		return err
	}
	d.Requeue(r.Now())
	return step.StartOver(why)
}

// freeSlotIfDone gives the slot up once no pod can be evicted, for now or for good.
func (r *Run) freeSlotIfDone(ctx context.Context) {
	d := r.Doc
	over, inLine := !d.PodsPending() || d.Failure != nil || d.Outcome != "", len(d.Turn.Line.Wants) > 0
	switch {
	case d.Turn.Slot != "" && d.Turn.Idle && inLine && !over:
		d.Turn.Slot, d.Turn.SlotUntil = "", time.Time{}
		r.shareWants(ctx)
	case d.Turn.Slot != "" && (d.Turn.Idle || over), inLine && over:
		r.LeaveQueue(ctx)
	}
}

// LeaveQueue frees the drain's slot or its place. If that fails, they lapse.
func (r *Run) LeaveQueue(ctx context.Context) {
	err := r.SignIn(ctx)
	if err == nil {
		err = r.Leases().EditQueue(ctx, func(q queue.Queue) (queue.Queue, bool) {
			rest := q.Without(r.queueKey())
			return rest, len(rest) < len(q)
		})
	}
	if err != nil {
		r.Logger().Warn("cannot free the slot", "error", err)
	}
	r.Doc.Turn.Slot, r.Doc.Turn.SlotUntil, r.Doc.Turn.Line = "", time.Time{}, drain.Line{}
}
