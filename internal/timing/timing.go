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

	// forceMargin covers a late Wait, a cold start and the request itself.
	forceMargin = 10 * time.Second
	// HookMargin leaves time to complete a hook before AWS ends it.
	HookMargin = 15 * time.Second
	// finalDrainRoom is what the last drain gets when the hook's limit ends a hold.
	finalDrainRoom = 10 * time.Minute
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

// HookLimit returns when AWS ends a lifecycle action, whatever its heartbeats.
func HookLimit(start time.Time, timeout time.Duration) time.Time {
	return start.Add(min(100*timeout, LongestHook))
}

// HoldUntil returns when the instance of a drain that failed gets its last drain.
func HoldUntil(failedAt time.Time, holdFor time.Duration, hookLimit time.Time) time.Time {
	if hookLimit.IsZero() {
		return failedAt.Add(holdFor)
	}
	return Earliest(failedAt.Add(holdFor), hookLimit.Add(-finalDrainRoom))
}

// Latest returns the later of two times.
func Latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
