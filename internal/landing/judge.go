// Package landing decides whether the workloads that a drain has moved run again elsewhere, and whether one was
// down meanwhile. It does no I/O and reads no clock.
package landing

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// remadeWithin is how long an operator gets to make a pod again. Nothing says whether it wants one.
	remadeWithin = 15 * time.Second
	// steadyAfter is how long a pod that has crashed must stay Ready. With no probe, it is Ready between crashes.
	steadyAfter = 10 * time.Second
)

// Pod is one of a workload's pods that has not finished.
type Pod struct {
	Name string
	// Node is empty while the pod is not scheduled, and Owner is the name of its controller.
	Node, Owner string
	CreatedAt   time.Time
	// ReadySince is zero unless the pod is Ready and has not been told to stop.
	ReadySince                    time.Time
	Stopping, Detached, Restarted bool
	// Unprobed says that a container has no readiness probe, and so is Ready as soon as it runs.
	Unprobed bool

	// Status is what Kubernetes says of a pod that is not Ready, and Failing that this is more than a slow start.
	Status  string
	Failing bool
	// NoRoom is the scheduler's message, if it has found no node.
	NoRoom string
	// AwaitsVolume says that the pod has a node and a claim, and that no container has started.
	AwaitsVolume bool
	// Pinned says that it can run only on the drained node.
	Pinned bool
	// Skewed says that a topology spread keeps it off other nodes for as long as the drained Node exists.
	Skewed bool
}

func (p Pod) ready() bool { return !p.ReadySince.IsZero() }

// Workload is a moved workload as it is now.
type Workload struct {
	// Replicas is how many pods it wants in all its revisions, if that could be Counted.
	Replicas int
	Counted  bool
	MinReady time.Duration
	// Missing is how many pods the controller of the moved ones has yet to make, if they were Counted.
	Missing int
	// Refusal is why that controller has been unable to make pods since RefusedAt, if it says so.
	Refusal   string
	RefusedAt time.Time
	Pods      []Pod
}

// Look is what a drain knows of its own node when it reads the workloads.
type Look struct {
	Node string
	// At is the time of the look, and EmptiedAt that of the first one after the pods had left.
	At, EmptiedAt time.Time
	// VolumesStuck says that the drain has stopped waiting for a volume to detach from the node.
	VolumesStuck bool
	// CordonedAt is when the drain cordoned the node.
	CordonedAt time.Time
}

// State is how far a workload is with landing.
type State int

// The states, from the best to the worst.
const (
	Landed   State = iota
	Settling       // its new pods are Ready, but have not been so for long enough
	Held           // it can start only once the drained Node or its instance is gone
	Starting       // nothing is known to be wrong
	Failing        // Kubernetes says why it does not run, which may yet pass
	Stranded       // it can run nowhere but on the drained node
)

// Standing is the verdict on one workload.
type Standing struct {
	State State
	Why   string
	// Pod is the one that Why speaks of, if there is one.
	Pod Pod
}

// Judge says whether the pods that left have been made up for.
//
// No pod says which one it replaces, and other drains may be moving the same workload. So a move has landed when as
// many new pods are Ready as left, and none is still starting that the same controller made while they left. Pods
// that were down before, and those that later drains or a rollout bring, are somebody else's.
func (m Move) Judge(w Workload, look Look) Standing {
	elsewhere := where(w.Pods, func(p Pod) bool { return p.Node != look.Node && !p.Stopping && !p.Detached })
	available := func(p Pod) bool { return p.ready() && timing.Reached(w.availableAt(p), look.At) }
	if w.Counted && len(where(elsewhere, available)) >= w.Replicas {
		return Standing{}
	}
	fresh := where(elsewhere, m.madeSince)
	starting := where(fresh, func(p Pod) bool { return !available(p) })
	ours := where(starting, func(p Pod) bool { return p.Owner == m.Owner() && !p.CreatedAt.After(m.remadeBy(look)) })
	short := len(fresh)-len(starting) < m.Up
	switch {
	case len(ours) > m.Down:
		return worstOf(ours, look)
	case w.Missing > 0 && w.Refusal != "" && (short || !w.RefusedAt.Before(m.Since.Add(-timing.ClockSlack))):
		return Standing{State: Failing, Why: "no new pod can be made: " + w.Refusal}
	case !short:
		return Standing{}
	case len(starting) > 0:
		return worstOf(starting, look)
	default:
		return m.unmade(w, look)
	}
}

func (m Move) madeSince(p Pod) bool { return !p.CreatedAt.Before(m.Since.Add(-timing.ClockSlack)) }

// remadeBy returns the last moment at which a new pod passes for one of the move's. The node may be empty only much
// later, as when a Job runs on it.
func (m Move) remadeBy(look Look) time.Time {
	end := look.EmptiedAt
	if !m.StoppedAt.IsZero() {
		end = timing.Earliest(end, m.StoppedAt.Add(time.Duration(m.Grace)*time.Second+remadeWithin))
	}
	return end.Add(timing.ClockSlack)
}

