package eviction_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/nodedrainer/node-drainer/internal/fixture"

	"github.com/nodedrainer/node-drainer/internal/eviction"
)

func landed(controller string, at time.Time) Trait {
	return func(p *eviction.Pod) { p.OwnerName, p.CreatedAt = controller, at }
}

func verdictOn(pod eviction.Pod, rules eviction.Rules) eviction.Verdict {
	return eviction.Decide([]eviction.Pod{pod}, nil, rules)[0].Verdict
}

func TestPodsThatLandedTogetherAllGoHoweverSlowlyAndWhoeverOwnsThem(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 14))
	for range 200 {
		rules, controllers := Voluntary(), 1+random.IntN(40)
		rules.Now = After(10)
		for i := range 1 + random.IntN(110) {
			pod := Pod(fmt.Sprint("p", i), landed(fmt.Sprint("c", random.IntN(controllers)), After(random.IntN(10))))
			if got := verdictOn(pod, rules); got != eviction.Evict {
				t.Fatalf("pod %d of %d controllers is %s", i, controllers, got)
			}
			rules.Comebacks.Count(pod, rules)
			rules.Now = rules.Now.Add(time.Duration(random.IntN(30_000)) * time.Millisecond)
		}
	}
}

func TestPodsThatAnswerEachEvictionAreGivenUpOn(t *testing.T) {
	for name, c := range map[string]struct {
		controller func(int) string
		evictions  int
	}{
		"one controller":          {func(int) string { return "web" }, 2},
		"a new Job for every pod": {func(i int) string { return fmt.Sprint("job-", i) }, 12},
	} {
		rules, evicted := Voluntary(), 0
		for ; evicted < 100; evicted++ {
			pod := Pod("a", landed(c.controller(evicted), After(2*evicted)))
			if rules.Now = After(2*evicted + 1); verdictOn(pod, rules) == eviction.GivenUp {
				break
			}
			rules.Comebacks.Count(pod, rules)
		}
		if evicted != c.evictions {
			t.Errorf("%s: %d evictions, want %d", name, evicted, c.evictions)
		}
	}
}
