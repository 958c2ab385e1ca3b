package drain

import (
	"fmt"
	"strings"
	"time"
)

// maxTracked bounds the document when every target group of a cluster holds every node.
const maxTracked = 50

// BalancerID is the last part of a balancer's ARN: targetgroup/NAME/ID or loadbalancer/NAME.
type BalancerID string

// ClassicID returns the ID of a classic balancer.
func ClassicID(name string) BalancerID { return BalancerID("loadbalancer/" + name) }

// TargetGroupID returns the ID in a target group's ARN. For a bare name, the ID is incomplete.
func TargetGroupID(nameOrARN string) BalancerID {
	if _, rest, isARN := strings.Cut(nameOrARN, ":targetgroup/"); isARN {
		nameOrARN = rest
	}
	return BalancerID("targetgroup/" + nameOrARN)
}

// Classic reports whether this is a classic balancer, and not a target group.
func (id BalancerID) Classic() bool { return strings.HasPrefix(string(id), "loadbalancer/") }

// Complete reports whether the ID is enough to make the ARN.
func (id BalancerID) Complete() bool { return id.Classic() || strings.Count(string(id), "/") == 2 }

// Name returns the name that the console shows.
func (id BalancerID) Name() string {
	_, rest, _ := strings.Cut(string(id), "/")
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// Key is the same for a complete and an incomplete ID of one balancer.
func (id BalancerID) Key() string {
	kind, _, _ := strings.Cut(string(id), "/")
	return kind + "/" + id.Name()
}

// Balancer is one in which the instance is draining.
type Balancer struct {
	ID BalancerID `json:"id"`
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
	d.Pods.DueAt = Earliest(d.Pods.DueAt, now)
	d.Summary = "no load balancer holds the instance"
	if draining := d.Balancers.Draining; len(draining) > 0 {
		d.Summary = fmt.Sprintf("deregistered from %s, the first being %s", Count(len(draining), "load balancer"), draining[0].ID.Name())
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
	b.DeregisteredAt, b.DoneAt = Earliest(b.DeregisteredAt, now), now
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
	d.Summary = fmt.Sprintf("waiting for %s: %s is draining", Count(len(b.Draining), "load balancer"), last.ID.Name())
	b.DueAt = d.ShortPollAt(latest(last.EndsAt, b.DeregisteredAt), now)
	if last.EndsAt.After(now) {
		b.DueAt = last.EndsAt
		d.Summary += " until " + Stamp(last.EndsAt)
	}
	b.DueAt = Earliest(b.DueAt, b.StartedAt.Add(maxWait))
}

// Pace spreads calls that several drains make against one allowance.
type Pace struct {
	Interval time.Duration // between calls, in the long run
	Burst    int
}

// BalancerPace is one cluster's share of ELB's describe calls. The account gets a burst of 40 and
// 10 a second; all drains together stay a little under half of both.
func BalancerPace(clusters int) Pace {
	clusters = max(clusters, 1)
	return Pace{Interval: 220 * time.Millisecond * time.Duration(clusters), Burst: max(14/clusters, 1)}
}

// Book reserves calls after those booked until the given time. It returns when each may be made,
// and the time until which the allowance is then booked.
func (p Pace) Book(bookedUntil time.Time, calls int, now time.Time) ([]time.Time, time.Time) {
	times := make([]time.Time, calls)
	for i := range times {
		bookedUntil = latest(bookedUntil, now).Add(p.Interval)
		times[i] = latest(bookedUntil.Add(-time.Duration(p.Burst)*p.Interval), now)
	}
	return times, bookedUntil
}
