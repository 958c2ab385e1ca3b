package eviction

import (
	"fmt"
	"strconv"
	"time"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// yieldFor is how long a workload's room is left to earlier drains, which may be queued, blocked or stopped.
	yieldFor = 10 * time.Second
	// yieldMoreFor is added for each of them, so that the later ones do not all take that room in the same moment.
	yieldMoreFor = 3 * time.Second
)

// checkPace keeps a workload that no budget protects from being disrupted faster than by its own rollout.
//
// Each drain sees the same pods, and leaves room for those on the nodes before its own. Where two would take the same
// room after all, queue.Notices says which was first.
func (c *candidate) checkPace() objection {
	if !c.isPaced() {
		return objection{}
	}
	set := c.replicas
	found := objection{keeping: c.KeepFor > 0, until: c.keepsUntil(), movedAt: c.lastStartEndedAt()}
	earlier, yieldsUntil := c.earlierPods()
	switch room := set.room(); {
	case c.pod.Detached && (room >= 0 || c.newPodsAreUp()):
		return objection{}
	case room <= 0:
		found.until = timing.Earliest(found.until, c.nextAvailableAt())
		found.Obstacle = Obstacle{
			fmt.Sprintf("waits for its %s, which has %d of %d pods available, and may lack %d",
				c.pod.Workload.Kind, set.up, set.wanted(), set.mayLack()),
			"help its other pods to start, or give it a budget that allows more",
		}
	case room > earlier || !c.Now.Before(yieldsUntil):
		return objection{}
	default:
		found.until, found.yielding = timing.Earliest(found.until, yieldsUntil), true
		found.Obstacle = Obstacle{"waits its turn, since nodes that came earlier have pods of its " + c.pod.Workload.Kind, "it goes after those"}
	}
	return found
}

// isPaced is true under a budget too, if the drain is one that overrides budgets. A pod that is leaving rotation has had its turn.
func (c *candidate) isPaced() bool {
	budgeted := c.budget != nil || c.noRoom.Reason != ""
	return c.keeps() && c.serves() && c.pod.Ready && !c.pod.Withdrawn && (!budgeted || c.Force)
}

// sharesPace reports whether another draining node has a pod that needs the same room.
func (c *candidate) sharesPace() bool {
	return c.isPaced() && !c.pod.Detached &&
		c.replicas.Has(func(r serving.Replica) bool { return r.Ready() && c.Cordoned[r.Node] != serving.Schedulable })
}

// paceIsStuck reports whether the workload has no room, and will get none unless a pod is replaced first.
func (c *candidate) paceIsStuck() bool {
	set := c.replicas
	broken := set.Has(func(r serving.Replica) bool { return !r.Ready() && !r.Stopping })
	return c.isPaced() && set.room() <= 0 && set.made >= set.wanted() && broken && !set.Has(c.isComing)
}

// wanted returns how many pods the workload should have. Without a count, a pod that is stopping is taken to be made again.
func (s *replicas) wanted() int {
	if s.Counted {
		return s.Replicas
	}
	running := s.live + s.stopping
	for _, replica := range s.Elsewhere {
		if replica.Ready() || replica.Stopping {
			running++
		}
	}
	return max(s.expected, running)
}

// mayLack is a quarter for a workload whose rollout is not known.
func (s *replicas) mayLack() int {
	if s.MaxUnavailable > 0 {
		return s.MaxUnavailable
	}
	return max(s.wanted()/4, 1)
}

// room returns how many more pods may go now.
func (s *replicas) room() int { return s.mayLack() - (s.wanted() - s.up) }

// earlierPods counts the available pods on the nodes that go first, and returns when room that those leave unused is ours.
func (c *candidate) earlierPods() (count int, yieldsUntil time.Time) {
	nodes, unusedSince := map[string]bool{}, c.YieldingSince
	for _, replica := range c.replicas.Elsewhere {
		from := c.replicas.AvailableFrom(replica)
		if !timing.Reached(from, c.Now) || replica.Detached {
			continue
		}
		unusedSince = timing.Latest(unusedSince, from)
		if c.Cordoned[replica.Node] == serving.Leaving {
			count++
			nodes[replica.Node] = true
		}
	}
	return count, unusedSince.Add(yieldFor + time.Duration(len(nodes))*yieldMoreFor)
}

// nextAvailableAt returns when the next of the replicas that are Ready will be available, or the zero time.
func (c *candidate) nextAvailableAt() (next time.Time) {
	for _, replica := range c.replicas.Elsewhere {
		if from := c.replicas.AvailableFrom(replica); from.After(c.Now) {
			next = timing.Earliest(next, from)
		}
	}
	return next
}

// newPodsAreUp reports whether a detached pod's replacement exists, and each pod that the drain has had made is available.
// The workload then lacks no more than before.
func (c *candidate) newPodsAreUp() bool {
	set, made := c.replicas, c.replicas.made
	for _, r := range set.Elsewhere {
		if r.Controller != c.pod.OwnerUID && !r.Stopping && !r.Detached {
			made-- // It is of a rollout that has stalled.
		}
	}
	wanted, err := strconv.Atoi(c.pod.Annotations[marks.AnnotationDetachedReplicas])
	if err != nil || wanted > set.wanted() {
		wanted = set.wanted()
	}
	return made >= wanted && !set.Has(func(r serving.Replica) bool {
		return !r.Stopping && r.CreatedAt.After(c.CordonedAt.Add(-timing.ClockSlack)) && !timing.Reached(set.AvailableFrom(r), c.Now)
	})
}

// lastStartEndedAt returns when a new pod last became available. Pods that never do, and old ones whose readiness
// comes and goes, bring the wait no nearer its end.
func (c *candidate) lastStartEndedAt() (last time.Time) {
	for _, replica := range c.replicas.Elsewhere {
		if from := c.replicas.AvailableFrom(replica); timing.Reached(from, c.Now) {
			last = timing.Latest(last, timing.Earliest(from, replica.CreatedAt.Add(startWithin+c.replicas.MinReady)))
		}
	}
	return last
}

// workloadMovedAt returns when a workload whose pace pods wait for last got a new pod, or the zero time.
func (p Plan) workloadMovedAt() (last time.Time) {
	for _, decision := range p {
		last = timing.Latest(last, decision.movedAt)
	}
	return last
}
