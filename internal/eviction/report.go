package eviction

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	mostBlockers = 5
	// watchTakeover is how long after the last movement a step still watches for a replica to be Ready.
	watchTakeover = 30 * time.Second
	// wakeEarly has a step under way when a balancer's lag ends, since a Wait is in whole seconds.
	wakeEarly = 2 * time.Second
	// glance is the shortest Wait.
	glance = time.Second
)

// Report ends a step's look at the pods: it says what is left, and notes when that should be looked at again.
func (p *Progress) Report(plan Plan, rules Rules, poll timing.Poll) stage.Result {
	p.Blockers, p.Asked = nil, p.Asked.Among(plan)
	if p.Remaining == 0 {
		return p.reportGone(plan, rules)
	}
	blocked := plan.With(Blocked).Where(func(d Decision) bool { return !d.AwaitsCompletion() && !d.LeavesRotation() })
	awaited := plan.Where(rules.Awaits)
	for _, decision := range blocked[:min(len(blocked), mostBlockers)] {
		p.Blockers = append(p.Blockers, display.Plain(decision.String(), 500)+": "+display.Plain(decision.Help, 200))
	}
	p.DueAt = p.nextLookAt(plan, rules, poll)
	p.Timeout.endStep(rules)
	foremost := slices.Concat(plan.Where(Decision.LeavesRotation), blocked, awaited.With(Leaving), awaited.With(Blocked), awaited)[0]
	left := display.Count(p.Total, "pod")
	if p.Remaining != p.Total {
		left = fmt.Sprintf("%d of %s", p.Remaining, left)
	}
	return stage.GoOn(fmt.Sprintf("waiting for %s: %s", left, foremost))
}

func (p *Progress) reportGone(plan Plan, rules Rules) stage.Result {
	result := stage.GoOn("no pod is left to move")
	if givenUp := plan.With(GivenUp); len(givenUp) > 0 {
		result = stage.GaveUp(fmt.Sprintf("stopped waiting for %s: %s", display.Count(len(givenUp), "pod"), givenUp[0]))
	}
	if rules.LastTier {
		p.LastTier.DoneAt = rules.Now
		return result
	}
	p.Daemons = len(plan.With(Blocked, Later, Leaving))
	p.DaemonsBy = plan.With(Blocked, Later).ReviewAt(rules.Now)
	if p.Done() {
		return result
	}
	p.DoneAt = rules.Now
	return result.WithEvent("PodsGone")
}

// WatchUntil returns when a step that began at start stops watching: it watches only while something moves.
func (p *Progress) WatchUntil(plan Plan, rules Rules, start time.Time) time.Time {
	if p.Remaining == 0 || p.TimedOut(plan, rules) {
		return start
	}
	sleepsFrom := p.sleepsFrom(plan, rules)
	if plan.Has(func(d Decision) bool { return d.unsure }) {
		// A step forgets what it has read, and many target groups take more than one look.
		sleepsFrom = start.Add(timing.WatchFor)
	}
	return timing.Earliest(start.Add(timing.WatchFor), sleepsFrom, rules.Deadline, p.Timeout.wakeAt(rules))
}

// sleepsFrom returns when steps stop watching and begin to sleep, unless something moves before.
func (p *Progress) sleepsFrom(plan Plan, rules Rules) time.Time {
	switch now := rules.Now; {
	case plan.Has(func(d Decision) bool { return (d.LeavesRotation() || d.IsWithdrawn()) && !d.sleepsThroughLag(now) }):
		// That goes for a pod that counts as blocked too. The kubelet would make it Ready again during every Wait.
		return now.Add(timing.WatchFor)
	case glances(plan, rules):
		return now
	case plan.Has(Decision.AwaitsTakeover):
		return p.MovedAt.Add(watchTakeover)
	default:
		return p.AdvancedAt().Add(timing.WatchFor)
	}
}

// glances reports whether the drain looks often instead of watching, as it does while it waits for other pods to start within
// a spot notice. Notices come in bursts, and drains that watched would use up a small account's Lambda concurrency
// before the rest had begun.
func glances(plan Plan, rules Rules) bool {
	return timing.Near(rules.Deadline, rules.Now) && rules.Now.Before(rules.Deadline) &&
		plan.With(Blocked).Has(func(d Decision) bool { return d.Gate == BudgetGate || d.AwaitsTakeover() })
}

// sleepsThroughLag reports whether nothing is to be done for a pod that is leaving rotation until after a Wait.
func (d Decision) sleepsThroughLag(now time.Time) bool {
	acts := d.Pod.Unready || d.Withdrawal.Unready || len(d.Withdrawal.Deregister.Targets) > 0
	return d.clock == nil || !acts && d.ReviewAt.Sub(now) > 2*wakeEarly
}

func (p *Progress) nextLookAt(plan Plan, rules Rules, poll timing.Poll) time.Time {
	now := rules.Now
	if plan.Has(Decision.Goes) && len(rules.Refusals) == 0 || now.Before(p.sleepsFrom(plan, rules)) {
		return now
	}
	if glances(plan, rules) {
		return now.Add(glance)
	}
	if lagging := plan.Where(Decision.IsWithdrawn).Where(Decision.LeavesRotation); len(lagging) > 0 {
		// Each look renews the pods' marks and reservations, and finds a target that a controller has put back.
		return timing.Earliest(now.Add(timing.ShortPoll), lagging.ReviewAt(now).Add(-wakeEarly), plan.ReviewAt(now))
	}
	at := timing.Earliest(poll(p.AdvancedAt(), now), plan.ReviewAt(now), p.Timeout.wakeAt(rules))
	if plan.Has(func(d Decision) bool { return d.Pod.Withdrawn && d.StaysWithdrawn() }) {
		at = timing.Earliest(at, now.Add(timing.ShortPoll))
	}
	if stillAt := p.MovedAt.Add(timing.Standstill); stillAt.After(now) && len(plan.With(Blocked)) > 0 {
		at = timing.Earliest(at, stillAt)
	}
	if plan.Has(Decision.AwaitsTakeover) {
		// Sleeping adds at most a tenth to the time that the new pod takes to start.
		at = timing.Earliest(at, now.Add(now.Sub(p.MovedAt)/10))
	}
	return at
}

// AdvancedAt returns when a pod of the node last moved, or a budget that its pods wait for.
func (p *Progress) AdvancedAt() time.Time { return timing.Latest(p.MovedAt, p.BudgetMovedAt) }

// OnlyBlocked reports whether pods are blocked, and none is leaving or about to.
func (p Plan) OnlyBlocked() bool {
	return len(p.With(Blocked)) > 0 && len(p.With(Evict, Delete, Leaving)) == 0 && !p.Has(Decision.LeavesRotation)
}

// YieldTiers ends a wait that may be a deadlock: a storage engine's budget, for one, opens only
// once the pods that use it have left.
func (p *Progress) YieldTiers(now time.Time) { p.TiersYielded, p.DueAt = true, now }

// BookNotice reports, once, that pods have been blocked for so long that people should be told.
func (p *Progress) BookNotice(after time.Duration, now time.Time) bool {
	due := len(p.Blockers) > 0 && !p.BlockedNotified && now.Sub(p.AdvancedAt()) >= after
	p.BlockedNotified = p.BlockedNotified || due
	return due
}
