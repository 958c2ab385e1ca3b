package nodestep

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/step"
)

// slotSlack covers the retries of a function between two renewals.
const slotSlack = 20 * time.Second

// TakeSlot reports whether the drain now has one of its cluster's slots. Executions for the same
// instance share one.
func (r *Run) TakeSlot(ctx context.Context) (bool, error) {
	until := r.Doc.SlotNeededUntil(r.StartedAt).Add(slotSlack)
	slot, err := r.Leases().TakeSlot(ctx, r.Doc.Instance.ID, r.Settings.Drain.MaxConcurrent, until)
	if slot != "" {
		r.Doc.Turn.Slot, r.Doc.Turn.SlotUntil = slot, until
	}
	return slot != "", err
}

// keepSlot renews the slot when it needs that. A drain that has lost its slot queues again.
func (r *Run) keepSlot(ctx context.Context) error {
	turn, needed := &r.Doc.Turn, r.Doc.SlotNeededUntil(r.StartedAt)
	if turn.Slot == "" || turn.SlotUntil.After(needed) {
		return nil
	}
	kept, err := r.Leases().KeepSlot(ctx, turn.Slot, r.Doc.Instance.ID, needed.Add(slotSlack))
	if err != nil {
		return err
	}
	if !kept {
		*turn = drain.Turn{Phase: drain.Phase{StartedAt: turn.StartedAt}}
		return step.StartOver("another drain has taken the slot")
	}
	turn.SlotUntil = needed.Add(slotSlack)
	return nil
}

// freeSlotIfDone gives the slot up once no more pods will be evicted. If that fails, it expires.
func (r *Run) freeSlotIfDone(ctx context.Context) {
	d := r.Doc
	if d.Turn.Slot == "" || d.PodsPending() && d.Failure == nil && d.Outcome == "" {
		return
	}
	err := r.SignIn(ctx)
	if err == nil {
		_, err = r.Leases().KeepSlot(ctx, d.Turn.Slot, d.Instance.ID, time.Time{})
	}
	if err != nil {
		r.Logger().Warn("cannot free the slot", "error", err)
	}
	d.Turn.Slot, d.Turn.SlotUntil = "", time.Time{}
}
