package drain

import (
	"fmt"
	"hash/fnv"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// WatchFor is how long a step watches, and how long after the last movement it still does.
	WatchFor = 10 * time.Second
	// ShortPoll is the longest wait between looks at volumes, or at targets with no known end.
	ShortPoll = 12 * time.Second

	firstHourPoll = 45 * time.Second
	laterPoll     = 4 * time.Minute
	// verifyRoom is kept back from a deadline, so that the last look comes while the instance is there.
	verifyRoom = 5 * time.Second
)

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

// secondsUntil turns a due time into a Wait, cut short by the next heartbeat or the deadline.
func (d *Document) secondsUntil(at time.Time, step stage.Name, now time.Time) int {
	if step != stage.Complete {
		at = timing.Latest(at, d.slowedUntil(now))
	}
	at = timing.Earliest(at, d.Hook.nextBeat())
	if d.Deadline.After(now) {
		at = timing.Earliest(at, d.Deadline)
	}
	// Last, so that a heartbeat that keeps failing cannot make the drain spin.
	if d.Trouble != nil && d.Trouble.Step == step {
		at = timing.Latest(at, d.Trouble.retryAt())
	}
	return int((max(at.Sub(now), 0) + time.Second - 1) / time.Second)
}

// Limit is when a wait for volumes or balancers is given up, and what sets that time.
type Limit struct {
	At     time.Time
	Reason string
}

// Reached reports whether the wait is over.
func (l Limit) Reached(now time.Time) bool { return !now.Before(l.At) }

func (l Limit) orSooner(at time.Time, reason string) Limit {
	if !at.IsZero() && at.Before(l.At) {
		return Limit{at, reason}
	}
	return l
}

func (d *Document) limit(since time.Time, key string, maxWait config.Duration) Limit {
	limit := Limit{since.Add(maxWait.Std()), fmt.Sprintf("%s (%s) was reached", key, maxWait)}
	limit = limit.orSooner(d.LastLookBy(), "the deadline came")
	if d.daemonsPending() {
		limit = limit.orSooner(d.Pods.DaemonsBy, "the deadline called for the DaemonSet pods to stop")
	}
	return limit
}
