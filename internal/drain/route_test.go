package drain_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
)

var defaults = config.Defaults()

func wantNext(t *testing.T, d *drain.Document, step drain.Step) {
	t.Helper()
	if d.Next != step {
		t.Fatalf("next is %s, want %s: %s", d.Next, step, d.Summary)
	}
}

func TestOnlyAVoluntaryDrainQueuesOrDeregistersBeforeItEvicts(t *testing.T) {
	for trigger, step := range map[drain.Trigger]drain.Step{
		drain.Termination: drain.Deregister, drain.Manual: drain.Deregister, drain.Maintenance: drain.Deregister,
		drain.Spot: drain.EvictBatch, drain.CapacityReservation: drain.EvictBatch, drain.StateChange: drain.EvictBatch,
	} {
		if d := cordoned(trigger); d.Next != step || d.WaitSeconds != 0 || !d.TimeoutAt.IsZero() {
			t.Errorf("%s: %s after %d s, timeout at %s", trigger, d.Next, d.WaitSeconds, d.TimeoutAt)
		}
	}
}

func TestTheInstanceIsHeldUntilPodsVolumesBalancersAndDaemonsAreGone(t *testing.T) {
	d, daemon := cordoned(drain.Termination), pod("csi", optedInDaemon, unready)
	d.TakeTurn(defaults, start)
	d.Balancers.Begin(start)
	d.Balancers.Track(drain.Balancer{ID: "targetgroup/web/1", Since: start, EndsAt: after(300)})
	d.Deregistered(start)
	look(d, defaults, start, pod("app", stoppingSince(start)), daemon)
	wantNext(t, d, drain.CheckPods)
	look(d, defaults, after(20), daemon)
	wantNext(t, d, drain.CheckVolumes)

	d.Volumes.DoneAt = after(20)
	d.ReportBalancers(time.Hour, after(20))
	d.Route(after(20))
	if d.Next != drain.CheckELB || d.WaitSeconds != 280 {
		t.Fatalf("want one sleep to the end of the delay: %s after %d s", d.Next, d.WaitSeconds)
	}
	d.ReportBalancers(time.Hour, after(900))
	d.Hook.BeatAt = after(900)
	d.Route(after(900))
	if d.Next != drain.CheckELB || d.WaitSeconds < 1 || d.WaitSeconds > 15 {
		t.Fatalf("a delay that is over proves nothing: %s after %d s", d.Next, d.WaitSeconds)
	}

	d.Balancers.Draining = nil
	d.ReportBalancers(time.Hour, after(910))
	d.Route(after(910))
	wantNext(t, d, drain.EvictBatch)
	if got := verdicts(look(d, defaults, after(910), daemon)); got != "csi:evict" {
		t.Fatal(got)
	}
	look(d, defaults, after(915))
	wantNext(t, d, drain.Complete)
	d.Close(drain.ResultContinue, after(915))
	d.Route(after(915))
	if r := d.Receipt; d.Next != drain.Done || r.Outcome != drain.Drained || r.Seconds.Pods != 20 || r.Seconds.Balancers != 910 || r.Seconds.Total != 915 {
		t.Errorf("%s with %+v", d.Next, r)
	}
}

func TestPodsAreLookedAtAgainAfterAWait(t *testing.T) {
	d := evicting(drain.Termination, defaults)
	look(d, defaults, start)
	d.Volumes.DoneAt = after(60)
	d.Route(after(60))
	wantNext(t, d, drain.CheckPods)
	look(d, defaults, after(60), pod("latecomer"))
	wantNext(t, d, drain.EvictBatch)
}

func TestWhatNoReadShowedGoneIsNotCalledDrained(t *testing.T) {
	for name, happen := range map[string]func(*drain.Document){
		"the deadline passes":   func(d *drain.Document) { look(d, defaults, d.Deadline, pod("a", stoppingSince(d.Deadline))) },
		"a pod is given up":     func(d *drain.Document) { look(d, defaults, after(600), pod("a", stoppingSince(start))) },
		"a balancer never ends": func(d *drain.Document) { d.Balancers.Begin(start); d.BalancersTimedOut(time.Minute, after(60)) },
		"the Node goes first":   func(d *drain.Document) { d.LoseNode(start) },
		"the Node goes before its volumes": func(d *drain.Document) {
			look(d, defaults, start)
			d.LoseNode(after(5))
		},
		"the Node goes before its daemons": func(d *drain.Document) {
			look(d, defaults, start, pod("csi", optedInDaemon))
			d.Volumes.DoneAt = start
			d.LoseNode(after(5))
		},
	} {
		d := evicting(drain.Termination, defaults)
		happen(d)
		if d.Close(drain.ResultContinue, after(600)); d.Receipt.Outcome != drain.Incomplete || len(d.Receipt.Skipped) == 0 {
			t.Errorf("%s: %s", name, d.Summary)
		}
	}
}

func TestABlockedDrainSaysWhyAndNotifiesOnce(t *testing.T) {
	d, notices := evicting(drain.Termination, defaults), 0
	for second := 0; second < 900; second += 45 {
		d.Enter(drain.EvictBatch, 0, after(second))
		look(d, defaults, after(second), pod("a", grace(time.Hour), stoppingSince(start)), pod("db-0"))
		if d.Notice == drain.NoticeBlocked {
			notices++
		}
	}
	if want := "waiting for 2 of 2 pods: shop/db-0 is blocked by budget shop/db, 0 disruptions allowed"; d.Summary != want || notices != 1 {
		t.Errorf("%d notices, and the summary %q", notices, d.Summary)
	}
}

