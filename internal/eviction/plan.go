// Package eviction decides whether a pod may go now and how, and keeps track of how far a drain's pods are. It does
// no I/O and reads no clock.
package eviction

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/rotation"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Verdict answers "may this pod go now?".
type Verdict string

// The verdicts.
const (
	Stay    Verdict = "stay"    // not ours to move
	Evict   Verdict = "evict"   // ask the eviction API now
	Delete  Verdict = "delete"  // delete it now, over a budget or another refusal
	Blocked Verdict = "blocked" // a budget, a protection or a refusal keeps it
	Later   Verdict = "later"   // its turn has not come
	Leaving Verdict = "leaving" // told to stop, and not yet gone
	GivenUp Verdict = "given-up"
)

// Rules is all that decides a pod's fate, besides the pod and the budgets.
type Rules struct {
	config.Drain
	Now time.Time
	// Deadline is the earliest of any event, and SharedDeadline says that it is another drain's.
	Deadline       time.Time
	SharedDeadline bool
	// TimeoutAt is when drain.timeout ends if pods stay blocked from now on. It is zero for a drain that has none.
	TimeoutAt time.Time

	Force       bool // budgets and holds no longer count
	NoNotice    bool // nor does order
	MachineOff  bool // terminated: no container can still be running
	Unreachable bool // the kubelet does not report
	ByTaint     bool // the NoExecute taint moves the pods, not evictions
	LastTier    bool
	// TiersYielded says that critical pods no longer wait for applications.
	TiersYielded bool
	// KubeletBrokenSince is when the Node last stopped being healthy, or zero while it is.
	KubeletBrokenSince time.Time

	LossRules
	RotationRules

	serving.Cluster
	// WorkloadsUnread says that the Cluster could not be read, so that any pod may be its workload's last.
	WorkloadsUnread bool
	// Keeps says that pods wait for other replicas, and KeepFor is what is left of drain.keepServing.
	Keeps   bool
	KeepFor time.Duration
	// Closing says that no Node is left to take pods, and none is coming, so that no pod waits for another.
	Closing bool
	// TrustsCordoned says that a replica on a node which others have cordoned counts as one that stays.
	TrustsCordoned bool
	// YieldingSince is since when the drain has left a workload's room to earlier drains. See checkPace.
	YieldingSince time.Time
	// Lines is what drains that came earlier want of each budget.
	Lines queue.Lines

	CordonedAt time.Time
	Comebacks  Comebacks
	Census     Census
	// Asked holds the pods whose eviction or deletion was accepted.
	Asked PodSet
	// RefusedReplacements holds, by the UID of a detached pod, why its ReplicaSet cannot make another.
	RefusedReplacements map[string]string
	// Unanswered says that a request is under way, whose pod counts as leaving until it is refused.
	Unanswered bool
	// What the API server lately answered to an eviction, and to a deletion, by pod UID.
	Refusals, RefusedDeletions map[string]Obstacle
}

// Decision is the verdict on one pod.
type Decision struct {
	Pod     Pod
	Verdict Verdict
	Obstacle
	// Gate is the one that objects to the pod, if one does.
	Gate   Gate
	Budget string // that the eviction spends
	// Urgent says to delete the pod if its eviction is refused.
	Urgent       bool
	GraceSeconds *int64
	// ReviewAt is when the passing of time alone changes the verdict.
	ReviewAt time.Time
	// Probe says to send a blocked pod an eviction now and then all the same. Only the API server's
	// answer is sure, and some operators move a pod only when they see one.
	Probe bool
	// Detach says to have the pod's ReplicaSet start a replacement now.
	Detach bool
	// TakesSharedRoom says that the pod now takes room in its workload's pace, which another drain could take too.
	TakesSharedRoom bool
	// Keeping says that the wait counts against drain.keepServing, and not against drain.timeout.
	Keeping bool
	// Look says what to read again, and Withdrawal what to do to take the pod out of rotation.
	Look       Look
	Withdrawal Withdrawal
	Stakes

	// blockedBy is the one budget that has no room for the pod.
	blockedBy *Budget
	replicas  *replicas
	// yielding says that the pod's workload has room, which is left to earlier drains.
	yielding bool
	// movedAt is when the workload for whose pace the pod waits last got a new pod.
	movedAt  time.Time
	services []serving.Service
	// clock is the pod's from now on, if the gate that objects keeps one.
	clock *rotation.Clock
	// unsure says that the pod waits only for a read, and stalled that this, or taking it out of rotation, does not work.
	unsure, stalled bool
}

