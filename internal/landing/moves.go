package landing

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/progress"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// movesRoom is the most bytes that the document spends on moves: 250 of them, with names of a usual length.
	movesRoom = 64 << 10
	// moveSize is what one takes besides its names.
	moveSize = 190
)

// Progress is the document's section on the workloads that the drain moves. Its phase is the wait for them to land.
type Progress struct {
	progress.Phase
	// Moves has those that are not known to have landed.
	Moves []Move `json:"moves,omitempty"`
	// Untracked says that there were more than it has room for.
	Untracked bool `json:"untracked,omitempty"`
	// Missed says that one left unseen, and that it cannot be told whether it was down meanwhile.
	Missed bool `json:"missed,omitempty"`
}

// Move is a workload with pods that leave the node. One that had none Ready is never Begun, and is only noted so that
// they do not pass for Ready once they are terminating.
type Move struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// ReplicaSet is the pods' controller, unless that is the workload itself.
	ReplicaSet string `json:"replicaSet,omitempty"`
	// Up counts its pods that must be made up for, and Down those that leave too but were not Ready.
	Up   int `json:"up"`
	Down int `json:"down,omitempty"`
	// Here counts its Ready pods on the node that have not been told to stop.
	Here int `json:"here,omitempty"`
	// Surges says that their replacements may be started first.
	Surges bool `json:"surges,omitempty"`
	// Begun says that a pod has left or is leaving. None did before Since, and the last was told to at StoppedAt.
	Begun     bool      `json:"begun,omitempty"`
	Since     time.Time `json:"since"`
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	// Grace is the most seconds that one of them was given to exit.
	Grace int `json:"grace,omitempty"`
	// Probed says that the drain has looked for an outage since Here fell to zero, and Counted that it knows the answer.
	Probed  bool `json:"probed,omitempty"`
	Counted bool `json:"counted,omitempty"`
	// Fate is set once the drain waits no longer, and Why for the first few that have one.
	Fate Fate   `json:"fate,omitempty"`
	Why  string `json:"why,omitempty"`
}

// MoveOf returns the move of one pod, which is told to stop after the given time.
func MoveOf(pod eviction.Pod, since time.Time) Move {
	move := Move{Kind: pod.Workload.Kind, Namespace: pod.Workload.Namespace, Name: pod.Workload.Name, Up: 1, Begun: true, Since: since}
	if !pod.Ready {
		move.Up, move.Down = 0, 1
	}
	if pod.OwnerKind == "ReplicaSet" {
		move.ReplicaSet = pod.OwnerName
	}
	return move
}

// Plus returns the move with the pods of another of the same workload.
func (m Move) Plus(other Move) Move {
	m.Up, m.Down = m.Up+other.Up, m.Down+other.Down
	return m
}

// ID returns the workload's.
func (m Move) ID() serving.ID { return serving.ID{Kind: m.Kind, Namespace: m.Namespace, Name: m.Name} }

// Owner returns the name of the pods' controller.
func (m Move) Owner() string { return cmp.Or(m.ReplicaSet, m.Name) }

func (m Move) size() int {
	return moveSize + len(m.Kind) + len(m.Namespace) + len(m.Name) + len(m.ReplicaSet)
}

// Reset gives what has not landed a new wait, if the reason calls for that. What was moved stays moved.
func (p *Progress) Reset(reason progress.Reset, _ time.Time) {
	if !reason.Forgets() {
		return
	}
	p.Phase, p.Moves = progress.Phase{}, slices.Clone(p.Moves)
	for i := range p.Moves {
		p.Moves[i].Fate, p.Moves[i].Why = "", ""
	}
}

// tally counts one workload's pods in a plan.
type tally struct {
	// still counts the Ready pods that have yet to leave, and leaving those that were Ready until they began to.
	still, leaving, down, here int
	// leftAt is when the first began to leave, and stoppedAt when the last was told to stop.
	leftAt, stoppedAt time.Time
	grace             time.Duration
	// youngest is when the last of them was made.
	youngest time.Time
	// detachedAfter is a time after which the replacements of detached pods were made.
	detachedAfter         time.Time
	replicaSet            string
	surges, stopsAttached bool
}

func (t tally) present() int { return t.still + t.leaving + t.down }

// See takes in a fresh plan of the node. It goes by the pods and not by our own requests, because a taint or
// another drain of the node may be what moves them.
func (p *Progress) See(plan eviction.Plan, rules eviction.Rules) {
	tallies, order := talliesOf(plan, rules)
	room := movesRoom
	for i := range p.Moves {
		move := &p.Moves[i]
		seen := *cmp.Or(tallies[move.ID()], &tally{})
		if seen.still > 0 {
			move.Fate, move.Why = "", ""
			p.waitAfresh()
		}
		if move.Fate == "" {
			move.see(seen, rules.Now)
		}
		room -= move.size()
		delete(tallies, move.ID())
	}
	for _, id := range order {
		seen := tallies[id]
		// A pod that is stuck in terminating has been accounted for by the time that the wait begins.
		if seen == nil || seen.present() == 0 || seen.still == 0 && p.Begun() {
			continue
		}
		move := Move{Kind: id.Kind, Namespace: id.Namespace, Name: id.Name, Since: timing.Earliest(rules.Now, seen.detachedAfter)}
		move.see(*seen, rules.Now)
		if move.size() > room {
			p.Untracked = true
			continue
		}
		p.Moves, room = append(p.Moves, move), room-move.size()
		p.waitAfresh()
	}
}

