package drain_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

func TestTheVerdictOnOnePod(t *testing.T) {
	type rule = func(*drain.Rules)
	usual := func(*drain.Rules) {}
	lastTier := func(r *drain.Rules) { r.LastTier = true }
	byTaint := func(r *drain.Rules) { r.ByTaint = true }
	finished := func(p *drain.Pod) { p.Finished = true }
	late := func(p *drain.Pod) { p.CreatedAt = start }
	notSafe := annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
	for name, c := range map[string]struct {
		pod  drain.Pod
		rule rule
		want drain.Verdict
	}{
		"application":                 {pod("a"), usual, drain.Evict},
		"no controller":               {pod("a", ownedBy("")), usual, drain.Evict},
		"mirror":                      {pod("a", func(p *drain.Pod) { p.Mirror = true }), usual, drain.Stay},
		"finished":                    {pod("a", finished), usual, drain.Stay},
		"finished by our eviction":    {pod("a", finished, stoppingSince(after(-1))), usual, drain.Leaving},
		"DaemonSet":                   {pod("a", ownedBy("DaemonSet")), lastTier, drain.Stay},
		"opted-in DaemonSet":          {pod("a", optedInDaemon), usual, drain.Later},
		"opted-in DaemonSet, at last": {pod("a", optedInDaemon), lastTier, drain.Evict},
		"its replacement":             {pod("a", optedInDaemon, late), lastTier, drain.Stay},
		"opted out":                   {pod("a", annotated("node-drainer/drain", " Skip ")), usual, drain.Stay},
		"opted out, with no notice":   {pod("a", annotated("node-drainer/drain", "skip")), func(r *drain.Rules) { r.NoNotice = true }, drain.Stay},
		"Cluster API skip":            {pod("a", func(p *drain.Pod) { p.Labels["cluster.x-k8s.io/drain"] = "skip" }), usual, drain.Stay},
		"Cluster API wait":            {pod("a", annotated("cluster.x-k8s.io/drain", "wait-completed")), usual, drain.Blocked},
		"our wait":                    {pod("a", annotated("node-drainer/drain", "wait")), usual, drain.Blocked},
		"do-not-disrupt":              {pod("a", held), usual, drain.Blocked},
		"do-not-disrupt for 2h":       {pod("a", annotated("karpenter.sh/do-not-disrupt", "2h")), usual, drain.Blocked},
		"do-not-disrupt, run out":     {pod("a", annotated("karpenter.sh/do-not-disrupt", "30m")), usual, drain.Evict},
		"a hold under force":          {pod("a", held), func(r *drain.Rules) { r.Force = true }, drain.Evict},
		"a hold at the deadline":      {pod("a", held), func(r *drain.Rules) { r.Deadline = after(30) }, drain.Evict},
		"not safe to evict":           {pod("a", notSafe), usual, drain.Evict},
		"not safe to evict, honoured": {pod("a", notSafe), func(r *drain.Rules) { r.HonorSafeToEvict = true }, drain.Blocked},
		"Job":                         {pod("a", ownedBy("Job")), usual, drain.Evict},
		"Job, waited for":             {pod("a", ownedBy("Job")), func(r *drain.Rules) { r.WaitForJobs = true }, drain.Blocked},
		"Job, past the timeout":       {pod("a", ownedBy("Job")), func(r *drain.Rules) { r.WaitForJobs, r.TimeoutAt = true, start }, drain.Evict},
		"in the lead time":            {pod("a"), func(r *drain.Rules) { r.Paused = true }, drain.Later},
		"lead time at the deadline":   {pod("a"), func(r *drain.Rules) { r.Paused, r.Deadline = true, after(30) }, drain.Evict},
		"refused":                     {pod("a"), func(r *drain.Rules) { r.Refusals = map[string]drain.Obstacle{"a": {Reason: "is refused"}} }, drain.Blocked},
		"in a long grace":             {pod("a", grace(9*time.Hour), stoppingSince(after(-8*3600))), usual, drain.Leaving},
		"stuck past its grace":        {pod("a", stoppingSince(after(-100))), usual, drain.GivenUp},
		"unreachable kubelet":         {pod("a", grace(time.Hour), stoppingSince(after(-100))), func(r *drain.Rules) { r.Unreachable = true }, drain.GivenUp},
		"terminated machine":          {pod("a", held), func(r *drain.Rules) { r.MachineOff = true }, drain.Delete},
		"arrived after the cordon":    {pod("a", late), usual, drain.Evict},
		"keeps arriving":              {pod("a", late), func(r *drain.Rules) { r.Comebacks = map[string]int{"shop/ReplicaSet/web": 5} }, drain.GivenUp},
		"under the taint":             {pod("a"), byTaint, drain.Blocked},
		"tolerates the taint":         {pod("a", func(p *drain.Pod) { p.ToleratesTaint = true }), byTaint, drain.Stay},
	} {
		rules := voluntary()
		c.rule(&rules)
		if got := drain.Decide([]drain.Pod{c.pod}, nil, rules)[0]; got.Verdict != c.want {
			t.Errorf("%s: got %s (%s), want %s", name, got.Verdict, got, c.want)
		}
	}
}

