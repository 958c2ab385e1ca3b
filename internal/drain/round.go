package drain

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const maxBlockers = 5

// Rules returns the rules of a step that starts now. The deadline is the earliest of any event.
func (d *Document) Rules(settings config.Settings, deadline time.Time, unreachable bool, now time.Time) eviction.Rules {
	off := d.Instance.Terminated()
	return eviction.Rules{
		Drain: settings.Drain, Now: now, Deadline: deadline, TimeoutAt: d.TimeoutAt,
		Force:       d.Request.Trigger == trigger.Final || d.Overdue && settings.Drain.OnTimeout == config.Force,
		NoNotice:    d.Request.NoNotice(),
		MachineOff:  off,
		Unreachable: unreachable,
		ByTaint:     d.Action == config.ActionTaint && !off,
		Paused:      d.leads(settings) && (d.Balancers.DeregisteredAt.IsZero() || now.Before(d.leadEnds(settings))),
		LastTier:    !d.Pods.LastTier.StartedAt.IsZero(),
		CordonedAt:  d.Node.CordonedAt,
		Comebacks:   maps.Clone(d.Pods.Comebacks),
		Refusals:    map[string]eviction.Obstacle{}, RefusedDeletions: map[string]eviction.Obstacle{},
	}
}

// leads reports whether deregistration goes first. It cannot while pods must move before it.
func (d *Document) leads(settings config.Settings) bool {
	return settings.LoadBalancers.LeadTime > 0 && d.Queues() && d.Balancers.KeptFor == "" && d.Pods.Evicted == 0 && !d.Pods.Done()
}

func (d *Document) leadEnds(settings config.Settings) time.Time {
	return d.Balancers.DeregisteredAt.Add(settings.LoadBalancers.LeadTime.Std())
}

// Asked counts a pod that was evicted or deleted.
func (d *Document) Asked(pod eviction.Pod, forced bool, rules eviction.Rules) {
	d.Pods.MovedAt = rules.Now
	if forced {
		d.Pods.Forced++
	} else {
		d.Pods.Evicted++
	}
	if key := rules.ComebackKey(pod); key != "" && len(d.Pods.Comebacks) < eviction.MaxComingBack {
		if d.Pods.Comebacks == nil {
			d.Pods.Comebacks = map[string]int{}
		}
		// Once a step, so that several late pods of one controller are not taken for a loop.
		d.Pods.Comebacks[key] = rules.Comebacks[key] + 1
	}
}

// Observe takes a fresh plan into the document's counts.
func (d *Document) Observe(plan eviction.Plan, rules eviction.Rules) {
	pods := &d.Pods
	pods.Begin(rules.Now)
	remaining := len(awaited(plan, rules))
	if pods.MovedAt.IsZero() || remaining < pods.Remaining {
		pods.MovedAt = rules.Now
	}
	pods.Remaining, pods.Unasked = remaining, remaining-len(awaited(plan, rules).With(eviction.Leaving))
	pods.Total = max(pods.Total, len(plan)-len(plan.With(eviction.Stay)))
	pods.CheckedAt = rules.Now
}

// awaited returns the pods that the current tier waits for.
func awaited(plan eviction.Plan, rules eviction.Rules) eviction.Plan {
	var list eviction.Plan
	for _, decision := range plan.With(eviction.Evict, eviction.Delete, eviction.Blocked, eviction.Later, eviction.Leaving) {
		if rules.LastTier || !decision.Pod.IsDaemon() || decision.Verdict == eviction.Evict || decision.Verdict == eviction.Delete {
			list = append(list, decision)
		}
	}
	return list
}

// WatchUntil returns when a step that began at start stops watching: it watches only while pods move.
func (d *Document) WatchUntil(plan eviction.Plan, rules eviction.Rules, start time.Time) time.Time {
	until := timing.Earliest(start.Add(WatchFor), d.Pods.MovedAt.Add(WatchFor), d.Deadline)
	if d.Pods.Remaining == 0 || rules.Paused || d.timedOut(plan, rules) {
		return start
	}
	if !d.Overdue && d.Pods.Unasked > 0 {
		return timing.Earliest(until, d.TimeoutAt)
	}
	return until
}

