package eviction_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func TestAWorkloadWithNoBudgetGoesAtThePaceOfItsRollout(t *testing.T) {
	type pods = []eviction.Pod
	type rule = func(*eviction.Rules)
	// Each has eight replicas, and so may lack two. Those that are not given are available.
	with := func(here int, given ...serving.Replica) serving.Workload {
		return of(8, append(given, slices.Repeat([]serving.Replica{readyOn("other")}, 8-here-len(given))...)...)
	}
	usual, first := func(*eviction.Rules) {}, func(r *eviction.Rules) { r.ReplaceFirst = true }
	one, three, gone := pods{replica("a")}, pods{replica("a"), replica("b"), replica("c")}, pods{replica("a", detached)}
	starting, broken := serving.Replica{Node: "other", CreatedAt: After(-5)}, serving.Replica{Node: "other", Crashing: true}
	young, earlier := serving.Replica{Node: "other", ReadySince: After(-10)}, readyOn("leaving")
	badImage := serving.Replica{Node: "other", Crashing: true, Controller: "next"}
	fromOld := pods{replica("a", detached, Annotated(marks.AnnotationDetachedReplicas, "5"))}
	oneByOne, slow := with(3), with(3, young)
	oneByOne.MaxUnavailable, slow.MinReady = 1, 30*time.Second
	for name, c := range map[string]struct {
		pods     pods
		workload serving.Workload
		rule     rule
		budgets  []eviction.Budget
		want     string
	}{
		"a quarter":                     {three, with(3), usual, nil, "a:evict b:evict c:pace"},
		"its own maxUnavailable":        {three, oneByOne, usual, nil, "a:evict b:pace c:pace"},
		"another is starting":           {three, with(3, starting), usual, nil, "a:evict b:pace c:pace"},
		"another is not yet available":  {three, slow, usual, nil, "a:evict b:pace c:pace"},
		"a pod that is not Ready":       {pods{replica("a", Unready)}, with(1, starting, starting), usual, nil, "a:evict"},
		"a budget sets the pace":        {three, with(3), usual, []eviction.Budget{Budget(3)}, "a:evict b:evict c:evict"},
		"but not in a final drain":      {three, with(3), func(r *eviction.Rules) { r.Force = true }, []eviction.Budget{Budget(0)}, "a:delete b:delete c:pace"},
		"a deadline that is far":        {three, with(3), func(r *eviction.Rules) { r.Deadline = After(120) }, nil, "a:evict b:evict c:pace"},
		"a deadline that is near":       {three, with(3), func(r *eviction.Rules) { r.Deadline = After(40) }, nil, "a:evict b:evict c:evict"},
		"keepServing is off":            {three, with(3), func(r *eviction.Rules) { r.Keeps = false }, nil, "a:evict b:evict c:evict"},
		"an earlier drain's share":      {three, with(3, earlier), usual, nil, "a:evict b:pace c:pace"},
		"which it does not use":         {three, with(3, earlier), func(r *eviction.Rules) { r.YieldingSince = After(-13) }, nil, "a:evict b:evict c:pace"},
		"a later drain has none":        {three, with(3, readyOn("later")), usual, nil, "a:evict b:evict c:pace"},
		"others are broken":             {one, with(1, broken, broken), usual, nil, "a:pace"},
		"so it is replaced first":       {one, with(1, broken, broken), first, nil, "a:detach"},
		"but not while one is starting": {one, with(1, broken, starting), first, nil, "a:pace"},
		"nor after one has just gone":   {three, with(3, broken), first, nil, "a:evict b:pace c:pace"},
		"its replacement is not made":   {gone, with(1, broken, broken, broken), first, nil, "a:pace"},
		"its replacement is starting":   {gone, with(0, broken, broken, broken, starting), first, nil, "a:pace"},
		"beside a stalled rollout":      {fromOld, with(0, badImage, badImage, badImage, badImage), first, nil, "a:pace"},
		"and replaced there":            {fromOld, with(0, badImage, badImage, badImage), first, nil, "a:evict"},
		"its replacement is available":  {gone, with(0, broken, broken, broken), first, nil, "a:evict"},
	} {
		c.workload.Services = []serving.Service{}
		rules := keeping(c.workload)
		c.rule(&rules)
		if got := fates(eviction.Decide(c.pods, c.budgets, rules)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWithinASpotNoticeAStepHoldsNoFunctionWhileOtherPodsStart(t *testing.T) {
	starting := serving.Replica{Node: "other", CreatedAt: After(-5)}
	lacking := of(4, readyOn("other"), readyOn("other"), starting)
	for name, c := range map[string]struct {
		workload        serving.Workload
		budgets         []eviction.Budget
		deadline        time.Time
		watches, sleeps time.Duration
	}{
		"for its pace":     {lacking, nil, After(120), 0, time.Second},
		"for a replica":    {of(2, starting), nil, After(120), 0, time.Second},
		"for its budget":   {lacking, []eviction.Budget{Budget(0)}, After(120), 0, time.Second},
		"with time enough": {lacking, nil, After(3600), timing.WatchFor, 0},
		"with no deadline": {lacking, nil, time.Time{}, timing.WatchFor, 0},
	} {
		rules := keeping(c.workload)
		rules.Deadline = c.deadline
		var progress eviction.Progress
		plan := eviction.Decide([]eviction.Pod{replica("a")}, c.budgets, rules)
		progress.See(plan, rules)
		watches := progress.WatchUntil(plan, rules, rules.Now).Sub(rules.Now)
		progress.Report(plan, rules, func(_, now time.Time) time.Time { return now.Add(timing.LongPoll) })
		if sleeps := progress.DueAt.Sub(rules.Now); watches != c.watches || sleeps != c.sleeps {
			t.Errorf("%s: with the plan %s, it watches for %s and sleeps for %s", name, fates(plan), watches, sleeps)
		}
	}
}

func TestAnOperatorGetsTimeToMakeItsPodAgain(t *testing.T) {
	var progress eviction.Progress
	look := func(second int, pods ...eviction.Pod) string {
		rules := keeping(serving.Workload{})
		rules.Now, rules.Census = After(second), progress.Census
		plan := eviction.Decide(pods, nil, rules)
		progress.See(plan, rules)
		return fates(plan)
	}
	got := []string{
		look(0, replica("a"), replica("b")), look(50, replica("a", StoppingSince(After(25))), replica("b")),
		look(51, replica("b")), look(80, replica("b")), look(81, replica("b")),
	}
	if want := []string{"a:evict b:replica", "a:leaving b:replica", "b:replica", "b:replica", "b:evict!"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// All drains look at the same moment, which is the worst that can happen. One of them may have been stopped.
func TestDrainsThatRunAtOnceShareThePaceAndAllFinish(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		nodes, workload := []string{"a", "b", "c", "d", "e"}, of(4+random.IntN(12))
		workload.MaxUnavailable = 1 + random.IntN(3)
		all, progress, since := map[string]serving.Replica{}, map[string]*eviction.Progress{}, map[string]time.Time{}
		for i := range workload.Replicas {
			all[fmt.Sprint("pod", i)] = readyOn(nodes[random.IntN(len(nodes))])
		}
		for _, node := range nodes {
			progress[node], since[node] = &eviction.Progress{}, After(-random.IntN(3))
		}
		stopped := append(nodes, "")[random.IntN(len(nodes)+1)]
		marked := func(node string) serving.Node {
			return serving.Node{Name: node, Marks: marks.Record{KeepsServingSince: since[node]}}
		}
		look := func(node string, now time.Time) eviction.Plan {
			var here []eviction.Pod
			workload.Elsewhere = nil
			for name, pod := range all {
				if pod.Node == node {
					here = append(here, replica(name))
				} else {
					workload.Elsewhere = append(workload.Elsewhere, pod)
				}
			}
			rules := keeping(workload)
			if rules.Now, rules.YieldingSince = now, progress[node].YieldingSince; rules.YieldingSince.IsZero() {
				rules.YieldingSince = now
			}
			for _, other := range nodes {
				rules.Cordoned[other] = serving.StandingOf(marked(other), marked(node))
			}
			plan := eviction.Decide(here, nil, rules)
			progress[node].See(plan, rules)
			return plan.With(eviction.Evict)
		}
		for second := range 600 {
			var evicted eviction.Plan
			for _, node := range nodes {
				if node != stopped {
					evicted = append(evicted, look(node, After(second))...)
				}
			}
			for _, d := range evicted {
				all[d.Pod.Name] = serving.Replica{Node: "spare", ReadySince: After(second + 1 + random.IntN(15))}
			}
			down := 0
			for _, pod := range all {
				if pod.ReadySince.After(After(second)) {
					down++
				}
			}
			if down > workload.MaxUnavailable {
				t.Fatalf("seed %d: %d pods are down after %d s, and %d may be", seed, down, second, workload.MaxUnavailable)
			}
		}
		for name, pod := range all {
			if pod.Node != "spare" && pod.Node != stopped {
				t.Errorf("seed %d: %s is still on %s", seed, name, pod.Node)
			}
		}
	}
}
