package forecast

import (
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

// rehearsal stands in for the cluster while drain.Decide is asked again and again. It decides
// nothing. It assumes that a pod with a controller has a healthy replacement by the time it exits.
type rehearsal struct {
	pods    []drain.Pod
	budgets []drain.Budget
	rules   drain.Rules
	// slow makes pods take their whole grace period to exit, and not no time at all.
	slow bool
	// spent holds, by pod UID, the budget that its eviction took room from.
	spent map[string]string
}

func rehearse(pods []drain.Pod, budgets []drain.Budget, rules drain.Rules) *rehearsal {
	return &rehearsal{pods: slices.Clone(pods), budgets: slices.Clone(budgets), rules: rules, spent: map[string]string{}}
}

// decide also begins the last tier, as a drain does once only that is left.
func (r *rehearsal) decide() drain.Plan {
	plan := drain.Decide(r.pods, r.budgets, r.rules)
	if r.rules.LastTier || len(plan.With(drain.Evict, drain.Delete, drain.Blocked, drain.Leaving)) > 0 {
		return plan
	}
	r.rules.LastTier = true
	return r.decide()
}

// stop tells a pod to stop.
func (r *rehearsal) stop(decision drain.Decision) {
	grace := decision.Pod.Grace
	if decision.GraceSeconds != nil {
		grace = time.Duration(*decision.GraceSeconds) * time.Second
	}
	for i := range r.pods {
		if pod := &r.pods[i]; pod.UID == decision.Pod.UID {
			pod.StopAskedAt, pod.StopBy = r.rules.Now, r.rules.Now.Add(grace)
		}
	}
	r.spent[decision.Pod.UID] = decision.Budget
	r.changeRoom(decision.Budget, -1)
}

// remove takes a pod off the node. Nothing replaces one without a controller, so its room stays spent.
func (r *rehearsal) remove(pod drain.Pod) {
	r.pods = slices.DeleteFunc(r.pods, func(other drain.Pod) bool { return other.UID == pod.UID })
	if pod.OwnerKind != "" {
		r.changeRoom(r.spent[pod.UID], +1)
	}
}

func (r *rehearsal) changeRoom(name string, by int) {
	for i := range r.budgets {
		if budget := &r.budgets[i]; budget.String() == name {
			budget.Allowed, budget.Healthy = budget.Allowed+by, budget.Healthy+by
		}
	}
}

// pass goes on to the next exit, or to the next verdict that time alone changes. It returns false
// if there is neither up to the limit.
func (r *rehearsal) pass(plan drain.Plan, limit time.Time) bool {
	next := plan.With(drain.Blocked, drain.Later).ReviewAt(r.rules.Now)
	exited := false
	for _, leaving := range plan.With(drain.Leaving) {
		if !r.slow || !leaving.Pod.StopBy.After(r.rules.Now) {
			r.remove(leaving.Pod)
			exited = true
		}
		next = drain.Earliest(next, leaving.Pod.StopBy)
	}
	if exited {
		return true
	}
	if next.IsZero() || next.After(limit) {
		return false
	}
	r.rules.Now = next
	return true
}
