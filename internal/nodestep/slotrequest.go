package nodestep

import (
	"context"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/queue"
)

// slotRequest is one drain's edit of the queue, and what came of it the last time that it was applied.
type slotRequest struct {
	run   *Run
	entry queue.Entry
	// fellows are the drains of its burst, for which it takes slots too.
	fellows []queue.Entry

	place queue.Place
	turn  drain.Turn
}

// AskForSlot takes or renews one of the cluster's slots, or else keeps the drain's place in the queue.
func (r *Run) AskForSlot(ctx context.Context) (queue.Place, error) {
	d, request := r.Doc, &slotRequest{run: r, entry: r.queueEntry()}
	inBurst := false
	err := r.Leases().EditQueue(ctx, func(q queue.Queue) (queue.Queue, bool) {
		edited, changed := request.apply(q)
		inBurst = changed && request.place.Holds && !d.Turn.Done() && q.InBurst(r.Now())
		return edited, changed && !inBurst
	})
	if err == nil && inBurst {
		// A list between the queue's read and its write would lose every race.
		request.fellows = r.fellows(ctx, request.entry)
		err = r.Leases().EditQueue(ctx, request.apply)
	}
	switch {
	case err != nil:
		return queue.Place{}, err
	case request.place.Holds:
		d.Turn.Slot, d.Turn.SlotUntil, d.Turn.Idle = d.Cluster, request.entry.Until, false
	default:
		d.Turn = request.turn
	}
	return request.place, nil
}

func (s *slotRequest) apply(q queue.Queue) (queue.Queue, bool) {
	r, entry := s.run, &s.entry
	d, slots, stored := r.Doc, r.Settings.Drain.MaxConcurrent, q.Of(entry.Execution)
	s.place = q.PlaceOf(*entry, slots)
	entry.Holds = s.place.Holds
	switch needed := d.SlotNeededUntil(r.StartedAt); {
	case !entry.Holds:
		s.turn, needed = d.Queued(len(s.place.Ahead), slots, r.Now())
		// Twice the wait spares every other step its write.
		entry.Until = needed.Add(needed.Sub(r.Now()) + slotSlack)
		return q.With(*entry), stored.Holds || stored.Idle || stored.Until.Before(needed.Add(slotSlack/2))
	case stored.Holds && stored.Until.After(needed) && !d.Turn.Done():
		entry.Until = stored.Until // Another drain of its burst has taken the slot for it.
		return q, false
	default:
		entry.Until = needed.Add(slotSlack)
		return q.With(*entry).Admitting(s.fellows, slots), true
	}
}

// fellows returns entries, like the drain's own, for the stack's drains of the same kind that have just
// cordoned their Nodes. If they cannot be read, each takes its own slot.
func (r *Run) fellows(ctx context.Context, own queue.Entry) (entries []queue.Entry) {
	ctx, cancel := context.WithTimeout(ctx, optionalReadTime)
	defer cancel()
	nodes, err := r.Kube.CordonedNodes(ctx, r.Node)
	if err != nil {
		r.Logger().Warn("cannot list the drains that have arrived together", "error", err)
	}
	stack := r.ExecutionARN[:strings.LastIndex(r.ExecutionARN, ":")+1]
	for _, node := range nodes {
		for _, claim := range node.Marks.Claims {
			alike := strings.HasPrefix(claim.Execution, stack) && claim.Trigger == r.Doc.Request.Trigger && claim.Policy == r.Doc.Policy
			// A Node that has left its balancers has had its turn.
			if id := node.NamedInstance(); alike && id != "" && !node.Marks.Excluded && r.Now().Sub(claim.At) < queue.BurstSpan {
				entries = append(entries, queue.Entry{
					Execution: shortened(claim.Execution), Instance: id, Node: node.Name, ArrivedAt: claim.At, Until: own.Until, Pool: own.Pool,
				})
			}
		}
	}
	return entries
}
