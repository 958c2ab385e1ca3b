package nodestep

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

// slotSlack covers the retries of a function between two renewals.
const slotSlack = 20 * time.Second

// TakeSlot reports whether the drain now has one of its cluster's slots. Executions for the same
// instance share one.
func (r *Run) TakeSlot(ctx context.Context) (bool, error) {
	until := r.Doc.SlotNeededUntil(r.StartedAt).Add(slotSlack)
	slot, err := r.Kube.Leases(r.Name).TakeSlot(ctx, r.Doc.Instance.ID, r.Drain.MaxConcurrent, until)
	if slot != "" {
		r.Doc.Turn.Slot, r.Doc.Turn.SlotUntil = slot, until
	}
	return slot != "", err
}

// keepSlot renews the slot when it needs that. A drain that has lost its slot queues again.
func (r *Run) keepSlot(ctx context.Context) (bool, error) {
	turn, needed := &r.Doc.Turn, r.Doc.SlotNeededUntil(r.StartedAt)
	if turn.Slot == "" || turn.SlotUntil.After(needed) {
		return true, nil
	}
	kept, err := r.Kube.Leases(r.Name).KeepSlot(ctx, turn.Slot, r.Doc.Instance.ID, needed.Add(slotSlack))
	switch {
	case kept:
		turn.SlotUntil = needed.Add(slotSlack)
	case err == nil:
		*turn = drain.Turn{Phase: drain.Phase{StartedAt: turn.StartedAt}}
		r.Doc.Summary = "another drain has taken the slot: queueing again"
	}
	return kept, err
}

// freeSlotIfDone gives the slot up once no more pods will be evicted. If that fails, it expires.
func (r *Run) freeSlotIfDone(ctx context.Context) {
	d := r.Doc
	if d.Turn.Slot == "" || !d.Pods.Done() && d.Failure == nil && d.Outcome == "" {
		return
	}
	if _, err := r.Kube.Leases(r.Name).KeepSlot(ctx, d.Turn.Slot, d.Instance.ID, time.Time{}); err != nil {
		r.Logger().Warn("cannot free the slot", "error", err)
	}
	d.Turn.Slot, d.Turn.SlotUntil = "", time.Time{}
}
