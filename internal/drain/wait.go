package drain

import (
	"fmt"
	"hash/fnv"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// WatchFor is how long a step watches, and how long after the last movement it still does.
	WatchFor = 10 * time.Second
	// ShortPoll is the longest wait between looks at volumes, or at targets with no known end.
	ShortPoll = 12 * time.Second

	firstHourPoll = 45 * time.Second
	laterPoll     = 4 * time.Minute

	// An execution dies at 25,000 history events. A drain starts with freeSteps and earns another
	// every stepEvery; one that has spent more waits laterPoll before each step, except in the home
	// stretch before its deadline. That keeps the longest hook's drain under 20,000.
	freeSteps   = 450
	stepEvery   = 220 * time.Second
	homeStretch = 20 * time.Minute
)

// Rationed reports whether the drain must save on steps.
func (d *Document) Rationed(now time.Time) bool {
	earned := int(min(now.Sub(d.StartedAt), timing.LongestHook) / stepEvery)
	return d.Steps > freeSteps+earned && (d.Deadline.IsZero() || now.Before(d.Deadline.Add(-homeStretch)))
}

// PollAt returns when to look again at something that has not changed since the given time. The
// wait grows with the standstill, and is jittered so that drains started together drift apart.
func (d *Document) PollAt(since, now time.Time) time.Time {
	idle := now.Sub(since)
	wait := min(max(idle/4, time.Second), firstHourPoll)
	if idle > time.Hour {
		wait = laterPoll
	}
	hash := fnv.New32a()
	_, _ = fmt.Fprint(hash, d.Steps, d.Instance.ID)
	return now.Add(wait * time.Duration(90+hash.Sum32()%21) / 100)
}

// ShortPollAt is PollAt for what must be noticed within seconds.
func (d *Document) ShortPollAt(since, now time.Time) time.Time {
	return timing.Earliest(d.PollAt(since, now), now.Add(ShortPoll))
}

// secondsUntil turns a due time into a Wait, cut short by the next heartbeat or deadline.
func (d *Document) secondsUntil(step Step, dueAt, now time.Time) int {
	if step == NeedsAttention || step == Done {
		return 0
	}
	// A step that asked for a look at the instance has had its wait already.
	if d.Rationed(now) && step != Complete && step != ResolveNode && now.Sub(d.Instance.ReadAt) > silentNodeLook {
		rationed := now.Add(laterPoll)
		if !d.Deadline.IsZero() {
			rationed = timing.Earliest(rationed, d.Deadline.Add(-homeStretch))
		}
		dueAt = timing.Latest(dueAt, rationed)
	}
	if !dueAt.IsZero() && d.Resolved {
		dueAt = timing.Earliest(dueAt, d.Hook.nextBeat(), d.Deadline)
		if d.Pods.Done() && d.Pods.Daemons > 0 && d.Pods.LastTier.StartedAt.IsZero() {
			dueAt = timing.Earliest(dueAt, d.Pods.DaemonsBy)
		}
	} else if !dueAt.IsZero() {
		dueAt = timing.Earliest(dueAt, d.Hook.nextBeat())
	}
	// Last, so that a heartbeat that keeps failing cannot make the drain spin.
	if d.Trouble != nil && d.Trouble.Step == step {
		dueAt = timing.Latest(dueAt, d.Trouble.retryAt())
	}
	if !dueAt.After(now) {
		return 0
	}
	return int((dueAt.Sub(now) + time.Second - 1) / time.Second)
}

// SlotNeededUntil returns how long a slot must last to cover a step that starts now and the wait
// after it. A holder that dies frees its slot soon after.
func (d *Document) SlotNeededUntil(now time.Time) time.Time {
	if d.Steps >= freeSteps {
		return now.Add(3 * laterPoll)
	}
	return d.PollAt(timing.Earliest(d.Pods.MovedAt, now), now.Add(timing.StepLimit))
}
