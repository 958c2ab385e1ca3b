package queue_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/queue"
)

func TestAdmittingOthersOverfillsNoPoolAndPassesNobodyOver(t *testing.T) {
	random, admissions := rand.New(rand.NewPCG(3, 4)), 0
	entry := func(name string) queue.Entry {
		instance := random.IntN(8)
		return queue.Entry{Execution: name, Instance: fmt.Sprint(instance), Pool: fmt.Sprint(instance % 2), ArrivedAt: time.Unix(random.Int64N(100), 0)}
	}
	for range 2000 {
		var before queue.Queue
		var fellows []queue.Entry
		slots := 1 + random.IntN(4)
		for i := range random.IntN(6) {
			next := entry(fmt.Sprint("listed-", i))
			next.Idle = random.IntN(4) == 0
			next.Holds = !next.Idle && random.IntN(2) == 0 && before.PlaceOf(next, slots).Holds
			before = before.With(next)
		}
		for i := range random.IntN(4) {
			fellows = append(fellows, entry(fmt.Sprint("fellow-", i)))
		}

		after := before.Admitting(fellows, slots)

		admissions += len(after) - len(before)
		holders := map[string][]string{}
		for _, e := range after {
			if e.Holds && !slices.Contains(holders[e.Pool], e.Instance) {
				holders[e.Pool] = append(holders[e.Pool], e.Instance)
			}
			if len(holders[e.Pool]) > slots {
				t.Fatalf("%d slots: %+v became %+v", slots, before, after)
			}
		}
		for _, e := range before {
			if after.Of(e.Execution).Holds != e.Holds || before.PlaceOf(e, slots).Holds != after.PlaceOf(e, slots).Holds {
				t.Fatalf("%d slots: %s stands elsewhere in %+v than in %+v", slots, e.Execution, after, before)
			}
		}
	}
	if admissions == 0 {
		t.Error("nobody was ever admitted")
	}
}