// Goes reports whether the pod is to be told to stop now.
func (d Decision) Goes() bool { return d.Verdict == Evict || d.Verdict == Delete }

// AwaitsReadOutOfRotation reports whether the pod gets no requests, and only a read keeps it from going on.
func (d Decision) AwaitsReadOutOfRotation() bool { return d.unsure && d.Pod.Withdrawn }

// AwaitsTakeover reports whether the pod only waits for another to take over from it.
func (d Decision) AwaitsTakeover() bool {
	return d.Gate == ReplacementGate || d.Gate == ReplicaGate || d.Gate == PaceGate || d.Gate == TrafficGate && !d.unsure
}

func (d Decision) String() string { return d.Pod.String() + " " + d.Reason }

// Plan holds a decision for every pod on the node, in the order in which they go.
type Plan []Decision

// Decide gives each pod its verdict.
func Decide(pods []Pod, budgets []Budget, rules Rules) Plan {
	byNamespace := map[string][]*Budget{}
	for _, budget := range budgets {
		byNamespace[budget.Namespace] = append(byNamespace[budget.Namespace], &budget)
	}
	// A watching step decides on every change, so the pods are sorted without being copied.
	sorted := make([]*Pod, len(pods))
	others := &departures{going: map[string]bool{}}
	for i := range pods {
		sorted[i] = rules.asWithdrawn(&pods[i])
		others.add(*sorted[i])
	}
	slices.SortFunc(sorted, inOrder)
	plan := make(Plan, 0, len(pods))
	var earlier ahead
	here := rules.replicasHere(sorted)
	for _, pod := range sorted {
		decision, settled := rules.settled(*pod)
		if !settled {
			decision, settled = rules.settleReboot(*pod, byNamespace[pod.Namespace])
		}
		if !settled {
			decision = rules.next(candidate{pod: *pod, earlier: earlier, replicas: here[pod.UID], departures: others}, byNamespace[pod.Namespace])
		}
		if refusal, refused := rules.RefusedDeletions[pod.UID]; refused && decision.Goes() {
			decision.Verdict, decision.Gate, decision.Obstacle = Blocked, RefusalGate, refusal
		}
		if decision.Verdict != Stay && decision.Verdict != GivenUp {
			earlier.add(pod)
		}
		plan = append(plan, decision)
	}
	plan.spareMovingBudgets(rules.Now)
	plan.spareRunningWork(rules)
	return plan
}

// settled decides the pods that need no eviction.
func (r Rules) settled(pod Pod) (Decision, bool) {
	if decision, settled := r.settleLoss(pod); settled {
		return decision, true
	}
	because := func(verdict Verdict, reason string) (Decision, bool) {
		return Decision{Pod: pod, Verdict: verdict, Obstacle: Obstacle{Reason: reason}}, true
	}
	switch reason := pod.staysBecause(); {
	case reason != "":
		return because(Stay, reason)
	case pod.Finished && (r.MachineOff || !r.stoppedByDrain(pod)):
		return because(Stay, "has finished")
	case r.MachineOff && (!pod.Terminating() || pod.StopBy.After(pod.StopAskedAt)):
		// No kubelet will ever confirm the exit, so only a deletion without grace frees the pod's name.
		decision, _ := because(Delete, "was on a terminated instance")
		decision.GraceSeconds = new(int64(0))
		return decision, true
	case pod.Terminating():
		return r.terminating(pod), true
	case r.ByTaint && pod.ToleratesTaint:
		return because(Stay, "tolerates the taint")
	case pod.IsDaemon() && r.arrivedLate(pod):
		return because(Stay, "is its DaemonSet's replacement for an evicted pod")
	case r.keepsComingBack(pod):
		owner := strings.TrimSpace(pod.OwnerKind + " " + pod.OwnerName)
		return because(GivenUp, "keeps being put back on the node by "+cmp.Or(owner, "someone"))
	}
	return Decision{}, false
}

