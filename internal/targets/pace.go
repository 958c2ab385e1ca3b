package targets

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const longestBooking = 50

// pacer keeps a step's balancer calls within the allowance that all drains share through a Lease.
type pacer struct {
	run *nodestep.Run
	// expect is how many calls the step still expects to make. It sizes the next booking.
	expect, made int
	// together is the fewest calls that are worth booking, where fewer would have to be made again.
	together       int
	booked         []time.Time
	startBy, endBy time.Time
}

// noRoom ends a step whose share of the allowance is used up.
type noRoom struct{ until time.Time }

func (noRoom) Error() string { return "the allowance of load balancer calls is used up" }

// newPacer returns one that waits for room only while no pod is waiting for the drain.
func newPacer(run *nodestep.Run, expect int) *pacer {
	d, now := run.Doc, run.Now()
	p := &pacer{run: run, expect: expect, startBy: now, endBy: now}
	if !d.PodsUnasked() || d.Pods.DueAt.After(now) || d.LeadTimeRuns(run.Settings.LoadBalancers, now) {
		p.startBy, p.endBy = now.Add(drain.WatchFor/2), now.Add(drain.WatchFor)
	}
	if deadline := run.Deadline(); d.PodsUnasked() && !deadline.IsZero() && deadline.Sub(now) < 2*timing.SpotNotice {
		p.endBy = timing.Earliest(p.endBy, d.Pods.DueAt)
	}
	p.endBy = timing.Earliest(p.endBy, d.Deadline)
	p.startBy = timing.Earliest(p.startBy, p.endBy)
	return p
}

func (p *pacer) wait(ctx context.Context) error {
	if now := p.run.Now(); now.After(p.run.StartedAt.Add(drain.WatchFor + time.Second)) {
		return noRoom{now}
	}
	if len(p.booked) == 0 {
		pace := balancing.PaceFor(p.run.Doc.ClusterCount)
		least := max(p.together, 1)
		times, roomAt, err := p.run.Leases().BookCalls(ctx, pace, least, min(max(p.expect, least), longestBooking), p.startBy, p.endBy)
		if err != nil {
			return err
		}
		if len(times) == 0 {
			return noRoom{roomAt}
		}
		p.booked = times
	}
	at := p.booked[0]
	p.booked, p.expect, p.made = p.booked[1:], p.expect-1, p.made+1
	return p.run.Env.SleepUntil(ctx, at)
}
