package eviction

import (
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// LossRules is the part of the Rules that says which work and data may be lost. The zero value is a voluntary termination's.
type LossRules struct {
	Fate        trigger.Fate
	Involuntary bool
	// ByHand says that a person has asked for the drain, and EvictsBarePods that they have added force.
	ByHand, EvictsBarePods bool
	// CompleteBy ends the wait for pods that run once. If it is zero, only a deadline does.
	CompleteBy time.Time
	// LeaveAt is when a drain that may force nothing leaves the rest of its pods running.
	LeaveAt time.Time
	// Local holds the claims whose volumes are on the instance's own disks, and Discarded those of them that a pod has given up.
	Local, Discarded ClaimSet
}

// checkLoss objects to a pod that would take with it what nothing can replace. Another event's deadline does not
// lift it: if that event does take the instance, its own drain evicts the pod.
func (c *candidate) checkLoss() objection {
	if c.ByHand && c.pod.isBare() && !c.Force && !c.allowsEvictingBare(c.pod) {
		return objection{Obstacle: Obstacle{
			"has no controller, so it goes only with --force", "drain again with --force, or annotate it " + AnnotationDrain + "=evict",
		}}
	}
	return objection{Obstacle: c.localDataAtRisk(c.pod)}
}

func (r Rules) allowsEvictingBare(pod Pod) bool {
	return r.EvictsBarePods || pod.marked(AnnotationDrain, "evict")
}

func (r Rules) allowsDiscarding(pod Pod) bool {
	return r.DiscardLocalData || pod.marked(AnnotationDrain, "evict")
}

// localDataAtRisk returns what keeps the instance for the sake of the pod's volumes, if anything does. A daemon's
// volume is as much a part of its node as the daemon is.
func (r Rules) localDataAtRisk(pod Pod) Obstacle {
	if r.Fate.KeepsDisks() || r.Involuntary || r.Force || r.ByTaint || r.MachineOff || pod.IsDaemon() {
		return Obstacle{}
	}
	claims := r.Local.Of(pod)
	due := !r.SharedDeadline && timing.Reached(timing.ForceAt(r.Deadline, pod.Grace), r.Now)
	// A pod that was made in an evicted one's place lacks the annotation by which that one gave its data up.
	givenUp := (pod.Stranded || pod.Terminating()) && r.Discarded.hasAll(pod, r.Local)
	if len(claims) == 0 || due || givenUp || r.allowsDiscarding(pod) {
		return Obstacle{}
	}
	return Obstacle{
		"has data on the instance's own disks, in claim " + strings.Join(claims, ", "),
		"move the data or, if it may go, annotate the pod " + AnnotationDrain + "=evict or set drain.discardLocalData",
	}
}

// settleLoss decides the pods that are not evicted, and whose verdict depends on what becomes of the instance.
func (r Rules) settleLoss(pod Pod) (Decision, bool) {
	decision := Decision{Pod: pod, Verdict: Stay}
	// A pod that is told to stop ends as finished too, which does not mean that it is done with its data.
	done := pod.Finished && (!pod.Terminating() || pod.runsToCompletion())
	switch {
	case done || pod.Terminating() && r.Asked.Has(pod):
	case pod.Terminating() || pod.Stranded || pod.staysBecause() != "":
		// Whoever else stops a pod, such as Kubernetes when the kubelet hangs, has not given its data up.
		if risk := r.localDataAtRisk(pod); risk.Reason != "" {
			decision.Verdict, decision.Gate, decision.Obstacle = Blocked, LossGate, risk
			decision.ReviewAt = timing.ForceAt(r.Deadline, pod.Grace)
		} else if pod.Stranded {
			decision.Reason = "is on no node, and waits for this one, which has its volume"
		}
	case r.ByTaint || r.MachineOff:
	case r.staysInPlaceBecause(pod) != "":
		decision.Reason = r.staysInPlaceBecause(pod)
	case timing.Reached(r.LeaveAt, r.Now):
		decision.Verdict, decision.Reason = GivenUp, "is left running, since network maintenance forces nothing"
	}
	return decision, decision.Reason != ""
}

// settleReboot leaves a pod with no controller in place through a campaign's reboot. Unlike AWS's reboots, that one can
// wait for work that it would cut short, and must heed a budget.
func (r Rules) settleReboot(pod Pod, budgets []*Budget) (Decision, bool) {
	if !r.ByHand || r.Fate != trigger.Rebooted || !pod.isBare() || r.allowsEvictingBare(pod) || pod.runsToCompletion() {
		return Decision{}, false
	}
	protection, _ := r.askedProtection(pod)
	budgeted := slices.ContainsFunc(budgets, func(b *Budget) bool { return b.Selects(pod.Labels) })
	stays := Decision{Pod: pod, Verdict: Stay, Obstacle: Obstacle{Reason: "has no controller, and starts again after the reboot"}}
	return stays, protection.Reason == "" && !budgeted
}

// staysInPlaceBecause returns why a drain that nobody can be asked about leaves the pod on an instance that lives on, or "".
func (r Rules) staysInPlaceBecause(pod Pod) string {
	switch {
	case r.ByHand || r.Fate == trigger.Terminated || pod.marked(AnnotationDrain, "evict"):
		return ""
	case r.Fate == trigger.WarmPool && r.awaitsCompletion(pod):
		return "" // The instance stops only when the drain ends, so the pod can still finish.
	case pod.isBare():
		return "has no controller, and the instance lives on"
	case r.Fate == trigger.KeepsRunning && !pod.runsToCompletion() && len(r.Local.Of(pod)) > 0:
		return "can run only where its volume is, and the instance keeps running"
	default:
		return ""
	}
}

// GuardsLocalData reports whether a volume on the instance's own disks can change a verdict, or be lost.
func (r LossRules) GuardsLocalData() bool {
	return !r.Fate.KeepsDisks() || !r.ByHand && r.Fate != trigger.Rebooted
}

// ClaimSet remembers PersistentVolumeClaims from step to step.
type ClaimSet PodSet

func claimKey(namespace, name string) Pod { return Pod{UID: namespace + "/" + name} }

// With returns the set with the claim in it.
func (s ClaimSet) With(namespace, name string) ClaimSet {
	return ClaimSet(PodSet(s).With(claimKey(namespace, name)))
}

// Of returns those of the pod's lasting claims that are in the set. A full set has forgotten some, so any may be.
func (s ClaimSet) Of(pod Pod) []string {
	var claims []string
	for _, name := range pod.LastingClaims {
		if len(s) >= mostInSet*keyLength || PodSet(s).Has(claimKey(pod.Namespace, name)) {
			claims = append(claims, name)
		}
	}
	return claims
}

// hasAll reports whether the set has each of the pod's claims that the other has.
func (s ClaimSet) hasAll(pod Pod, other ClaimSet) bool {
	return !slices.ContainsFunc(other.Of(pod), func(name string) bool { return !PodSet(s).Has(claimKey(pod.Namespace, name)) })
}
