package nodestep

import (
	"context"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const longestBooking = 50

// Pacer keeps a step's balancer calls within the allowance that all drains share through a Lease.
type Pacer struct {
	// Expect is how many calls the step still expects to make. It sizes the next booking.
	Expect int

	run            *Run
	booked         []time.Time
	startBy, endBy time.Time
}

// noRoom ends a step whose share of the allowance is used up.
type noRoom struct{ until time.Time }

func (noRoom) Error() string { return "the allowance of load balancer calls is used up" }

// Balancers returns a paced client. It waits for room only while no pod is on the move.
func (r *Run) Balancers(expect int) (cloud.Balancers, *Pacer) {
	d, now := r.Doc, step.Now()
	pacer := &Pacer{Expect: expect, run: r, startBy: now, endBy: now}
	if d.Pods.Done() || d.Pods.DueAt.After(now) {
		pacer.startBy, pacer.endBy = now.Add(drain.WatchFor/2), now.Add(drain.WatchFor)
	}
	if hurry := r.Deadline(); !d.Pods.Done() && !hurry.IsZero() && hurry.Sub(now) < 2*timing.SpotNotice {
		pacer.endBy = timing.Earliest(pacer.endBy, d.Pods.DueAt)
		pacer.startBy = timing.Earliest(pacer.startBy, pacer.endBy)
	}
	return r.AWS.Balancers(r.Deployment, pacer.wait), pacer
}

func (p *Pacer) wait(ctx context.Context) error {
	if late := step.Now().After(p.run.StartedAt.Add(drain.WatchFor + time.Second)); late {
		return noRoom{step.Now()}
	}
	if len(p.booked) == 0 {
		pace := balancing.PaceFor(p.run.Doc.ClusterCount)
		times, roomAt, err := p.run.Kube.Leases(p.run.Name).BookCalls(ctx, pace, min(max(p.Expect, 1), longestBooking), p.startBy, p.endBy)
		if err != nil {
			return err
		}
		if len(times) == 0 {
			return noRoom{roomAt}
		}
		p.booked = times
	}
	at := p.booked[0]
	p.booked, p.Expect = p.booked[1:], p.Expect-1
	select {
	case <-time.After(time.Until(at)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// PutOff reports whether an error only says "not now", and then when to come back. Such an error
// proves nothing about the balancers, and is no failure either.
func (r *Run) PutOff(err error) (time.Time, bool) {
	if full, ok := errors.AsType[noRoom](err); ok {
		return full.until, true
	}
	return r.Doc.ShortPollAt(r.Doc.Balancers.StartedAt, step.Now()), err != nil && cloud.Throttled(err)
}

// Leave takes the instance out of one balancer if it is registered there, and reports whether it is
// now draining there.
func (r *Run) Leave(ctx context.Context, balancers cloud.Balancers, balancer *drain.Balancer) (bool, error) {
	instanceID := r.Doc.Instance.ID
	holding, err := balancers.Holding(ctx, balancer.ID, instanceID)
	if err != nil || !holding.Registered {
		return holding.Draining, err
	}
	// Recorded first: a step that dies in between must not leave a survivor out of its balancer.
	if err := r.Mark(ctx, map[balancing.ID][]int32{balancer.ID: holding.Ports}); err != nil {
		return false, err
	}
	if err := balancers.Deregister(ctx, balancer.ID, instanceID, holding.Ports); err != nil {
		return false, err
	}
	balancer.EndsAt = time.Time{}
	if !balancer.ID.Classic() {
		balancer.Since = step.Now()
	}
	return true, nil
}
