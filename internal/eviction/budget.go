package eviction

import (
	"fmt"
	"strings"
)

// Budget is as much of a PodDisruptionBudget as it takes to foresee the API server's answer.
type Budget struct {
	Namespace, Name           string
	Selects                   func(labels map[string]string) bool
	Allowed, Healthy, Desired int
	Expected                  int
	Stale                     bool // its status is older than its spec
	LetsUnhealthyGo           bool
	Broken                    string // why its controller cannot compute it
}

func (b Budget) String() string { return b.Namespace + "/" + b.Name }

// Obstacle is what keeps a pod on the node, and what would help.
type Obstacle struct{ Reason, Help string }

// budgetAnswer follows the API server's eviction logic, so that no eviction is sent that it would
// refuse. It returns the budget that an eviction would spend, or the obstacle, or neither.
func budgetAnswer(pod Pod, budgets []*Budget) (*Budget, Obstacle) {
	if pod.Pending {
		return nil, Obstacle{}
	}
	var names []string
	var budget *Budget
	for _, candidate := range budgets {
		if candidate.Selects(pod.Labels) {
			budget, names = candidate, append(names, candidate.String())
		}
	}
	switch {
	case budget == nil:
		return nil, Obstacle{}
	case len(names) > 1:
		return nil, Obstacle{
			fmt.Sprintf("is selected by %d budgets (%s), which Kubernetes cannot evict under", len(names), strings.Join(names, ", ")),
			"change the selectors so that only one matches",
		}
	case !pod.Ready && (budget.LetsUnhealthyGo || budget.Healthy >= budget.Desired && budget.Desired > 0):
		return nil, Obstacle{}
	case budget.Stale:
		return nil, Obstacle{"is blocked by budget " + budget.String() + ", whose status is out of date", "check that kube-controller-manager runs"}
	case budget.Allowed > 0:
		return budget, Obstacle{}
	}
	return nil, exhausted(pod, *budget)
}

func exhausted(pod Pod, budget Budget) Obstacle {
	blocked := "is blocked by budget " + budget.String() + ", 0 disruptions allowed"
	const letGo = "fix the pod, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget"
	switch {
	case budget.Broken != "":
		return Obstacle{blocked + " (" + budget.Broken + ")", "repair the budget"}
	case pod.CrashLooping:
		return Obstacle{"is crash-looping and " + blocked, letGo}
	case !pod.Ready:
		return Obstacle{"is not ready and " + blocked, letGo}
	case budget.Desired >= budget.Expected:
		return Obstacle{blocked, "the budget leaves no room even when every pod is healthy: add a replica or loosen it"}
	default:
		return Obstacle{blocked, fmt.Sprintf("%d of its %d pods are healthy: help the others to start", budget.Healthy, budget.Expected)}
	}
}
