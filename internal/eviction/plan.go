// Package eviction decides whether a pod may go now, and how. It does no I/O and reads no clock.
package eviction

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Verdict answers "may this pod go now?".
type Verdict string

// The verdicts.
const (
	Stay    Verdict = "stay"    // not ours to move
	Evict   Verdict = "evict"   // ask the eviction API now
	Delete  Verdict = "delete"  // delete it now, over a budget or another refusal
	Blocked Verdict = "blocked" // a budget, a hold or a refusal keeps it
	Later   Verdict = "later"   // its turn has not come
	Leaving Verdict = "leaving" // told to stop, and not yet gone
	GivenUp Verdict = "given-up"
)

// Rules is all that decides a pod's fate, besides the pod and the budgets.
type Rules struct {
	config.Drain
	Now       time.Time
	Deadline  time.Time
	TimeoutAt time.Time

	Force       bool // budgets and holds no longer count
	NoNotice    bool // nor does order
	MachineOff  bool // terminated: no container can still be running
	Unreachable bool // the kubelet does not report
	ByTaint     bool // the NoExecute taint moves the pods, not evictions
	LastTier    bool

	CordonedAt time.Time
	Comebacks  Comebacks
	// What the API server lately answered to an eviction, and to a deletion, by pod UID.
	Refusals, RefusedDeletions map[string]Obstacle
}

// Decision is the verdict on one pod.
type Decision struct {
	Pod     Pod
	Verdict Verdict
	Obstacle
	Budget string // that the eviction spends
	// Urgent says to delete the pod if its eviction is refused.
	Urgent       bool
	GraceSeconds *int64
	// ReviewAt is when the passing of time alone changes the verdict.
	ReviewAt time.Time
}

func (d Decision) String() string { return d.Pod.String() + " " + d.Reason }

// Plan holds a decision for every pod on the node, in the order in which they go.
type Plan []Decision

// clockSlack covers whole-second creation times and the skew between Lambda and the API server.
const clockSlack = 2 * time.Second

// Decide gives each pod its verdict.
func Decide(pods []Pod, budgets []Budget, rules Rules) Plan {
	byNamespace := map[string][]*Budget{}
	for _, budget := range budgets {
		byNamespace[budget.Namespace] = append(byNamespace[budget.Namespace], &budget)
	}
	// A watching step decides on every change, so the pods are sorted without being copied.
	sorted := make([]*Pod, len(pods))
	for i := range pods {
		sorted[i] = &pods[i]
	}
	slices.SortFunc(sorted, inOrder)
	plan := make(Plan, 0, len(pods))
	var first *Pod // the earliest pod that is still to exit
	for _, pod := range sorted {
		decision, settled := rules.settled(*pod)
		if !settled {
			decision = rules.next(*pod, first, byNamespace[pod.Namespace])
		}
		if refusal, refused := rules.RefusedDeletions[pod.UID]; refused && (decision.Verdict == Delete || decision.Verdict == Evict) {
			decision.Verdict, decision.Obstacle = Blocked, refusal
		}
		if first == nil && decision.Verdict != Stay && decision.Verdict != GivenUp {
			first = pod
		}
		plan = append(plan, decision)
	}
	return plan
}

