package drain_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

var defaults = config.Defaults()

func wantNext(t *testing.T, d *drain.Document, step drain.Step) {
	t.Helper()
	if d.Next != step {
		t.Fatalf("next is %s, want %s: %s", d.Next, step, d.Summary)
	}
}

func TestOnlyAVoluntaryDrainQueuesOrDeregistersBeforeItEvicts(t *testing.T) {
	for kind, step := range map[trigger.Trigger]drain.Step{
		trigger.Termination: drain.Deregister, trigger.Manual: drain.Deregister, trigger.Maintenance: drain.Deregister,
		trigger.Spot: drain.EvictBatch, trigger.CapacityReservation: drain.EvictBatch, trigger.StateChange: drain.EvictBatch,
	} {
		if d := cordoned(kind); d.Next != step || d.WaitSeconds != 0 || !d.TimeoutAt.IsZero() {
			t.Errorf("%s: %s after %d s, timeout at %s", kind, d.Next, d.WaitSeconds, d.TimeoutAt)
		}
	}
}

func TestTheInstanceIsHeldUntilPodsVolumesBalancersAndDaemonsAreGone(t *testing.T) {
	d, daemon := cordoned(trigger.Termination), Pod("csi", OptedInDaemon, Unready)
	d.TakeTurn(defaults, Start)
	d.Balancers.Begin(Start)
	d.Balancers.Track(drain.Balancer{ID: "targetgroup/web/1", Since: Start, EndsAt: After(300)})
	d.Deregistered(Start)
	look(d, defaults, Start, Pod("app", StoppingSince(Start)), daemon)
	wantNext(t, d, drain.CheckPods)
	look(d, defaults, After(20), daemon)
	wantNext(t, d, drain.CheckVolumes)

	d.Volumes.DoneAt = After(20)
	d.ReportBalancers(time.Hour, After(20))
	d.Route(After(20))
	if d.Next != drain.CheckELB || d.WaitSeconds != 280 {
		t.Fatalf("want one sleep to the end of the delay: %s after %d s", d.Next, d.WaitSeconds)
	}
	d.ReportBalancers(time.Hour, After(900))
	d.Hook.BeatAt = After(900)
	d.Route(After(900))
	if d.Next != drain.CheckELB || d.WaitSeconds < 1 || d.WaitSeconds > 15 {
		t.Fatalf("a delay that is over proves nothing: %s after %d s", d.Next, d.WaitSeconds)
	}

	d.Balancers.Draining = nil
	d.ReportBalancers(time.Hour, After(910))
	d.Route(After(910))
	wantNext(t, d, drain.EvictBatch)
	if got := Verdicts(look(d, defaults, After(910), daemon)); got != "csi:evict" {
		t.Fatal(got)
	}
	look(d, defaults, After(915))
	wantNext(t, d, drain.Complete)
	d.Close(drain.ResultContinue, After(915))
	d.Route(After(915))
	if r := d.Receipt; d.Next != drain.Done || r.Outcome != drain.Drained || r.Seconds.Pods != 20 || r.Seconds.Balancers != 910 || r.Seconds.Total != 915 {
		t.Errorf("%s with %+v", d.Next, r)
	}
}

func TestPodsAreLookedAtAgainAfterAWait(t *testing.T) {
	d := evicting(trigger.Termination, defaults)
	look(d, defaults, Start)
	d.Volumes.DoneAt = After(60)
	d.Route(After(60))
	wantNext(t, d, drain.CheckPods)
	look(d, defaults, After(60), Pod("latecomer"))
	wantNext(t, d, drain.EvictBatch)
}

func TestWhatNoReadShowedGoneIsNotCalledDrained(t *testing.T) {
	for name, happen := range map[string]func(*drain.Document){
		"the deadline passes":   func(d *drain.Document) { look(d, defaults, d.Deadline, Pod("a", StoppingSince(d.Deadline))) },
		"a pod is given up":     func(d *drain.Document) { look(d, defaults, After(600), Pod("a", StoppingSince(Start))) },
		"a balancer never ends": func(d *drain.Document) { d.Balancers.Begin(Start); d.BalancersTimedOut(time.Minute, After(60)) },
		"the Node goes first":   func(d *drain.Document) { d.LoseNode(Start) },
		"the Node goes before its volumes": func(d *drain.Document) {
			look(d, defaults, Start)
			d.LoseNode(After(5))
		},
		"the Node goes before its daemons": func(d *drain.Document) {
			look(d, defaults, Start, Pod("csi", OptedInDaemon))
			d.Volumes.DoneAt = Start
			d.LoseNode(After(5))
		},
	} {
		d := evicting(trigger.Termination, defaults)
		happen(d)
		if d.Close(drain.ResultContinue, After(600)); d.Receipt.Outcome != drain.Incomplete || len(d.Receipt.Skipped) == 0 {
			t.Errorf("%s: %s", name, d.Summary)
		}
	}
}

