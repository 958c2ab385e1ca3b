package drain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const maxBlockers = 5

// Pods is the progress of eviction. It is done when only the last tier, if any, was first left.
type Pods struct {
	Phase
	Total     int      `json:"total"`
	Remaining int      `json:"remaining"`
	Unasked   int      `json:"unasked"`
	Evicted   int      `json:"evicted"`
	Forced    int      `json:"forced"`
	Blockers  []string `json:"blockers,omitempty"`

	MovedAt         time.Time `json:"movedAt,omitzero"`
	CheckedAt       time.Time `json:"checkedAt,omitzero"`
	BlockedNotified bool      `json:"blockedNotified,omitempty"`
	Tainted         bool      `json:"tainted,omitempty"`
	eviction.Comebacks
	// Asked holds those still on the node whose eviction or deletion was accepted.
	Asked eviction.PodSet `json:"asked,omitempty"`
	// Probed is how many blocked pods were last sent an eviction all the same, and ProbeAt when they next are.
	Probed       int       `json:"probed,omitempty"`
	ProbeAt      time.Time `json:"probeAt,omitzero"`
	TiersYielded bool      `json:"tiersYielded,omitempty"`

	// Daemons counts the opted-in DaemonSet pods, which the deadline wants gone by DaemonsBy.
	Daemons   int       `json:"daemons,omitempty"`
	DaemonsBy time.Time `json:"daemonsBy,omitzero"`
	// LastTier is their round, after the volume and balancer waits.
	LastTier Phase `json:"lastTier,omitzero"`
}

// PodsPending reports whether pods may still be on the node, as far as the last look at them told.
func (d *Document) PodsPending() bool {
	return !d.Node.Gone && (d.Pods.CheckedAt.IsZero() || d.Pods.Remaining > 0)
}

// PodsUnasked reports whether any of them has yet to be told to stop.
func (d *Document) PodsUnasked() bool {
	return !d.Node.Gone && (d.Pods.CheckedAt.IsZero() || d.Pods.Unasked > 0)
}

func (d *Document) daemonsPending() bool {
	return !d.Node.Gone && d.Pods.Daemons > 0 && d.Pods.LastTier.StartedAt.IsZero()
}

// Rules returns the rules of a step that starts now. The deadline is the earliest of any event.
func (d *Document) Rules(settings config.Settings, deadline time.Time, unreachable bool, now time.Time) eviction.Rules {
	off := d.Instance.Terminated()
	return eviction.Rules{
		Drain: settings.Drain, Now: now, Deadline: deadline, TimeoutAt: d.TimeoutAt,
		Force:        d.Request.Traits().Forces || d.Overdue && settings.Drain.OnTimeout == config.Force,
		NoNotice:     d.Request.NoNotice(),
		MachineOff:   off,
		Unreachable:  unreachable,
		ByTaint:      d.Action == config.ActionTaint && !off,
		LastTier:     !d.Pods.LastTier.StartedAt.IsZero(),
		TiersYielded: d.Pods.TiersYielded,
		CordonedAt:   d.Node.CordonedAt,
		Asked:        d.Pods.Asked,
		Comebacks:    d.Pods.Comebacks,
		Refusals:     map[string]eviction.Obstacle{}, RefusedDeletions: map[string]eviction.Obstacle{},
	}
}

// Observe takes a fresh plan into the document's counts. It runs on every change that a watch shows.
func (d *Document) Observe(plan eviction.Plan, rules eviction.Rules) {
	var remaining, unasked, total int
	for _, decision := range plan {
		if decision.Verdict != eviction.Stay {
			total++
		}
		if rules.Awaits(decision) {
			remaining++
			if decision.Verdict != eviction.Leaving {
				unasked++
			}
		}
	}
	d.WaitToKeepServing(slices.ContainsFunc(plan, func(p eviction.Decision) bool { return p.WaitsFor == eviction.Replica }), rules.Now)
	d.Delays.count(plan, rules.Now)
	pods := &d.Pods
	pods.Begin(rules.Now)
	if pods.MovedAt.IsZero() || remaining < pods.Remaining {
		pods.MovedAt = rules.Now
	}
	pods.Remaining, pods.Unasked, pods.Total, pods.CheckedAt = remaining, unasked, max(pods.Total, total), rules.Now
}

