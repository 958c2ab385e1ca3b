package queue_test

import (
	"fmt"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/queue"
)

func wanting(e queue.Entry, budget string, pods int) queue.Entry {
	e.Wants = queue.Wants{}
	for range pods {
		e.Wants.Add(budget)
	}
	return e
}

func TestWhoIsAheadUnderABudget(t *testing.T) {
	for name, c := range map[string]struct {
		queue queue.Queue
		want  queue.Line
	}{
		"nobody":           {nil, queue.Line{}},
		"two earlier ones": {queue.Queue{wanting(entry("a", 0, true), "db", 2), wanting(entry("b", 1, false), "db", 1)}, queue.Line{Pods: 3, First: "a"}},
		"a later one":      {queue.Queue{wanting(entry("z", 9, true), "db", 2)}, queue.Line{}},
		"another budget":   {queue.Queue{wanting(entry("a", 0, true), "web", 2)}, queue.Line{}},
		"its own twin":     {queue.Queue{wanting(entry("m2", 0, true), "db", 2)}, queue.Line{}},
		"another's twins":  {queue.Queue{wanting(entry("a", 0, true), "db", 2), wanting(entry("a2", 1, true), "db", 2)}, queue.Line{Pods: 2, First: "a"}},
	} {
		if got := c.queue.LinesBefore(entry("m", 5, true)).Of("db"); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestADrainThatIsListedOnlyForItsBudgetKeepsNobodyFromASlot(t *testing.T) {
	idle := wanting(entry("a", 0, false), "db", 1)
	idle.Idle = true
	if place := (queue.Queue{idle}).PlaceOf(entry("m", 5, false), 1); !place.Holds {
		t.Errorf("queued behind %s", place)
	}
}

func TestADrainListsOnlySoManyBudgets(t *testing.T) {
	wants := queue.Wants{}
	for i := range 100 {
		wants.Add(fmt.Sprint("budget-", i))
	}
	if len(wants) != 8 {
		t.Errorf("%d budgets are listed", len(wants))
	}
}