func TestABlockedDrainSaysWhyAndNotifiesOnce(t *testing.T) {
	d, notices := evicting(trigger.Termination, defaults), 0
	for second := 0; second < 900; second += 45 {
		d.Enter(drain.EvictBatch, 0, After(second))
		look(d, defaults, After(second), Pod("a", Grace(time.Hour), StoppingSince(Start)), Pod("db-0"))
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
		pod     eviction.Pod
		verdict eviction.Verdict
		next    drain.Step
	}{
		{config.Fail, Pod("a"), eviction.Blocked, drain.NeedsAttention},
		{config.Abandon, Pod("a"), eviction.Blocked, drain.Complete},
		{config.Force, Pod("a"), eviction.Delete, drain.EvictBatch},
		{config.Fail, Pod("a", Grace(3*time.Hour), StoppingSince(Start)), eviction.Leaving, drain.CheckPods},
	} {
		settings := defaults
		settings.Drain.OnTimeout = c.choice
		d := evicting(trigger.Manual, settings)
		for _, second := range []int{0, 3599, 3600} {
			if plan := look(d, settings, After(second), c.pod); len(plan.With(eviction.Delete)) > 0 || d.Failure != nil || d.Outcome != "" {
				t.Errorf("%s acts at %d s: %s", c.choice, second, d.Summary)
			}
		}
		got := look(d, settings, After(3600), c.pod)[0].Verdict
		if got != c.verdict || d.Next != c.next || (d.Outcome == drain.Abandoned) != (c.choice == config.Abandon) {
			t.Errorf("%s: the pod is %s, next is %s, outcome %q", c.choice, got, d.Next, d.Outcome)
		}
	}
}

func TestARefusedDeletionIsNoEndlessWait(t *testing.T) {
	settings := defaults
	settings.Drain.OnTimeout = config.Force
	d := evicting(trigger.Manual, settings)
	for now := Start; d.Next == drain.EvictBatch; now = now.Add(time.Duration(d.WaitSeconds+1) * time.Second) {
		if now.After(After(24 * 3600)) {
			t.Fatalf("a day later: %s", d.Summary)
		}
		rules := d.Rules(settings, d.Deadline, false, now)
		refusal := eviction.Obstacle{Reason: "is refused by a webhook", Help: "exempt it"}
		rules.Refusals["a"], rules.RefusedDeletions["a"] = refusal, refusal
		d.Report(eviction.Decide([]eviction.Pod{Pod("a")}, nil, rules), rules, settings)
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
		d := evicting(trigger.Manual, settings)
		for now := Start; d.Next == drain.EvictBatch; {
			d.Enter(drain.EvictBatch, 0, now)
			until := d.SlotNeededUntil(now)
			look(d, settings, now.Add(time.Second), Pod("a"))
			if now = now.Add(time.Duration(d.WaitSeconds+1) * time.Second); now.After(until) {
				t.Fatalf("lead time %s: the slot lasts until %s, and the drain sleeps until %s", lead, until, now)
			}
		}
	}
}

func TestARedriveLooksAgainWithAFreshTimeout(t *testing.T) {
	settings := defaults
	settings.Drain.OnTimeout = config.Force
	d := evicting(trigger.Termination, settings)
	d.Asked(Pod("gone"), false, Voluntary())
	look(d, settings, After(3600), Pod("a"))
	if d.Enter(drain.EvictBatch, 1, After(3601)) {
		t.Fatal("a step ran on what it knew before the redrive")
	}
	d.Route(After(3601))
	if d.Next != drain.ResolveNode || d.WaitSeconds != 0 || d.Overdue || d.Pods.Evicted != 1 || !d.Enter(drain.ResolveNode, 1, After(3601)) {
		t.Fatalf("got %+v", d)
	}
	d.TakeTurn(settings, After(3602))
	if !d.TimeoutAt.Equal(After(7202)) {
		t.Errorf("the timeout is at %s", d.TimeoutAt)
	}
}

func TestAStoppedExecutionDistrustsItsDocumentBeforeItHearsOfTheRedrive(t *testing.T) {
	d := evicting(trigger.Termination, defaults)
	d.Volumes.DoneAt = Start
	look(d, defaults, Start)
	wantNext(t, d, drain.Complete)
	if d.Enter(drain.Complete, 0, After(7200)) {
		t.Fatal("the instance was released on reads that are two hours old")
	}
	d.Route(After(7200))
	wantNext(t, d, drain.ResolveNode)
}

func TestProgressOnAnotherNodeOfTheSameNameIsVoid(t *testing.T) {
	d := evicting(trigger.Termination, defaults)
	look(d, defaults, Start)
	d.SetNode("worker-1", "uid-2")
	d.Resolved = true
	d.Route(Start)
	if d.Next != drain.Cordon || d.Pods.Done() {
		t.Errorf("next is %s, with pods %+v", d.Next, d.Pods)
	}
}

func TestWhenTheInstanceIsReadAgain(t *testing.T) {
	for name, c := range map[string]struct {
		trigger trigger.Trigger
		ready   bool
		seconds int
		want    bool
	}{
		"all is well":                     {trigger.Termination, true, 3600, false},
		"the machine may have died":       {trigger.Termination, false, 60, true},
		"it has just been read":           {trigger.Termination, false, 1, false},
		"maintenance may have been moved": {trigger.Maintenance, true, 60, true},
	} {
		if why := evicting(c.trigger, defaults).NeedsLook(c.ready, After(c.seconds)); (why != "") != c.want {
			t.Errorf("%s: got %q", name, why)
		}
	}
}