// ResumeEviction prepares for pods that Verify has found. The time since the node was last seen
// empty was spent on volumes and balancers, so it does not use up their timeout.
func (d *Document) ResumeEviction(pods int, lastTier bool, now time.Time) {
	if !d.TimeoutAt.IsZero() && !d.PodsPending() {
		d.TimeoutAt = d.TimeoutAt.Add(now.Sub(d.Pods.CheckedAt))
	}
	if lastTier {
		d.Pods.LastTier.Begin(now)
	}
	d.Pods.Remaining, d.Pods.Unasked, d.Pods.MovedAt, d.Pods.DueAt = pods, pods, now, now
}

// WatchUntil returns when a step that began at start stops watching: it watches only while pods move.
func (d *Document) WatchUntil(plan eviction.Plan, rules eviction.Rules, start time.Time) time.Time {
	until := timing.Earliest(start.Add(WatchFor), d.watchesUntil(plan), d.Deadline)
	if d.Pods.Remaining == 0 || d.timedOut(plan, rules) {
		return start
	}
	if !d.Overdue && d.Pods.Unasked > 0 && d.Serving.WaitingAt.IsZero() {
		return timing.Earliest(until, d.TimeoutAt)
	}
	return until
}

// watchesUntil returns when steps stop watching and begin to sleep, unless a pod moves before.
func (d *Document) watchesUntil(plan eviction.Plan) time.Time {
	if awaitsRelief(plan) {
		return d.Pods.MovedAt.Add(watchRelief)
	}
	if d.Turn.Line.nearsFront() {
		return d.progressAt().Add(WatchFor)
	}
	return d.Pods.MovedAt.Add(WatchFor)
}

// timedOut reports whether the timeout ends the drain. It concerns only pods that something keeps
// on the node: those that are stopping have their grace, and another event's deadline will move the rest.
func (d *Document) timedOut(plan eviction.Plan, rules eviction.Rules) bool {
	blocked := func(p eviction.Decision) bool { return p.Verdict == eviction.Blocked && p.WaitsFor != eviction.Replica }
	if !rules.Deadline.Equal(d.Deadline) || !slices.ContainsFunc(plan, blocked) {
		return false
	}
	if rules.Force || rules.MachineOff {
		// Something refuses even a deletion, and nothing stronger is left to try.
		return rules.Now.Sub(timing.Latest(d.Pods.MovedAt, d.TimeoutAt)) >= rules.StuckAfter.Std()
	}
	return d.Overdue
}

// NeedsEviction reports whether a pod can or should be told to stop, and not only be waited for.
func NeedsEviction(plan eviction.Plan, rules eviction.Rules) bool {
	return slices.ContainsFunc(plan, func(p eviction.Decision) bool {
		return rules.Awaits(p) && p.Verdict != eviction.Leaving && p.Verdict != eviction.Later
	})
}

// ReportEvictions ends a round of EvictBatch.
func (d *Document) ReportEvictions(plan eviction.Plan, rules eviction.Rules, settings config.Settings) stage.Result {
	result, now := d.reportPods(plan, rules), rules.Now
	if d.standsStill(plan, now) && !plan.WaitsOnDefaultTier() && d.Turn.Slot != "" && !d.turnIsNear(now) {
		d.Turn.Idle = true
	}
	switch {
	case d.Pods.Remaining > 0 && d.timedOut(plan, rules):
		return d.timeOut(rules)
	case !NeedsEviction(plan, rules):
		return result
	case d.standsStill(plan, now) && plan.WaitsOnDefaultTier():
		return d.yieldTiers(now)
	case len(d.Pods.Blockers) > 0 && !d.Pods.BlockedNotified && !d.Request.Involuntary() &&
		now.Sub(d.progressAt()) >= settings.Notify.BlockedAfter.Std():
		d.Pods.BlockedNotified = true
		return stage.Repeat(d.nextLookAt(), result.Summary).Via(stage.NotifyBlocked).WithWarning("DrainBlocked")
	case d.SearchDue(now):
		return result
	default:
		return stage.Repeat(d.nextLookAt(), result.Summary)
	}
}

// ReportExits ends a round of CheckPods.
func (d *Document) ReportExits(plan eviction.Plan, rules eviction.Rules) stage.Result {
	result := d.reportPods(plan, rules)
	switch {
	case NeedsEviction(plan, rules):
		result.To = stage.EvictBatch
	case d.SearchDue(rules.Now):
		result.To = stage.Deregister
	case d.Pods.Remaining > 0:
		result.At = d.nextLookAt()
	}
	return result
}