func TestWhatTheTimeoutDoes(t *testing.T) {
	for _, c := range []struct {
		choice  config.OnTimeout
		pod     drain.Pod
		verdict drain.Verdict
		next    drain.Step
	}{
		{config.Fail, pod("a"), drain.Blocked, drain.NeedsAttention},
		{config.Abandon, pod("a"), drain.Blocked, drain.Complete},
		{config.Force, pod("a"), drain.Delete, drain.EvictBatch},
		{config.Fail, pod("a", grace(3*time.Hour), stoppingSince(start)), drain.Leaving, drain.CheckPods},
	} {
		settings := defaults
		settings.Drain.OnTimeout = c.choice
		d := evicting(drain.Manual, settings)
		for _, second := range []int{0, 3599, 3600} {
			if plan := look(d, settings, after(second), c.pod); len(plan.With(drain.Delete)) > 0 || d.Failure != nil || d.Outcome != "" {
				t.Errorf("%s acts at %d s: %s", c.choice, second, d.Summary)
			}
		}
		got := look(d, settings, after(3600), c.pod)[0].Verdict
		if got != c.verdict || d.Next != c.next || (d.Outcome == drain.Abandoned) != (c.choice == config.Abandon) {
			t.Errorf("%s: the pod is %s, next is %s, outcome %q", c.choice, got, d.Next, d.Outcome)
		}
	}
}

func TestARefusedDeletionIsNoEndlessWait(t *testing.T) {
	settings := defaults
	settings.Drain.OnTimeout = config.Force
	d := evicting(drain.Manual, settings)
	for now := start; d.Next == drain.EvictBatch; now = now.Add(time.Duration(d.WaitSeconds+1) * time.Second) {
		if now.After(after(24 * 3600)) {
			t.Fatalf("a day later: %s", d.Summary)
		}
		rules := d.Rules(settings, d.Deadline, false, now)
		refusal := drain.Obstacle{Reason: "is refused by a webhook", Help: "exempt it"}
		rules.Refusals["a"], rules.RefusedDeletions["a"] = refusal, refusal
		d.Report(drain.Decide([]drain.Pod{pod("a")}, nil, rules), rules, settings)
		d.Route(now)
	}
	if said := d.Summary + strings.Join(d.Skipped, " "); !strings.Contains(said, "shop/a is refused by a webhook") {
		t.Errorf("the end does not name the pod and what refuses: %s", said)
	}
}

func TestASlotLastsUntilItsHoldersNextStep(t *testing.T) {
	for _, lead := range []time.Duration{0, 5 * time.Minute} {
		settings := defaults
		settings.LoadBalancers.LeadTime = config.Duration(lead)
		d := evicting(drain.Manual, settings)
		for now := start; d.Next == drain.EvictBatch; {
			d.Enter(drain.EvictBatch, 0, now)
			until := d.SlotNeededUntil(now)
			look(d, settings, now.Add(time.Second), pod("a"))
			if now = now.Add(time.Duration(d.WaitSeconds+1) * time.Second); now.After(until) {
				t.Fatalf("lead time %s: the slot lasts until %s, and the drain sleeps until %s", lead, until, now)
			}
		}
	}
}

func TestARedriveLooksAgainWithAFreshTimeout(t *testing.T) {
	settings := defaults
	settings.Drain.OnTimeout = config.Force
	d := evicting(drain.Termination, settings)
	d.Asked(pod("gone"), false, voluntary())
	look(d, settings, after(3600), pod("a"))
	if d.Enter(drain.EvictBatch, 1, after(3601)) {
		t.Fatal("a step ran on what it knew before the redrive")
	}
	d.Route(after(3601))
	if d.Next != drain.ResolveNode || d.WaitSeconds != 0 || d.Overdue || d.Pods.Evicted != 1 || !d.Enter(drain.ResolveNode, 1, after(3601)) {
		t.Fatalf("got %+v", d)
	}
	d.TakeTurn(settings, after(3602))
	if !d.TimeoutAt.Equal(after(7202)) {
		t.Errorf("the timeout is at %s", d.TimeoutAt)
	}
}

func TestAStoppedExecutionDistrustsItsDocumentBeforeItHearsOfTheRedrive(t *testing.T) {
	d := evicting(drain.Termination, defaults)
	d.Volumes.DoneAt = start
	look(d, defaults, start)
	wantNext(t, d, drain.Complete)
	if d.Enter(drain.Complete, 0, after(7200)) {
		t.Fatal("the instance was released on reads that are two hours old")
	}
	d.Route(after(7200))
	wantNext(t, d, drain.ResolveNode)
}

func TestProgressOnAnotherNodeOfTheSameNameIsVoid(t *testing.T) {
	d := evicting(drain.Termination, defaults)
	look(d, defaults, start)
	d.SetNode("worker-1", "uid-2")
	d.Resolved = true
	d.Route(start)
	if d.Next != drain.Cordon || d.Pods.Done() {
		t.Errorf("next is %s, with pods %+v", d.Next, d.Pods)
	}
}

func TestWhenTheInstanceIsReadAgain(t *testing.T) {
	for name, c := range map[string]struct {
		trigger drain.Trigger
		ready   bool
		seconds int
		want    bool
	}{
		"all is well":                     {drain.Termination, true, 3600, false},
		"the machine may have died":       {drain.Termination, false, 60, true},
		"it has just been read":           {drain.Termination, false, 1, false},
		"maintenance may have been moved": {drain.Maintenance, true, 60, true},
	} {
		if why := evicting(c.trigger, defaults).NeedsLook(c.ready, after(c.seconds)); (why != "") != c.want {
			t.Errorf("%s: got %q", name, why)
		}
	}
}