// next decides a pod that has yet to be told to stop, and takes the room that this needs from the pods after it.
func (r *Rules) next(c candidate, budgets []*Budget) Decision {
	pod, replicas := c.pod, c.replicas
	c.Rules, c.services = r, r.servicesOf(pod)
	c.ways, c.unread = c.readWays()
	c.budget, c.noRoom = budgetAnswer(pod, budgets, r.Now)
	if c.holdsReservation() {
		c.reserved, c.noRoom = true, c.budget.withoutReserved(pod, r.Now)
	}
	decision := c.decide()
	decision.replicas = replicas
	if decision.Detach {
		replicas.detached++
		replicas.detachedHere++
	}
	withdrawn := decision.IsWithdrawn()
	if !pod.Withdrawn && (decision.Goes() || withdrawn) {
		decision.TakesSharedRoom = c.sharesPace()
		pod.Withdrawn = withdrawn
		c.add(pod)
		c.going[pod.UID] = true
		if c.attached() {
			replicas.leave(pod)
		}
	}
	if (decision.Verdict == Evict || withdrawn && c.noRoom.Reason == "") && c.budget != nil && !c.reserved {
		c.budget.Allowed--
		c.budget.Healthy--
		decision.Budget = c.budget.String()
	}
	return r.withRefusedReplacement(decision)
}

// Awaits reports whether the present round of eviction waits for the pod. Opted-in DaemonSet pods
// belong to the last tier, unless a deadline wants them gone now.
func (r Rules) Awaits(d Decision) bool {
	if d.Verdict == Stay || d.Verdict == GivenUp {
		return false
	}
	return r.LastTier || !d.Pod.IsDaemon() || d.Goes()
}

// NeedsEviction reports whether a pod can or should be told to stop, and not only be waited for.
func (r Rules) NeedsEviction(plan Plan) bool {
	return plan.Has(func(d Decision) bool { return r.Awaits(d) && d.Verdict != Leaving && d.Verdict != Later })
}

// Has reports whether any decision passes a test.
func (p Plan) Has(passes func(Decision) bool) bool { return slices.ContainsFunc(p, passes) }

// Where returns the decisions that pass a test.
func (p Plan) Where(passes func(Decision) bool) Plan {
	var found Plan
	for _, decision := range p {
		if passes(decision) {
			found = append(found, decision)
		}
	}
	return found
}

// With returns the decisions that have one of the verdicts.
func (p Plan) With(verdicts ...Verdict) Plan {
	return p.Where(func(d Decision) bool { return slices.Contains(verdicts, d.Verdict) })
}

// ReviewAt returns the first moment after now at which time alone changes a verdict.
func (p Plan) ReviewAt(now time.Time) time.Time {
	var first time.Time
	for _, decision := range p {
		if decision.ReviewAt.After(now) {
			first = timing.Earliest(first, decision.ReviewAt)
		}
	}
	return first
}

// LongestGrace returns the longest grace period among the pods that are to go.
func (p Plan) LongestGrace() time.Duration {
	var longest time.Duration
	for _, decision := range p.With(Evict, Delete, Blocked, Later) {
		longest = max(longest, decision.Pod.Grace)
	}
	return longest
}