// Stopped notes that the drain's own request has stopped a pod, which may be gone before any plan shows it terminating.
func (p *Progress) Stopped(pod eviction.Pod, askedAt time.Time) {
	if i := slices.IndexFunc(p.Moves, func(m Move) bool { return m.ID() == pod.Workload }); i >= 0 && hasStarted(&pod) {
		p.Moves[i].StoppedAt = timing.Latest(p.Moves[i].StoppedAt, askedAt)
	}
}

func hasStarted(pod *eviction.Pod) bool { return !pod.Pending && !pod.FailsToStart }

// waitAfresh gives the workload of a pod that leaves late a whole wait of its own.
func (p *Progress) waitAfresh() { p.Phase = progress.Phase{} }

func (m *Move) see(t tally, now time.Time) {
	// The counts follow the pods until one leaves. After that, a pod's readiness no longer says whether it served.
	// A new pod that has come back to the node does not undo the move, as an eviction that was refused does.
	gone := t.present() < m.Up+m.Down || m.Begun && !t.youngest.Before(m.Since.Add(-timing.ClockSlack))
	if !gone && (t.leaving == 0 || m.Up+m.Down == 0) {
		m.Up, m.Down = t.still+t.leaving, t.down
	}
	m.Up = max(m.Up, t.still)
	m.Begun = m.Up > 0 && (gone || t.leaving > 0)
	// An only pod that is stopping, and still its ReplicaSet's, was not replaced first.
	m.Here, m.Surges = t.here, (m.Surges || t.surges) && (m.Up != 1 || !t.stopsAttached)
	m.ReplicaSet, m.StoppedAt = cmp.Or(t.replicaSet, m.ReplicaSet), timing.Latest(m.StoppedAt, t.stoppedAt)
	m.Grace = max(m.Grace, int(t.grace/time.Second))
	if m.Begun {
		m.Since = timing.Earliest(m.Since, t.leftAt)
	} else {
		m.Since = now
	}
	if t.here > 0 {
		m.StoppedAt, m.Probed, m.Counted = time.Time{}, false, false
	}
}

func talliesOf(plan eviction.Plan, rules eviction.Rules) (tallies map[serving.ID]*tally, order []serving.ID) {
	tallies = map[serving.ID]*tally{}
	for i := range plan {
		decision := &plan[i]
		id := decision.Pod.Workload
		if id == (serving.ID{}) || id.Kind == serving.BarePod || decision.Pod.Finished && decision.Verdict == eviction.Stay {
			continue
		}
		if tallies[id] == nil {
			tallies[id], order = &tally{}, append(order, id)
		}
		tallies[id].add(decision, rules)
	}
	return tallies, order
}

func (t *tally) add(decision *eviction.Decision, rules eviction.Rules) {
	pod := &decision.Pod
	t.youngest = timing.Latest(t.youngest, pod.CreatedAt)
	// A pod loses its readiness when it stops or its kubelet does, and then only its having started is left to go by.
	up := pod.Ready || hasStarted(pod) && (pod.Terminating() || rules.MachineOff || rules.Unreachable)
	if up && !pod.Terminating() {
		t.here++
	}
	switch {
	case decision.Verdict == eviction.Stay, decision.Verdict == eviction.GivenUp && !pod.Terminating():
		return
	case pod.Terminating() && !pod.Evicted && pod.StopAskedAt.Before(rules.CordonedAt.Add(-timing.ClockSlack)) && !rules.ByTaint:
		return // Its controller or a person had stopped it before the drain began.
	case !up:
		t.down++
		return
	case pod.Terminating():
		t.leaving++
		t.stopsAttached = t.stopsAttached || !pod.Detached
		t.leftAt = timing.Earliest(t.leftAt, pod.StopAskedAt)
		// The kubelet removes a pod by deleting it again with no grace, which may move its deletion time to that moment.
		if pod.StopBy.After(pod.StopAskedAt) {
			t.stoppedAt = timing.Latest(t.stoppedAt, pod.StopAskedAt)
		}
		t.grace = max(t.grace, pod.StopBy.Sub(pod.StopAskedAt))
	case pod.Detached:
		t.leaving++
		t.detachedAfter = timing.Latest(t.detachedAfter, pod.CreatedAt)
	default:
		t.still++
	}
	t.surges = t.surges || pod.Detached || rules.ReplacesFirst(*pod) && !rules.ByTaint
	if pod.OwnerKind == "ReplicaSet" {
		t.replicaSet = pod.OwnerName
	}
}

// Follows reports whether the workload is among the moves.
func (p *Progress) Follows(id serving.ID) bool {
	return slices.ContainsFunc(p.Moves, func(m Move) bool { return m.ID() == id })
}

// Open returns the moves that are still to be judged.
func (p *Progress) Open() []Move {
	return where(p.Moves, func(m Move) bool { return m.Begun && m.Fate == "" })
}

// Pending reports whether there are any.
func (p *Progress) Pending() bool { return len(p.Open()) > 0 }

// Count notes that it is known whether a workload had an outage.
func (p *Progress) Count(id serving.ID) {
	if i := slices.IndexFunc(p.Moves, func(m Move) bool { return m.ID() == id }); i >= 0 {
		p.Moves[i].Counted = true
	}
}

// Miss notes that there is a workload of which that will never be known.
func (p *Progress) Miss() { p.Missed = true }

// BookProbes returns, once, the moves whose last Ready pod on the node has been told to stop.
func (p *Progress) BookProbes() (due []Move) {
	for i, move := range p.Moves {
		if move.Begun && move.Here == 0 && !move.Probed {
			due, p.Moves[i].Probed = append(due, move), true
		}
	}
	return due
}