// timedOut reports whether the timeout ends the drain. It concerns only pods that something keeps
// on the node: those that are stopping have their grace, and another event's deadline will move the rest.
func (d *Document) timedOut(plan eviction.Plan, rules eviction.Rules) bool {
	if len(plan.With(eviction.Blocked)) == 0 || !rules.Deadline.Equal(d.Deadline) {
		return false
	}
	if rules.Force || rules.MachineOff {
		// Something refuses even a deletion, and nothing stronger is left to try.
		return rules.Now.Sub(timing.Latest(d.Pods.MovedAt, d.TimeoutAt)) >= rules.StuckAfter.Std()
	}
	return d.Overdue
}

// Report ends a round of eviction or checking: it says what is left and when to look again.
func (d *Document) Report(plan eviction.Plan, rules eviction.Rules, settings config.Settings) {
	d.Observe(plan, rules)
	d.Pods.Blockers = nil
	for _, decision := range plan {
		if note := decision.Pod.Misspelling(); note != "" {
			d.Note(note)
		}
	}
	if d.Pods.Remaining == 0 {
		d.podsGone(plan, rules)
		return
	}
	blocked := plan.With(eviction.Blocked)
	for _, decision := range blocked[:min(len(blocked), maxBlockers)] {
		d.Pods.Blockers = append(d.Pods.Blockers, display.Plain(decision.String(), 500)+": "+display.Plain(decision.Help, 200))
	}
	waiting := awaited(plan, rules)
	foremost := append(append(blocked, waiting.With(eviction.Leaving)...), waiting...)[0]
	d.Summary = fmt.Sprintf("waiting for %d of %s: %s", d.Pods.Remaining, display.Count(d.Pods.Total, "pod"), foremost)
	d.Pods.DueAt = d.podsDueAt(plan, rules, settings)

	switch {
	case d.timedOut(plan, rules):
		d.timeOut(rules)
	case len(blocked) > 0 && !d.Pods.BlockedNotified && !d.Request.Involuntary() &&
		rules.Now.Sub(d.Pods.MovedAt) >= settings.Notify.BlockedAfter.Std():
		d.Notice, d.Pods.BlockedNotified = NoticeBlocked, true
	}
}

func (d *Document) podsDueAt(plan eviction.Plan, rules eviction.Rules, settings config.Settings) time.Time {
	now := rules.Now
	dueAt := timing.Earliest(d.PollAt(d.Pods.MovedAt, now), plan.ReviewAt(now))
	switch {
	case len(plan.With(eviction.Evict, eviction.Delete)) > 0 && len(rules.Refusals) == 0:
		return now
	case rules.Paused && !d.Balancers.DeregisteredAt.IsZero():
		// No longer than any other wait, or the slot would expire.
		return timing.Earliest(d.leadEnds(settings), dueAt)
	case !rules.Paused && now.Sub(d.Pods.MovedAt) < WatchFor:
		return now
	case !d.Overdue:
		return timing.Earliest(dueAt, d.TimeoutAt)
	default:
		return dueAt
	}
}

func (d *Document) podsGone(plan eviction.Plan, rules eviction.Rules) {
	givenUp := plan.With(eviction.GivenUp)
	for _, decision := range givenUp {
		d.Skip(decision.String())
	}
	d.Summary = "no pod is left to move"
	if len(givenUp) > 0 {
		d.Summary = fmt.Sprintf("stopped waiting for %s: %s", display.Count(len(givenUp), "pod"), givenUp[0])
	}
	if rules.LastTier {
		d.Pods.LastTier.DoneAt = rules.Now
		return
	}
	daemons := plan.With(eviction.Blocked, eviction.Later, eviction.Leaving)
	d.Pods.DoneAt, d.Pods.Daemons, d.Pods.DaemonsBy = rules.Now, len(daemons), plan.With(eviction.Blocked, eviction.Later).ReviewAt(rules.Now)
	// Whatever kept the node in its balancers has now moved.
	d.Balancers.DueAt = timing.Earliest(d.Balancers.DueAt, rules.Now)
}

func (d *Document) timeOut(rules eviction.Rules) {
	what := fmt.Sprintf("%s still on %s: %s", display.Count(d.Pods.Remaining, "pod"), d.Node.Name, strings.Join(d.Pods.Blockers, "; "))
	if d.Overdue {
		what = fmt.Sprintf("after %s, %s", rules.Timeout, what)
	}
	if d.Overdue && rules.OnTimeout == config.Abandon {
		d.End(Abandoned, what)
		return
	}
	d.Stop(failure.New(failure.DrainBlocked, what, "free those pods (`drainctl plan "+d.Node.Name+"` lists all of them)"))
}
