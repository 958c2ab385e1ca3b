package eviction_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
)

func TestABudgetThatHasMissedAnExitIsLookedAtAgainWhenItForgetsThat(t *testing.T) {
	type evictions = map[string]time.Time
	const usual = "help the others to start"
	for name, c := range map[string]struct {
		healthy  int
		evicted  evictions
		says     string
		reviewAt time.Time
	}{
		"missed":                 {9, evictions{"db-1": After(-30)}, "while it counts the eviction of db-1", After(91)},
		"two missed":             {8, evictions{"db-1": After(-30), "db-2": After(-50)}, "the eviction of db-2", After(71)},
		"only just evicted":      {9, evictions{"db-1": After(-2)}, usual, time.Time{}},
		"the controller is down": {9, evictions{"db-1": After(-121)}, usual, time.Time{}},
		"another is down too":    {8, evictions{"db-1": After(-30)}, usual, time.Time{}},
	} {
		budget := Budget(0)
		budget.Healthy, budget.Desired, budget.Evicted = c.healthy, 9, c.evicted
		got := eviction.Decide([]eviction.Pod{Pod("a")}, []eviction.Budget{budget}, Voluntary())[0]
		if got.Verdict != eviction.Blocked || !strings.Contains(got.String()+": "+got.Help, c.says) || !got.ReviewAt.Equal(c.reviewAt) {
			t.Errorf("%s: got %s (%s: %s), to be reviewed at %s", name, got.Verdict, got, got.Help, got.ReviewAt)
		}
	}
}

func TestWhichPodsWaitForADisruptionControllerThatIsBehind(t *testing.T) {
	type world struct {
		pod        eviction.Pod
		own, other eviction.Budget
		rules      eviction.Rules
	}
	for name, c := range map[string]struct {
		change func(*world)
		want   eviction.Verdict
	}{
		"a StatefulSet's":           {func(*world) {}, eviction.Blocked},
		"a deadline that is far":    {func(w *world) { w.rules.Deadline = After(900) }, eviction.Blocked},
		"a Deployment's":            {func(w *world) { w.pod = Pod("a") }, eviction.Evict},
		"under no budget":           {func(w *world) { w.own.Namespace = "lab" }, eviction.Evict},
		"alone under its budget":    {func(w *world) { w.own.Expected, w.own.Healthy, w.own.Desired = 1, 1, 0 }, eviction.Evict},
		"the controller keeps up":   {func(w *world) { w.other.Evicted["b"] = After(-1) }, eviction.Evict},
		"an old miss shows no lag":  {func(w *world) { w.other.Evicted["b"] = After(-10) }, eviction.Evict},
		"it has waited long enough": {func(w *world) { w.rules.MovedAt = After(-20) }, eviction.Evict},
		"the timeout is near":       {func(w *world) { w.rules.TimeoutAt = After(15) }, eviction.Evict},
		"a spot notice":             {func(w *world) { w.rules.Deadline = After(120) }, eviction.Evict},
		"forced":                    {func(w *world) { w.rules.Force = true }, eviction.Evict},
		"in a forecast":             {func(w *world) { w.rules.MovedAt = time.Time{} }, eviction.Evict},
	} {
		w := world{Pod("a", OwnedBy("StatefulSet")), Budget(1), Budget(1), Voluntary()}
		w.rules.MovedAt, w.other.Namespace, w.other.Evicted = Start, "lab", map[string]time.Time{"b": After(-2)}
		c.change(&w)
		got := eviction.Decide([]eviction.Pod{w.pod}, []eviction.Budget{w.own, w.other}, w.rules)[0]
		if got.Verdict != c.want || got.Probe || c.want == eviction.Blocked && !got.ReviewAt.Equal(After(1)) {
			t.Errorf("%s: got %s (%s), probed: %t, to be reviewed at %s", name, got.Verdict, got, got.Probe, got.ReviewAt)
		}
	}
}
