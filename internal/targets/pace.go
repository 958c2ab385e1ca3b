package targets

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// longestQueue is how far ahead the allowance may be booked for a step to join in. Those that have joined may book
// until their step ends, so that each gets past its lists however many drains there are.
const longestQueue = 1500 * time.Millisecond

// pacer keeps a step's balancer calls within the allowance that all drains share through a Lease.
type pacer struct {
	run    *nodestep.Run
	pace   balancing.Pace
	booked []time.Time
	made   int
	// ahead counts the balancers that are about to be asked. They are booked together, so that other drains
	// do not spread the reads over so long a time that the first would prove nothing.
	ahead int
	// The first booking must fit before startBy and each other before endBy, unless its calls can be made at once.
	startBy, endBy time.Time
}

// noRoom ends a step whose share of the allowance is used up.
type noRoom struct{ until time.Time }

func (noRoom) Error() string { return "the allowance of load balancer calls is used up" }

// NoTurn reports whether an error says only that other drains have used up the allowance.
func NoTurn(err error) bool { return errors.As(err, new(noRoom)) }

// newPacer returns one that waits for room only while no pod is waiting for the drain.
func newPacer(run *nodestep.Run) *pacer {
	d, now := run.Doc, run.Now()
	endBy := now
	if !d.Pods.HasUnasked() || d.Pods.DueAt.After(now) || d.LeadTimeRuns(run.Settings.LoadBalancers, now) {
		endBy = now.Add(timing.WatchFor)
	}
	if deadline := run.Deadline(); d.Pods.HasUnasked() && !deadline.IsZero() && deadline.Sub(now) < 2*timing.SpotNotice {
		endBy = timing.Earliest(endBy, d.Pods.DueAt)
	}
	endBy = timing.Earliest(endBy, d.Deadline)
	return &pacer{run: run, pace: balancing.PaceFor(d.ClusterCount), startBy: timing.Earliest(now.Add(longestQueue), endBy), endBy: endBy}
}

// wait comes before each call.
func (p *pacer) wait(ctx context.Context) error {
	if now := p.run.Now(); now.After(p.run.StartedAt.Add(timing.WatchFor + time.Second)) {
		return noRoom{now}
	}
	if len(p.booked) == 0 {
		if err := p.book(ctx, func(balancing.Allowance) bool { return true }); err != nil {
			return err
		}
	}
	at := p.booked[0]
	p.booked = p.booked[1:]
	p.made++
	return p.run.Env.SleepUntil(ctx, at)
}

// book reserves the next calls, if the allowance shows them to be needed.
func (p *pacer) book(ctx context.Context, needed func(balancing.Allowance) bool) error {
	by := p.endBy
	if p.made == 0 {
		by = p.startBy
	}
	var times []time.Time
	var full error
	err := p.run.Leases().EditAllowance(ctx, func(allowance *balancing.Allowance) bool {
		times, full = nil, nil
		now := p.run.Now()
		switch roomAt := allowance.RoomAt(p.pace, now); {
		case !needed(*allowance):
		case roomAt.After(now) && roomAt.After(by):
			full = noRoom{roomAt}
		default:
			further := int(max(p.endBy.Sub(roomAt), 0) / p.pace.Interval)
			times = allowance.Book(p.pace, min(max(p.ahead, balancing.LeastBooking), balancing.LeastBooking+further), now)
		}
		return times != nil
	})
	if errors.Is(err, kube.ErrContended) {
		return noRoom{p.run.Now().Add(time.Second)}
	}
	p.booked = times
	return cmp.Or(err, full)
}

// inVPC lists the balancers that could hold an instance of the VPC. A drain that would have to wait for its own list
// takes the one that another has just made.
func (c *Client) inVPC(ctx context.Context, vpc string) ([]balancing.ID, error) {
	var listing balancing.Listing
	err := c.pacer.book(ctx, func(allowance balancing.Allowance) bool {
		listing = allowance.Listing
		now := c.run.Now()
		return !listing.Serves(vpc, now) || !allowance.RoomAt(c.pacer.pace, now).After(now)
	})
	if err != nil || len(c.pacer.booked) == 0 {
		return listing.IDs, err
	}
	// A list is as old as its first call.
	listing = balancing.Listing{VPC: vpc, At: c.pacer.booked[0]}
	listing.IDs, err = c.Balancers.InVPC(ctx, vpc)
	if err != nil {
		return nil, err
	}
	if err := c.run.Leases().EditAllowance(ctx, func(allowance *balancing.Allowance) bool { return allowance.Share(listing) }); err != nil {
		c.run.Logger().Warn("cannot share the list of load balancers", "error", err)
	}
	return listing.IDs, nil
}