func inOrder(a, b *Pod) int {
	switch {
	case a.goesBefore(*b):
		return -1
	case b.goesBefore(*a):
		return 1
	}
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// settled decides the pods that need no eviction.
func (r Rules) settled(pod Pod) (Decision, bool) {
	because := func(verdict Verdict, reason string) (Decision, bool) {
		return Decision{Pod: pod, Verdict: verdict, Obstacle: Obstacle{Reason: reason}}, true
	}
	switch reason := pod.staysBecause(); {
	case reason != "":
		return because(Stay, reason)
	case pod.Finished && (r.MachineOff || !pod.StopAskedAt.After(r.CordonedAt.Add(-clockSlack))):
		// An evicted pod also counts as finished for a moment, and that one is waited for.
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
		return because(GivenUp, "keeps being put back on the node by "+cmp.Or(strings.TrimSpace(pod.OwnerKind+" "+pod.OwnerName), "someone"))
	}
	return Decision{}, false
}

func (r Rules) terminating(pod Pod) Decision {
	giveUpAt, why := pod.StopBy.Add(r.StuckAfter.Std()), "did not finish terminating"
	if r.Unreachable {
		// Its grace period is not running: no kubelet has heard of the deletion.
		giveUpAt, why = pod.StopAskedAt.Add(r.StuckAfter.Std()), "cannot finish terminating: the kubelet is unreachable"
	} else if len(pod.Finalizers) > 0 {
		why += ": it has the finalizer " + strings.Join(pod.Finalizers, ", ")
	}
	if r.Now.Before(giveUpAt) {
		return Decision{Pod: pod, Verdict: Leaving, Obstacle: Obstacle{Reason: "is stopping"}, ReviewAt: giveUpAt}
	}
	return Decision{Pod: pod, Verdict: GivenUp, Obstacle: Obstacle{Reason: why}}
}

// next decides a pod that has yet to be told to stop.
func (r Rules) next(pod Pod, first *Pod, budgets []*Budget) Decision {
	forceAt := timing.ForceAt(r.Deadline, pod.Grace)
	due := r.NoNotice || !forceAt.IsZero() && !r.Now.Before(forceAt)
	decision := Decision{Pod: pod, Urgent: due || r.Force, ReviewAt: forceAt}
	if reason := r.notYet(pod, first); reason != "" && !due {
		decision.Verdict, decision.Reason = Later, reason
		return decision
	}
	if protection, until := r.protection(pod); protection.Reason != "" && !decision.Urgent {
		decision.Verdict, decision.Obstacle, decision.ReviewAt = Blocked, protection, timing.Earliest(forceAt, until)
		return decision
	}
	budget, obstacle := budgetAnswer(pod, budgets)
	if obstacle.Reason == "" {
		obstacle = r.Refusals[pod.UID]
	}
	decision.Obstacle, decision.GraceSeconds = obstacle, timing.GraceWithin(r.Deadline, pod.Grace, r.Now)
	switch {
	case obstacle.Reason == "":
		decision.Verdict, decision.Reason = Evict, "is being evicted"
		if budget != nil {
			budget.Allowed--
			budget.Healthy--
			decision.Budget = budget.String()
		}
	case decision.Urgent:
		decision.Verdict = Delete
	default:
		decision.Verdict = Blocked
	}
	return decision
}

func (r Rules) notYet(pod Pod, first *Pod) string {
	switch {
	case r.ByTaint && !pod.IsDaemon():
		return ""
	case pod.IsDaemon() && !r.LastTier:
		return "goes after the volumes and balancers"
	case first != nil && first.goesBefore(pod):
		return "goes after " + first.String()
	default:
		return ""
	}
}

// protection returns what asks us not to evict the pod, and when it ends by itself, if it does.
func (r Rules) protection(pod Pod) (Obstacle, time.Time) {
	var never time.Time
	heldBy := func(key string) Obstacle {
		return Obstacle{"is held by " + key, "let it finish, or remove that mark"}
	}
	period, err := time.ParseDuration(pod.Annotations[karpenterHold])
	protectedUntil := timing.Latest(pod.StartedAt, pod.CreatedAt).Add(period)
	switch {
	case r.ByTaint:
		return Obstacle{"has not yet left under the taint", "shorten its tolerationSeconds"}, never
	case pod.marked(AnnotationDrain, "evict"):
		return Obstacle{}, never
	case pod.marked(AnnotationDrain, "wait"):
		return heldBy(AnnotationDrain), never
	case pod.marked(clusterAPIDrain, "wait-completed"):
		return heldBy(clusterAPIDrain), never
	case pod.marked(karpenterHold, "true"):
		return heldBy(karpenterHold), never
	case r.HonorSafeToEvict && pod.marked(autoscalerSafe, "false"):
		return heldBy(autoscalerSafe), never
	case err == nil && r.Now.Before(protectedUntil):
		return heldBy(karpenterHold), protectedUntil
	case r.WaitForJobs && pod.OwnerKind == "Job" && (r.TimeoutAt.IsZero() || r.Now.Before(r.TimeoutAt)):
		return Obstacle{"is running to completion for Job " + pod.OwnerName, "let it finish"}, r.TimeoutAt
	}
	return Obstacle{}, never
}

// Awaits reports whether the present round of eviction waits for the pod. Opted-in DaemonSet pods
// belong to the last tier, unless a deadline wants them gone now.
func (r Rules) Awaits(d Decision) bool {
	if d.Verdict == Stay || d.Verdict == GivenUp {
		return false
	}
	return r.LastTier || !d.Pod.IsDaemon() || d.Verdict == Evict || d.Verdict == Delete
}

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
