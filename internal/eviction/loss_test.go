package eviction_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func runsOnce(p *eviction.Pod)    { p.RunsOnce = true }
func stranded(p *eviction.Pod)    { p.Stranded = true }
func onLocalDisk(p *eviction.Pod) { p.LastingClaims = []string{"on-ebs", "on-nvme"} }

func withLocalDisk() eviction.Rules {
	rules := Voluntary()
	rules.Local, rules.CompleteBy = rules.Local.With("shop", "on-nvme"), After(3600)
	return rules
}

func TestWhatMayBeLost(t *testing.T) {
	type rule = func(*eviction.Rules)
	bare, expendable, skipped := OwnedBy(""), Annotated("node-drainer/drain", "evict"), Annotated("node-drainer/drain", "skip")
	fate := func(f trigger.Fate) rule { return func(r *eviction.Rules) { r.Fate = f } }
	byHand := func(r *eviction.Rules) { r.Fate, r.ByHand = trigger.KeepsRunning, true }
	ourReboot := func(r *eviction.Rules) { r.Fate, r.ByHand = trigger.Rebooted, true }
	withForce := func(r *eviction.Rules) { r.EvictsBarePods = true }
	due := func(r *eviction.Rules) { r.Deadline = After(20) }
	anothers := func(r *eviction.Rules) { r.SharedDeadline = true }
	spot := func(r *eviction.Rules) { r.Involuntary, r.Deadline = true, After(120) }
	hadItsTime := func(r *eviction.Rules) { r.CompleteBy = Start }
	stopping, finished := StoppingSince(Start), func(p *eviction.Pod) { p.Finished = true }
	hung := func(r *eviction.Rules) { r.Unreachable, r.KubeletBrokenSince, r.Now = true, Start, After(3000) }
	discarded := func(r *eviction.Rules) { r.Discarded = r.Local }
	forced := func(r *eviction.Rules) { r.Asked = r.Asked.With(Pod("a")) }
	for name, c := range map[string]struct {
		pod   eviction.Pod
		rules []rule
		// want is the gate that blocks the pod, or else the verdict.
		want string
	}{
		"runs once, for an operator":       {Pod("a", runsOnce, OwnedBy("SparkApplication")), nil, "completion"},
		"runs once, bare":                  {Pod("a", runsOnce, bare), nil, "completion"},
		"runs once, and may go":            {Pod("a", runsOnce, expendable), nil, "evict"},
		"runs once, on spot":               {Pod("a", runsOnce), []rule{spot}, "evict"},
		"runs once, at the deadline":       {Pod("a", runsOnce), []rule{due}, "evict"},
		"runs once, has had its time":      {Pod("a", runsOnce), []rule{hadItsTime}, "evict"},
		"runs once, bare, had its time":    {Pod("a", runsOnce, bare), []rule{byHand, hadItsTime}, "loss"},
		"bare, terminated":                 {Pod("a", bare), nil, "evict"},
		"bare, by hand":                    {Pod("a", bare), []rule{byHand}, "loss"},
		"bare, with force":                 {Pod("a", bare), []rule{byHand, withForce}, "evict"},
		"bare, annotated":                  {Pod("a", bare, expendable), []rule{byHand}, "evict"},
		"bare and protected, with force":   {Pod("a", bare, Protected), []rule{byHand, withForce}, "protection"},
		"bare, at a reboot's deadline":     {Pod("a", bare), []rule{byHand, due, anothers}, "loss"},
		"bare, rebooted":                   {Pod("a", bare), []rule{fate(trigger.Rebooted), due}, "stay"},
		"bare and annotated, rebooted":     {Pod("a", bare, expendable), []rule{fate(trigger.Rebooted)}, "evict"},
		"bare, our reboot":                 {Pod("a", bare), []rule{ourReboot}, "stay"},
		"bare, our reboot, with force":     {Pod("a", bare), []rule{ourReboot, withForce}, "evict"},
		"bare and protected, our reboot":   {Pod("a", bare, Protected), []rule{ourReboot}, "protection"},
		"bare, runs once, our reboot":      {Pod("a", bare, runsOnce), []rule{ourReboot}, "completion"},
		"bare, had its time, our reboot":   {Pod("a", bare, runsOnce), []rule{ourReboot, hadItsTime}, "loss"},
		"bare, rebalanced":                 {Pod("a", bare), []rule{fate(trigger.KeepsRunning)}, "stay"},
		"bare, warm pool":                  {Pod("a", bare), []rule{fate(trigger.WarmPool)}, "stay"},
		"bare, runs once, warm pool":       {Pod("a", bare, runsOnce), []rule{fate(trigger.WarmPool)}, "completion"},
		"local, terminated":                {Pod("a", onLocalDisk), nil, "loss"},
		"local, warm pool":                 {Pod("a", onLocalDisk), []rule{fate(trigger.WarmPool)}, "loss"},
		"local, annotated":                 {Pod("a", onLocalDisk, expendable), nil, "evict"},
		"local, discarded by a key":        {Pod("a", onLocalDisk), []rule{func(r *eviction.Rules) { r.DiscardLocalData = true }}, "evict"},
		"local, at its deadline":           {Pod("a", onLocalDisk), []rule{due}, "evict"},
		"local, at another's deadline":     {Pod("a", onLocalDisk), []rule{due, anothers}, "loss"},
		"local, on spot":                   {Pod("a", onLocalDisk), []rule{spot}, "evict"},
		"local, by hand":                   {Pod("a", onLocalDisk), []rule{byHand}, "evict"},
		"local, rebooted":                  {Pod("a", onLocalDisk), []rule{fate(trigger.Rebooted)}, "evict"},
		"local, network maintenance":       {Pod("a", onLocalDisk), []rule{fate(trigger.KeepsRunning)}, "stay"},
		"local, opted out":                 {Pod("a", onLocalDisk, skipped), nil, "loss"},
		"local, a DaemonSet's":             {Pod("a", onLocalDisk, OwnedBy("DaemonSet")), nil, "stay"},
		"local, deleted by another":        {Pod("a", onLocalDisk, stopping), nil, "loss"},
		"local, deleted, kubelet hangs":    {Pod("a", onLocalDisk, stopping), []rule{hung}, "loss"},
		"local, deleted, has exited":       {Pod("a", onLocalDisk, stopping, finished), nil, "loss"},
		"local, deleted after its work":    {Pod("a", onLocalDisk, stopping, finished, runsOnce), nil, "stay"},
		"local, deleted and annotated":     {Pod("a", onLocalDisk, stopping, expendable), nil, "leaving"},
		"local, deleted and given up":      {Pod("a", onLocalDisk, stopping), []rule{discarded}, "leaving"},
		"local, deleted, at its deadline":  {Pod("a", onLocalDisk, stopping), []rule{due}, "leaving"},
		"local, forced by this drain":      {Pod("a", onLocalDisk, stopping), []rule{forced}, "leaving"},
		"local, stranded":                  {Pod("a", onLocalDisk, stranded), nil, "loss"},
		"local, stranded, at the deadline": {Pod("a", onLocalDisk, stranded), []rule{due}, "stay"},
	} {
		rules := withLocalDisk()
		for _, apply := range c.rules {
			apply(&rules)
		}
		decision := eviction.Decide([]eviction.Pod{c.pod}, nil, rules)[0]
		got := string(decision.Verdict)
		if decision.Verdict == eviction.Blocked {
			got = string(decision.Gate)
		}
		if got != c.want {
			t.Errorf("%s: got %s (%s), want %s", name, got, decision, c.want)
		}
	}
}

