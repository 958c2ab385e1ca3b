package eviction

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// keptFor is how long room in a budget is kept for earlier drains. It outlasts their sleep, and bounds
// the harm of one that has died or cannot use the room.
const keptFor = time.Minute

// takesTurns reports whether the pod needs room that the budget will have, sooner or later.
func takesTurns(pod Pod, budget *Budget) bool {
	return budget != nil && pod.Ready && !budget.NeverHasRoom() && budget.Broken == ""
}

// keptForOthers returns an obstacle if all of the budget's room goes to earlier drains, and when that ends.
func (r Rules) keptForOthers(pod Pod, budget *Budget) (Obstacle, time.Time) {
	if !takesTurns(pod, budget) {
		return Obstacle{}, time.Time{}
	}
	line, until := r.Lines.Of(budget.String()), budget.ChangedAt.Add(keptFor)
	if budget.Allowed > line.Pods || !r.Now.Before(until) {
		return Obstacle{}, time.Time{}
	}
	return Obstacle{
		"waits its turn under budget " + budget.String() + ", whose room goes to node " + line.First + " first",
		"it goes after the pods of the drains that came earlier",
	}, until
}

// Turns is where a drain stands under the budgets for whose room its pods wait.
type Turns struct {
	Wants queue.Wants
	// Behind says that earlier drains want one of these budgets too.
	Behind bool
	// Rounds is how often a budget must fill up again before the first of the pods can go.
	Rounds int
	// MovedAt is when one of the budgets last gained or lost its room.
	MovedAt time.Time
}

// Turns sums up the plan's waits for room.
func (p Plan) Turns(lines queue.Lines) Turns {
	var turns Turns
	for _, decision := range p {
		budget := decision.full
		if decision.Verdict != Blocked || !takesTurns(decision.Pod, budget) {
			continue
		}
		ahead := lines.Of(budget.String()).Pods
		rounds := ahead / max(budget.Expected-budget.Desired, 1)
		if turns.Wants == nil {
			turns.Wants, turns.Rounds = queue.Wants{}, rounds
		}
		turns.Wants.Add(budget.String())
		turns.Behind, turns.Rounds = turns.Behind || ahead > 0, min(turns.Rounds, rounds)
		turns.MovedAt = timing.Latest(turns.MovedAt, budget.ChangedAt)
	}
	return turns
}

// MeetsBudget reports whether any pod spends a budget's room, or waits for it.
func (p Plan) MeetsBudget() bool {
	for _, decision := range p {
		if decision.Budget != "" || takesTurns(decision.Pod, decision.full) {
			return true
		}
	}
	return false
}
