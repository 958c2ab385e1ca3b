package drain

import (
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// maxTracked bounds the document when every target group of a cluster holds every node.
const maxTracked = 50

// Balancer is one in which the instance is draining.
type Balancer struct {
	ID balancing.ID `json:"id"`
	// Since is set if we began the draining in a target group. Its delay is fixed, so EndsAt follows.
	Since  time.Time `json:"since,omitzero"`
	EndsAt time.Time `json:"endsAt,omitzero"`
}

// Track adds a balancer to those that the drain waits for. Call it before the cursor moves on.
func (b *Balancers) Track(balancer Balancer) {
	switch {
	case len(b.Draining) < maxTracked:
		b.Draining = append(b.Draining, balancer)
	case b.Untracked == "":
		b.Untracked = b.Cursor
	}
}

// Deregistered ends discovery, and lets pods that waited for it be looked at again.
func (d *Document) Deregistered(now time.Time) {
	d.Balancers.DeregisteredAt, d.Balancers.DueAt, d.Balancers.Unasked = now, now, 0
	d.Pods.DueAt = timing.Earliest(d.Pods.DueAt, now)
	d.Summary = "no load balancer holds the instance"
	if draining := d.Balancers.Draining; len(draining) > 0 {
		d.Summary = fmt.Sprintf("deregistered from %s, the first being %s", display.Count(len(draining), "load balancer"), draining[0].ID.Name())
	}
}

// BalancersTimedOut ends the balancer phase, and says so, if it has lasted maxWait.
func (d *Document) BalancersTimedOut(maxWait time.Duration, now time.Time) bool {
	b := &d.Balancers
	if now.Before(b.StartedAt.Add(maxWait)) {
		return false
	}
	d.Summary = fmt.Sprintf("loadBalancers.maxWait (%s) was reached before every balancer was asked", maxWait)
	if len(b.Draining) > 0 {
		d.Summary = fmt.Sprintf("loadBalancers.maxWait (%s) was reached while %s still held the instance", maxWait, b.Draining[0].ID.Name())
	}
	d.Skip(d.Summary)
	b.DeregisteredAt, b.DoneAt = timing.Earliest(b.DeregisteredAt, now), now
	return true
}

// ReportBalancers says what the drain still waits for, and sleeps until a known end if there is one.
func (d *Document) ReportBalancers(maxWait time.Duration, now time.Time) {
	b := &d.Balancers
	switch {
	case len(b.Draining) == 0 && b.Untracked == "":
		b.DoneAt, d.Summary = now, "no load balancer holds the instance"
		return
	case d.BalancersTimedOut(maxWait, now):
		return
	case len(b.Draining) == 0:
		b.Cursor, b.Untracked, b.DeregisteredAt, b.DueAt = b.Untracked, "", time.Time{}, now
		d.Summary = "the first balancers have drained: looking at the rest"
		return
	}
	last := b.Draining[0]
	for _, balancer := range b.Draining {
		if balancer.EndsAt.After(last.EndsAt) {
			last = balancer
		}
	}
	d.Summary = fmt.Sprintf("waiting for %s: %s is draining", display.Count(len(b.Draining), "load balancer"), last.ID.Name())
	b.DueAt = d.ShortPollAt(timing.Latest(last.EndsAt, b.DeregisteredAt), now)
	if last.EndsAt.After(now) {
		b.DueAt = last.EndsAt
		d.Summary += " until " + display.Stamp(last.EndsAt)
	}
	b.DueAt = timing.Earliest(b.DueAt, b.StartedAt.Add(maxWait))
}
