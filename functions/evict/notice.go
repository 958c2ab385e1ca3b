package evict

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/queue"
)

// noticeTrustedFor is how long after its notice a pod may go without another.
const noticeTrustedFor = 2 * time.Second

// giveNotice tells the other drains of the pods that are about to take room which those could take too. It reports whether
// the plan must be made again. That is so after a pod's first notice, since the view may have lost a replica meanwhile.
// A deadline asks nobody.
func (r *round) giveNotice(ctx context.Context, plan eviction.Plan) (outdated bool, err error) {
	now := r.Now()
	taking := plan.Where(func(p eviction.Decision) bool {
		return p.TakesSharedRoom && now.Sub(r.noticedAt[p.Pod.UID]) > noticeTrustedFor
	})
	if len(taking) == 0 || r.DeadlineNear() {
		return false, nil
	}
	// A drain that gave notice and then queued would keep the room from one that has a slot, which would queue in its turn.
	if err := r.RegainSlot(ctx); err != nil {
		return false, err
	}
	var first bool
	err = r.Leases().EditNotices(ctx, func(notices queue.Notices) bool {
		outdated = r.view.TakeNotice(notices)
		first = taking.Has(func(p eviction.Decision) bool {
			return r.noticedAt[p.Pod.UID].IsZero() || !notices.Has(r.Doc.Node.Name, p.Pod.UID)
		})
		for _, decision := range taking {
			notices.Give(r.Doc.Node.Name, decision.Pod.UID, r.Now())
		}
		return !outdated
	})
	if outdated || err != nil && !kube.NotGranted(err) {
		return outdated, err
	}
	for _, decision := range taking {
		r.noticedAt[decision.Pod.UID] = r.Now()
	}
	return first, nil
}