func TestEachTierWaitsForTheOneBeforeToExit(t *testing.T) {
	order := func(n string) trait { return annotated("node-drainer/order", n) }
	for want, pods := range map[string][]drain.Pod{
		"app:evict dns:later csi:later":  {pod("csi", optedInDaemon, order("-5")), pod("dns", critical), pod("app")},
		"app:leaving dns:later":          {pod("dns", critical), pod("app", stoppingSince(start))},
		"app:given-up dns:evict":         {pod("dns", critical), pod("app", stoppingSince(after(-600)))},
		"logs:stay dns:evict":            {pod("dns", critical), pod("logs", annotated("node-drainer/drain", "skip"))},
		"a:blocked b:evict":              {pod("a", held), pod("b")},
		"dns:evict app:later last:later": {pod("last", order("2")), pod("app"), pod("dns", critical, order("-1"))},
		"a:evict typo:evict":             {pod("a"), pod("typo", order("first"))},
	} {
		if got := verdicts(drain.Decide(pods, nil, voluntary())); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBudgetsAreForeseenAsTheAPIServerAppliesThem(t *testing.T) {
	with := func(allowed int, change func(*drain.Budget)) []drain.Budget {
		b := budget(allowed)
		change(&b)
		return []drain.Budget{b}
	}
	full, sick := []drain.Budget{budget(0)}, with(0, func(b *drain.Budget) { b.Healthy, b.Desired = 8, 9 })
	for name, c := range map[string]struct {
		pod     drain.Pod
		budgets []drain.Budget
		blocker string // "" if the pod is evicted
	}{
		"room":              {pod("a"), []drain.Budget{budget(1)}, ""},
		"never any room":    {pod("a"), full, "add a replica"},
		"others unhealthy":  {pod("a"), sick, "shop/a is blocked by budget shop/db, 0 disruptions allowed: 8 of its 10"},
		"another namespace": {pod("a"), with(0, func(b *drain.Budget) { b.Namespace = "lab" }), ""},
		"not selected":      {pod("a"), with(0, func(b *drain.Budget) { b.Selects = func(map[string]string) bool { return false } }), ""},
		"pending":           {pod("a", unready, func(p *drain.Pod) { p.Pending = true }), sick, ""},
		"unready, met":      {pod("a", unready), full, ""},
		"unready, unmet":    {pod("a", unready), sick, "AlwaysAllow"},
		"crash-looping":     {pod("a", unready, func(p *drain.Pod) { p.CrashLooping = true }), sick, "crash-looping"},
		"always allowed":    {pod("a", unready), with(0, func(b *drain.Budget) { b.Healthy, b.LetsUnhealthyGo = 1, true }), ""},
		"stale":             {pod("a"), with(1, func(b *drain.Budget) { b.Stale = true }), "out of date"},
		"broken":            {pod("a"), with(0, func(b *drain.Budget) { b.Broken = "no scale subresource" }), "no scale subresource"},
		"two budgets":       {pod("a"), []drain.Budget{budget(5), budget(5)}, "2 budgets"},
	} {
		got := drain.Decide([]drain.Pod{c.pod}, c.budgets, voluntary())[0]
		want := drain.Blocked
		if c.blocker == "" {
			want = drain.Evict
		}
		if got.Verdict != want || !strings.Contains(got.String()+": "+got.Help, c.blocker) {
			t.Errorf("%s: got %s (%s: %s), want %s (%s)", name, got.Verdict, got, got.Help, want, c.blocker)
		}
	}
}

func randomPods(random *rand.Rand) []drain.Pod {
	traits := []trait{critical, held, optedInDaemon, ownedBy("Job"), annotated("node-drainer/order", "7"), ownedBy("StatefulSet")}
	pods := make([]drain.Pod, 1+random.IntN(8))
	for i := range pods {
		pods[i] = pod(fmt.Sprint("p", i), traits[random.IntN(len(traits))], grace(time.Duration(random.IntN(200))*time.Second))
	}
	return pods
}

func TestNoBudgetIsOverspentOrOverriddenWhileThereIsTime(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 2000 {
		rules, room := voluntary(), random.IntN(4)
		rules.Now, rules.LastTier = after(random.IntN(7200)), random.IntN(2) == 0
		if random.IntN(2) == 0 {
			rules.Deadline = rules.Now.Add(4 * time.Minute)
		}
		plan := drain.Decide(randomPods(random), []drain.Budget{budget(room)}, rules)
		if len(plan.With(drain.Evict)) > room || len(plan.With(drain.Delete)) > 0 {
			t.Fatalf("room for %d: %s", room, verdicts(plan))
		}
	}
}

func TestOrderHoldsAndBudgetsYieldToTheDeadline(t *testing.T) {
	const margin = 15 * time.Second
	random := rand.New(rand.NewPCG(7, 8))
	for range 2000 {
		rules := voluntary()
		rules.Deadline, rules.Paused, rules.WaitForJobs = after(random.IntN(260)-20), random.IntN(2) == 0, true
		for _, got := range drain.Decide(randomPods(random), []drain.Budget{budget(0)}, rules) {
			lastChance, going := rules.Deadline.Add(-got.Pod.Grace), got.Verdict == drain.Delete
			if going && lastChance.Sub(start) > margin || !going && (!got.ReviewAt.After(start) || got.ReviewAt.After(lastChance)) {
				t.Fatalf("grace %s, deadline in %s: %s, to be reviewed at %s", got.Pod.Grace, rules.Deadline.Sub(start), got.Verdict, got.ReviewAt)
			}
		}
	}
}
