package eviction

import (
	"maps"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

// A budget counts an evicted pod as down, by name, until the disruption controller has seen it stop. A
// StatefulSet's next pod has the same name. If that is there before the controller looks, the exit is
// missed, and the budget lacks the room for two minutes.
const (
	evictionMemory = 2 * time.Minute
	// An eviction that is still counted after behindAfter shows that the controller is behind, and after
	// missedAfter that it has missed the exit. Their times are rounded down to a second.
	behindAfter = 2 * time.Second
	missedAfter = 10 * time.Second
	// catchUpWithin bounds the wait for the controller, from the last time that a pod of the node moved.
	catchUpWithin = 20 * time.Second
)

// missedExit returns the pod whose missed exit the budget forgets next, and when, if such pods are all
// that keeps it from having room.
func (b Budget) missedExit(now time.Time) (pod string, until time.Time) {
	missed := 0
	for _, name := range slices.Sorted(maps.Keys(b.Evicted)) {
		at := b.Evicted[name]
		// The status has whole seconds, and the controller needs a moment to write the next.
		forgottenAt := at.Add(evictionMemory + time.Second)
		if now.Sub(at) < missedAfter || !now.Before(forgottenAt) {
			continue
		}
		if missed++; pod == "" || forgottenAt.Before(until) {
			pod, until = name, forgottenAt
		}
	}
	if b.Healthy+missed <= b.Desired {
		return "", time.Time{}
	}
	return pod, until
}

// controllerIsBehind goes by all budgets, since the controller works through them in one queue.
func controllerIsBehind(budgets []Budget, now time.Time) bool {
	for _, budget := range budgets {
		for _, at := range budget.Evicted {
			if age := now.Sub(at); age >= behindAfter && age < missedAfter {
				return true
			}
		}
	}
	return false
}

// awaitController returns an obstacle while the pod's exit would probably be missed, and when to look
// again. The wait only saves time later, so it never runs up against a timeout or a deadline.
func (r Rules) awaitController(pod Pod, budget *Budget) (Obstacle, time.Time) {
	if !r.controllerBehind || pod.OwnerKind != "StatefulSet" || !takesTurns(pod, budget) || budget.Expected < 2 {
		return Obstacle{}, time.Time{}
	}
	until := r.MovedAt.Add(catchUpWithin)
	if limit := timing.Earliest(r.TimeoutAt, timing.LeaveQueueAt(r.Deadline, pod.Grace)); !r.Now.Before(until) || !limit.IsZero() && !until.Before(limit) {
		return Obstacle{}, time.Time{}
	}
	return Obstacle{
		"waits for Kubernetes to catch up on its budgets, so that budget " + budget.String() + " does not miss the exit",
		"it goes within " + catchUpWithin.String(),
	}, timing.Earliest(until, r.Now.Add(time.Second))
}