// nextLookAt lets pods and balancers take turns, so that a drain lasts as long as the slower, not as both.
func (d *Document) nextLookAt() time.Time { return timing.Earliest(d.Pods.DueAt, d.SearchDueAt()) }

// reportPods says what is left, and notes when that should be looked at again.
func (d *Document) reportPods(plan eviction.Plan, rules eviction.Rules) stage.Result {
	d.Observe(plan, rules)
	d.Pods.Blockers, d.Pods.Asked = nil, d.Pods.Asked.Among(plan)
	for _, decision := range plan {
		if note := decision.Pod.Misspelling(); note != "" {
			d.Note(note)
		}
	}
	if d.Pods.Remaining == 0 {
		result := d.podsGone(plan, rules)
		result.Summary = d.withNoRoom(result.Summary)
		return result
	}
	blocked, awaited := plan.With(eviction.Blocked), plan.Where(rules.Awaits)
	for _, decision := range blocked[:min(len(blocked), maxBlockers)] {
		d.Pods.Blockers = append(d.Pods.Blockers, display.Plain(decision.String(), 500)+": "+display.Plain(decision.Help, 200))
	}
	d.Pods.DueAt = d.podsDueAt(plan, rules)
	foremost := slices.Concat(blocked, awaited.With(eviction.Leaving), awaited)[0]
	return stage.GoOn(d.withNoRoom(fmt.Sprintf("waiting for %d of %s: %s", d.Pods.Remaining, display.Count(d.Pods.Total, "pod"), foremost)))
}

func (d *Document) podsDueAt(plan eviction.Plan, rules eviction.Rules) time.Time {
	now := rules.Now
	dueAt := timing.Earliest(d.linePollAt(d.progressAt(), now), plan.ReviewAt(now))
	if stillAt := d.Pods.MovedAt.Add(Standstill); stillAt.After(now) && len(plan.With(eviction.Blocked)) > 0 {
		dueAt = timing.Earliest(dueAt, stillAt)
	}
	if awaitsRelief(plan) {
		// Sleeping adds at most a tenth to the time that the new pod takes to start.
		dueAt = timing.Earliest(dueAt, now.Add(now.Sub(d.Pods.MovedAt)/10))
	}
	switch {
	case len(plan.With(eviction.Evict, eviction.Delete)) > 0 && len(rules.Refusals) == 0, now.Before(d.watchesUntil(plan)):
		return now
	case !d.Overdue && d.Serving.WaitingAt.IsZero():
		return timing.Earliest(dueAt, d.TimeoutAt)
	default:
		return dueAt
	}
}

func (d *Document) podsGone(plan eviction.Plan, rules eviction.Rules) stage.Result {
	result := stage.GoOn("no pod is left to move")
	if givenUp := plan.With(eviction.GivenUp); len(givenUp) > 0 {
		result = stage.GaveUp(fmt.Sprintf("stopped waiting for %s: %s", display.Count(len(givenUp), "pod"), givenUp[0]))
	}
	if rules.LastTier {
		d.Pods.LastTier.DoneAt = rules.Now
		return result
	}
	d.Pods.Daemons = len(plan.With(eviction.Blocked, eviction.Later, eviction.Leaving))
	d.Pods.DaemonsBy = plan.With(eviction.Blocked, eviction.Later).ReviewAt(rules.Now)
	if d.Pods.Done() {
		return result
	}
	d.Pods.DoneAt = rules.Now
	return result.WithEvent("PodsGone")
}

func (d *Document) timeOut(rules eviction.Rules) stage.Result {
	what := fmt.Sprintf("%s still on %s", display.Count(d.Pods.Remaining, "pod"), d.Node.Name)
	if d.Serving.NoRoom != "" {
		what += " (" + d.Serving.NoRoom + ")" // A long list of blockers is cut short.
	}
	what += ": " + strings.Join(d.Pods.Blockers, "; ")
	if d.Overdue {
		what = fmt.Sprintf("after %s, %s", rules.Timeout, what)
	}
	if d.Overdue && rules.OnTimeout == config.Abandon {
		return d.End(Abandoned, what).WithWarning("DrainBlocked")
	}
	problem := failure.New(failure.DrainBlocked, what, "free those pods (`drainctl plan "+d.Node.Name+"` lists all of them)")
	return d.Stop(problem).WithWarning("DrainBlocked")
}
