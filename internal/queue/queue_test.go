package queue_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/queue"
)

// entry takes the instance from the name's first letter.
func entry(name string, arrival int, holds bool) queue.Entry {
	return queue.Entry{Execution: name, Instance: name[:1], Node: name[:1], ArrivedAt: After(arrival), Until: After(1000), Holds: holds}
}

func TestWhereADrainStands(t *testing.T) {
	for name, c := range map[string]struct {
		queue queue.Queue
		slots int
		want  string // "" if it gets a slot
	}{
		"nobody else":                {nil, 1, ""},
		"a holder":                   {queue.Queue{entry("a", 9, true)}, 1, "evicting: a"},
		"its twin holds":             {queue.Queue{entry("a", 0, false), entry("m2", 9, true)}, 1, ""},
		"twins hold one slot":        {queue.Queue{entry("a", 0, true), entry("a2", 1, true)}, 2, ""},
		"an earlier one sleeps":      {queue.Queue{entry("a", 0, false)}, 1, "ahead in the queue: a"},
		"room for both":              {queue.Queue{entry("a", 0, false)}, 2, ""},
		"a later one waits":          {queue.Queue{entry("z", 9, false)}, 1, ""},
		"its twin came before":       {queue.Queue{entry("m2", 0, false), entry("a", 1, false)}, 1, ""},
		"more hold than are allowed": {queue.Queue{entry("a", 0, true), entry("b", 1, true), entry("c", 2, true), entry("d", 3, true), entry("e", 4, false)}, 2, "evicting: a, b, c and 1 more; ahead in the queue: e"},
	} {
		if place := c.queue.PlaceOf(entry("m", 5, false), c.slots); place.Holds != (c.want == "") || !place.Holds && place.String() != c.want {
			t.Errorf("%s: got %+v, want %q", name, place, c.want)
		}
	}
}

func TestAPolicysSlotsAreItsOwn(t *testing.T) {
	holder, same := entry("a", 0, true), entry("b", 1, false)
	holder.Pool, same.Pool = "databases", "databases"
	if q := (queue.Queue{holder}); q.PlaceOf(same, 1).Holds || !q.PlaceOf(entry("c", 2, false), 1).Holds {
		t.Error("the one slot of a pool should hold up that pool, and no other")
	}
}

func TestALapsedEntryHoldsUpNobody(t *testing.T) {
	q := queue.Queue{entry("a", 0, true), entry("b", 1, false)}
	if len(q.Live(After(999))) != 2 || len(q.Live(After(1000))) != 0 {
		t.Errorf("the entries last until %s", q[0].Until)
	}
}

func TestInWhateverOrderDrainsLookTheLimitHoldsAndNoneIsOvertaken(t *testing.T) {
	random := rand.New(rand.NewPCG(11, 12))
	for range 300 {
		var q queue.Queue
		slots := 1 + random.IntN(3)
		for i := range 12 {
			q = q.With(entry(fmt.Sprintf("%c%d", 'a'+random.IntN(8), i), i, false))
		}
		for step := 0; len(q) > 0; step++ {
			e := q[random.IntN(len(q))]
			if e.Holds {
				q = q.Without(e.Execution)
				continue
			}
			place := q.PlaceOf(e, slots)
			e.Holds = place.Holds
			q = q.With(e)
			holders := map[string]bool{}
			for _, other := range q {
				if other.Holds {
					holders[other.Instance] = true
				}
			}
			// A drain may pass one that sleeps only if that leaves a slot for the sleeper.
			if step > 10_000 || len(holders) > slots || e.Holds && len(place.Ahead) > 0 && !q.PlaceOf(q[0], slots).Holds {
				t.Fatalf("with %d slots, at step %d: %+v", slots, step, q)
			}
		}
	}
}