func TestForceOverridesNoBudget(t *testing.T) {
	rules := Voluntary()
	rules.Fate, rules.ByHand, rules.EvictsBarePods = trigger.KeepsRunning, true, true
	if got := eviction.Decide([]eviction.Pod{Pod("a", OwnedBy(""))}, []eviction.Budget{Budget(0)}, rules)[0]; got.Gate != eviction.BudgetGate || got.Goes() {
		t.Errorf("got %s: %s", got.Verdict, got)
	}
}

func TestWorkRunsOnWhileAnotherPodKeepsTheInstance(t *testing.T) {
	rules := Voluntary()
	rules.CompleteBy = Start
	for want, other := range map[string]eviction.Pod{"job:blocked other:blocked": Pod("other", Protected), "job:evict other:evict": Pod("other")} {
		if got := Verdicts(eviction.Decide([]eviction.Pod{Pod("job", runsOnce), other}, nil, rules)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOnlyDataThatWasGivenUpFreesThePodsSuccessor(t *testing.T) {
	for want, predecessor := range map[eviction.Verdict]eviction.Pod{
		eviction.Stay: Pod("old", onLocalDisk, Annotated("node-drainer/drain", "evict")), eviction.Blocked: Pod("old", onLocalDisk),
	} {
		rules := withLocalDisk()
		losses := eviction.Losses{Local: rules.Local}
		losses.Stopped(predecessor, rules)
		rules.Discarded = losses.Discarded
		plan := eviction.Decide([]eviction.Pod{Pod("new", onLocalDisk, stranded)}, nil, rules)
		losses.See(plan, rules, true)
		if plan[0].Verdict != want || len(losses.Listed) != 1 {
			t.Errorf("got %s, want %s, with the losses %q", plan[0].Verdict, want, losses.Lines())
		}
	}
}

func TestEachLossIsCountedOnceAndTheGravestAreListed(t *testing.T) {
	random := rand.New(rand.NewPCG(9, 10))
	for range 200 {
		var losses eviction.Losses
		count, bare := 1+random.IntN(60), 0
		for i := range count {
			pod := Pod(fmt.Sprint("p", i), func(p *eviction.Pod) { p.Scratch = []string{"tmp"} })
			if random.IntN(4) == 0 {
				pod.OwnerKind = ""
				bare++
			}
			losses.Stopped(pod, Voluntary())
			losses.Stopped(pod, Voluntary())
		}
		lesser := slices.IndexFunc(append(losses.Listed, eviction.Loss{}), func(l eviction.Loss) bool { return l.Kind != eviction.BarePod })
		if len(losses.Listed)+losses.More != count+bare || len(losses.Listed) > 20 || lesser != min(bare, 20) || len(losses.Unasked()) != lesser {
			t.Fatalf("of %d pods, %d of them bare: %q", count, bare, losses.Lines())
		}
	}
}

func TestKilledWorkIsNewsUnlessItWasGivenUp(t *testing.T) {
	for name, c := range map[string]struct {
		pod     eviction.Pod
		waits   bool
		unasked int
	}{
		"it has had its time":  {Pod("a", runsOnce), true, 1},
		"so has a bare one":    {Pod("a", runsOnce, OwnedBy("")), true, 1},
		"it is annotated":      {Pod("a", runsOnce, Annotated("node-drainer/drain", "evict")), true, 0},
		"waitForJobs is false": {Pod("a", runsOnce), false, 0},
	} {
		var seen, missing eviction.Losses
		rules := withLocalDisk()
		rules.WaitForJobs = c.waits
		missing.Watch(eviction.Decide([]eviction.Pod{c.pod}, nil, rules), rules)
		rules.Now = rules.CompleteBy
		seen.Stopped(c.pod, rules)
		missing.See(nil, rules, false)
		if len(seen.Unasked()) != c.unasked || len(missing.Unasked()) != c.unasked {
			t.Errorf("%s: got %+v, and if its eviction goes unseen %+v", name, seen.Listed, missing.Listed)
		}
	}
}

func TestAPodThatIsMissingIsLostOnlyIfADrainMayHaveStoppedIt(t *testing.T) {
	finished := func(p *eviction.Pod) { p.Finished = true }
	bare := OwnedBy("")
	for name, c := range map[string]struct {
		before  eviction.Pod
		after   []eviction.Pod
		seconds int
		lost    int
	}{
		"bare, and gone":                    {Pod("a", bare), nil, 5, 1},
		"bare, and going":                   {Pod("a", bare), []eviction.Pod{Pod("a", bare, StoppingSince(Start))}, 5, 1},
		"bare, and still there":             {Pod("a", bare), []eviction.Pod{Pod("a", bare)}, 5, 0},
		"protected, so deleted by its user": {Pod("a", bare, Protected), nil, 5, 0},
		"cleaned up while it was awaited":   {Pod("a", runsOnce), nil, 5, 0},
		"gone after it has had its time":    {Pod("a", runsOnce), nil, 3600, 1},
		"finished at the last moment":       {Pod("a", runsOnce), []eviction.Pod{Pod("a", runsOnce, finished)}, 3600, 0},
	} {
		var losses eviction.Losses
		rules := withLocalDisk()
		losses.Watch(eviction.Decide([]eviction.Pod{c.before}, nil, rules), rules)
		rules.Now = After(c.seconds)
		for range 2 {
			losses.See(eviction.Decide(c.after, nil, rules), rules, false)
		}
		if len(losses.Listed) != c.lost {
			t.Errorf("%s: the losses are %q", name, losses.Lines())
		}
	}
}
