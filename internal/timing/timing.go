// Package timing is the arithmetic of deadlines. It reads no clock.
package timing

import "time"

const (
	// SweepPeriod is how often the sweep runs.
	SweepPeriod = time.Minute
	// SpotNotice is the time between a spot interruption's event and the interruption.
	SpotNotice = 2 * time.Minute
	// BestEffort is how long a drain tries when there was no notice at all.
	BestEffort = 30 * time.Second
	// LongestHook is the most that any lifecycle hook holds an instance.
	LongestHook = 48 * time.Hour
	// StepLimit is the longest that a step works before it answers.
	StepLimit = 22 * time.Second
	// WatchFor is how long a step watches, and how long after the last movement it still does.
	WatchFor = 10 * time.Second
	// ShortPoll is the longest wait between looks at volumes, or at targets with no known end.
	ShortPoll = 12 * time.Second
	// LongPoll is the longest wait between looks at anything else, in the first hour that it stands still.
	LongPoll = 45 * time.Second
	// LookLife is how old the look behind an outcome may be when the instance is released.
	LookLife = 15 * time.Second
	// NodeSearchPeriod is how late a new Node is found if its host name is not one that EC2 gives.
	NodeSearchPeriod = time.Minute
	// ClockSlack covers Kubernetes's whole-second times, and the skew between Lambda and the API server.
	ClockSlack = 2 * time.Second
	// Standstill is how long a drain is only blocked before its default tiers yield and it gives up its slot.
	Standstill = 30 * time.Second

	// forceMargin covers a late Wait, a cold start and the request itself.
	forceMargin = 10 * time.Second
	// HookMargin leaves time to complete a hook before AWS ends it.
	HookMargin = 15 * time.Second
	// finalDrainRoom is what a final drain gets for all but its pods: a late sweep, the balancers and the volumes.
	finalDrainRoom = 10 * time.Minute
	// FinalDrainRetry is how long after a final drain's failure the next starts, if the instance is still held. Each failure pages.
	FinalDrainRetry = 10 * time.Minute
	// LongestNotice is more than AWS gives before it takes a spot instance or one of a capacity reservation.
	LongestNotice = time.Hour
	// EventAfterlife is how long past its deadline an event is still believed, if the machine runs.
	EventAfterlife = 2 * time.Minute
)

// Earliest returns the first of the times that are set, or the zero time.
func Earliest(times ...time.Time) time.Time {
	var first time.Time
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

// ForceAt returns when a pod must be told to stop to have all of its grace before the deadline.
func ForceAt(deadline time.Time, grace time.Duration) time.Time {
	if deadline.IsZero() {
		return time.Time{}
	}
	return deadline.Add(-grace - forceMargin)
}

// GraceWithin returns the grace period in seconds to ask for, or nil to leave the pod its own. It
// is never longer than the pod's, and never 0, which would drop the pod without waiting for it.
func GraceWithin(deadline time.Time, grace time.Duration, now time.Time) *int64 {
	left := max(deadline.Sub(now).Truncate(time.Second), time.Second)
	if deadline.IsZero() || left >= grace {
		return nil
	}
	return new(int64(left / time.Second))
}

// LeaveQueueAt returns when a queued drain goes ahead without a slot: early enough for its slowest
// pod, and at once for a spot notice.
func LeaveQueueAt(deadline time.Time, longestGrace time.Duration) time.Time {
	return ForceAt(deadline, longestGrace+SpotNotice)
}

// PassGatesAt returns when a drain that has waited since the given time stops heeding drain.windows and drain.alarms. lastCall
// is that of LeaveQueueAt. A closed gate is routine, so it must leave the pods the time to move without harm.
func PassGatesAt(lastCall, since time.Time) time.Time {
	if lastCall.IsZero() {
		return lastCall
	}
	return lastCall.Add(-min(time.Hour, max(lastCall.Sub(since)/2, 0))).Truncate(time.Second)
}

// HookLimit returns when AWS ends a lifecycle action, whatever its heartbeats.
func HookLimit(start time.Time, timeout time.Duration) time.Time {
	return start.Add(min(100*timeout, LongestHook))
}

// HoldsToLimit reports whether drain.holdFor asks for all the time that the hook allows.
func HoldsToLimit(holdFor time.Duration) bool { return holdFor >= LongestHook }

// LastFinalDrainAt returns when the final drain must start, after a failure at the given time, to end within the hook's
// limit. The pods get all of their grace. The waits that they can do without get at most half of the time that
// is then left, since the other half is all that a person has to save the pods.
func LastFinalDrainAt(failedAt, hookLimit time.Time, grace, waits time.Duration) time.Time {
	latest := Latest(hookLimit.Add(-finalDrainRoom-grace), failedAt)
	return latest.Add(-min(waits, latest.Sub(failedAt)/2))
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// Poll returns when to look again at something that has not changed since the given time.
type Poll func(since, now time.Time) time.Time

// Limit is when a wait is given up, and what sets that time.
type Limit struct {
	At     time.Time
	Reason string
}

// Reached reports whether the wait is over.
func (l Limit) Reached(now time.Time) bool { return !now.Before(l.At) }

// OrSooner returns the limit that the given time sets, if that is set and comes first.
func (l Limit) OrSooner(at time.Time, reason string) Limit {
	if !at.IsZero() && at.Before(l.At) {
		return Limit{at, reason}
	}
	return l
}

// Within reports whether a time that others can write is no further ahead than we would ever have written it.
// A wrong clock, a restored backup or an edit by hand can leave one that would stop drains for years.
func Within(at time.Time, longest time.Duration, now time.Time) bool {
	return !at.After(now.Add(longest))
}

// Reached reports whether a time is set, and has come.
func Reached(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

// Near reports whether the deadline leaves no more time than a spot notice does, and so none to queue.
func Near(deadline, now time.Time) bool { return Reached(LeaveQueueAt(deadline, 0), now) }