func (w Workload) availableAt(p Pod) time.Time {
	switch {
	case p.Restarted:
		return p.ReadySince.Add(max(w.MinReady, steadyAfter))
	case w.MinReady > 0:
		return p.ReadySince.Add(w.MinReady)
	default:
		return p.ReadySince.Add(-timing.ClockSlack)
	}
}

// unmade judges a workload that has fewer new pods than left, and none on its way.
func (m Move) unmade(w Workload, look Look) Standing {
	here := where(w.Pods, func(p Pod) bool { return p.Node == look.Node })
	back := where(here, func(p Pod) bool { return !p.Stopping && m.madeSince(p) })
	stuck := where(here, func(p Pod) bool { return p.Stopping })
	switch {
	case len(back) > 0:
		return Standing{Stranded, "its new pod " + back[0].Name + " is back on the drained node", back[0]}
	case w.Counted && w.Missing == 0:
		return Standing{}
	case len(stuck) > 0 && m.ReplicaSet == "":
		// A ReplicaSet does not wait for the old pod, as do controllers that use its name again.
		return Standing{Held, "no new pod is made while " + stuck[0].Name + " is still terminating", stuck[0]}
	case !w.Counted && timing.Reached(look.EmptiedAt.Add(remadeWithin), look.At):
		return Standing{}
	default:
		return Standing{State: Starting, Why: "its controller has made no new pod"}
	}
}

// worstOf prefers a pod that is worth waiting for to one that is stranded, so that the wait goes on.
func worstOf(pods []Pod, look Look) Standing {
	var standings []Standing
	for _, pod := range pods {
		standings = append(standings, pod.standing(look))
	}
	rank := []State{Held, Settling, Stranded, Starting, Failing}
	return slices.MaxFunc(standings, func(a, b Standing) int {
		return cmp.Or(slices.Index(rank, a.State)-slices.Index(rank, b.State), cmp.Compare(b.Pod.Name, a.Pod.Name))
	})
}

func (p Pod) standing(look Look) Standing {
	why := "pod " + p.Name + " " + p.Status
	switch {
	case p.ready():
		return Standing{Settling, "pod " + p.Name + " has only just become Ready", p}
	case p.Pinned:
		return Standing{Stranded, "pod " + p.Name + " can run only on the drained node, and " + p.Status, p}
	case p.Skewed:
		return Standing{Held, "its topology spread counts the drained Node, so " + why, p}
	case p.AwaitsVolume && look.VolumesStuck:
		return Standing{Held, "a volume is still attached to the drained node, and " + why, p}
	case p.Failing:
		return Standing{Failing, why, p}
	default:
		return Standing{Starting, why, p}
	}
}

// Outage returns how the look shows that the workload has been without a Ready pod, or "" if it does not. known is false
// if all its pods left unseen, and their replacements may or may not have started first.
func (m Move) Outage(w Workload, look Look) (why string, known bool) {
	live := where(w.Pods, func(p Pod) bool { return p.Node != look.Node && !p.Stopping })
	ready := where(live, Pod.ready)
	wanted := w.Replicas
	if !w.Counted {
		wanted = len(live)
	}
	switch {
	case m.Here > 0 || wanted == 0:
		return "", true
	case len(ready) == 0:
		return "no pod was Ready once those on the node had been told to stop", true
	case m.Counted || wanted > m.Up+m.Down:
		// Times prove a gap only at the first look that succeeds, and only with no other replicas:
		// a pod that bridged it may have been moved since.
		return "", true
	case m.StoppedAt.IsZero() && m.Surges:
		return "", false
	}
	stoppedAt := m.StoppedAt
	if stoppedAt.IsZero() {
		// A controller makes a pod when the old one has stopped, so a lone pod cannot have been Ready before that.
		stoppedAt = slices.MaxFunc(live, func(a, b Pod) int { return a.CreatedAt.Compare(b.CreatedAt) }).CreatedAt
	}
	bridged := slices.ContainsFunc(ready, func(p Pod) bool { return !p.ReadySince.After(stoppedAt) })
	// Times are in whole seconds, so a pod that starts quickly may seem to have been Ready when the old one stopped.
	// Only the time at which the drain itself has asked is finer.
	successor := len(live) == 1 && m.madeSince(live[0]) && !live[0].CreatedAt.Before(stoppedAt.Truncate(time.Second))
	if !bridged || !m.Surges && (successor || w.Counted && m.remadeOnlyPod(live, look)) {
		return "its pods were told to stop before a new one was Ready", true
	}
	return "", true
}

// remadeOnlyPod reports whether the controller of an only pod has made another since the cordon, which it does only once the
// first has stopped. That needs no time of the stop, which is late if another drain or a step that died has asked for it.
func (m Move) remadeOnlyPod(live []Pod, look Look) bool {
	return m.Up+m.Down == 1 && len(live) == 1 && live[0].Owner == m.Owner() &&
		!look.CordonedAt.IsZero() && !live[0].CreatedAt.Before(look.CordonedAt.Truncate(time.Second))
}

func where[T any](items []T, passes func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !passes(item) })
}
