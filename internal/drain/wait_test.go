package drain_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// A world is one that never lets a drain end before its hook's limit.
type world struct {
	exitAfter time.Duration // if set, a budget lets one pod go at a time, and there is always another
	queued    bool
	notReady  bool
	lastPods  bool // of a Service, so that the node stays in its balancers
}

var worlds = map[string]world{
	"blocked":             {},
	"moving fast":         {exitAfter: time.Second},
	"moving slowly":       {exitAfter: 12 * time.Second},
	"queued":              {queued: true},
	"not Ready":           {notReady: true},
	"queued, not Ready":   {queued: true, notReady: true},
	"kept in a balancer":  {lastPods: true},
	"kept, and not Ready": {lastPods: true, notReady: true},
}

// A run plays the functions' part against the document's own schedule, on a simulated clock.
type run struct {
	world
	d           *drain.Document
	settings    config.Settings
	hookTimeout time.Duration
	now         time.Time
	pods        []eviction.Pod

	events       int
	beats, looks []time.Time
}

func simulate(t *testing.T, w world, hookTimeout time.Duration) *run {
	t.Helper()
	const task, choice, wait, stepTakes = 5, 2, 2, 200 * time.Millisecond
	r := &run{world: w, d: drain.New(Request(trigger.Termination)), settings: defaults, hookTimeout: hookTimeout, now: Start, events: 4}
	r.settings.Drain.Timeout, r.pods = config.Duration(48*time.Hour), []eviction.Pod{Pod("first")}
	for d := r.d; d.Next != drain.Done; r.now = r.now.Add(time.Duration(d.WaitSeconds) * time.Second) {
		if d.Next == drain.NeedsAttention || r.events > 25_000 || !d.Enter(d.Next, 0, r.now) {
			t.Fatalf("%+v with a hook of %s, after %s and %d events: %s", w, hookTimeout, r.now.Sub(Start), r.events, d.Summary)
		}
		r.step(d.Next)
		r.now = r.now.Add(stepTakes)
		d.Route(r.now)
		r.events += task + 2*choice
		if d.Notice != "" {
			r.events += task
		}
		if d.Notice != "" || d.WaitSeconds > 0 {
			r.events += wait
		}
	}
	return r
}

func (r *run) step(step drain.Step) {
	d := r.d
	if step == drain.ResolveNode || step == drain.Complete || d.Hook.NeedsBeat(r.now) {
		d.Hold(r.hookTimeout, r.now)
		r.beats = append(r.beats, r.now)
	}
	switch {
	case step == drain.ResolveNode:
		d.SetNode("worker-1", "uid-1")
		d.Resolved, d.Instance = true, drain.Instance{ID: InstanceID, State: "running", ReadAt: r.now}
	case step == drain.Complete:
		d.Close(drain.ResultContinue, r.now)
	case d.NeedsLook(!r.notReady, r.now) != "":
		d.LookAgain("the node is not Ready")
	case step == drain.Cordon:
		d.Node.CordonedAt = r.now
	case step == drain.Deregister:
		r.deregister()
	case step == drain.CheckVolumes:
		d.Volumes.DoneAt = r.now
	case step == drain.CheckELB:
		d.ReportBalancers(time.Hour, r.now)
	default:
		r.movePods()
	}
}

func (r *run) deregister() {
	d := r.d
	if !d.Turn.Done() {
		d.Turn.Begin(r.now)
		r.looks = append(r.looks, r.now)
		if leaveAt := timing.LeaveQueueAt(d.Deadline, 30*time.Second); r.queued && r.now.Before(leaveAt) {
			d.Turn.DueAt = timing.Earliest(d.PollAt(d.Turn.StartedAt, r.now), leaveAt)
			return
		}
		d.TakeTurn(r.settings, r.now)
	}
	if r.lastPods && !d.Pods.Done() {
		d.Balancers.KeptFor, d.Balancers.DueAt = "shop/front", d.PollAt(timing.Earliest(d.Pods.MovedAt, r.now), r.now)
		return
	}
	d.Deregistered(r.now)
}

func (r *run) movePods() {
	d, began := r.d, r.now
	for rules := d.Rules(r.settings, d.Deadline, false, r.now); ; r.now = r.now.Add(time.Second) {
		rules.Now, r.looks = r.now, append(r.looks, r.now)
		r.pods = slices.DeleteFunc(r.pods, func(p eviction.Pod) bool { return p.Terminating() && !r.now.Before(p.StopAskedAt.Add(r.exitAfter)) })
		room := 0
		if r.exitAfter > 0 && !slices.ContainsFunc(r.pods, eviction.Pod.Terminating) && d.Pods.Forced == 0 {
			room, r.pods = 1, append(r.pods, Pod(fmt.Sprint("p", len(r.looks))))
		}
		for _, decision := range eviction.Decide(r.pods, []eviction.Budget{Budget(room)}, rules).With(eviction.Evict, eviction.Delete) {
			StoppingSince(r.now)(&r.pods[slices.IndexFunc(r.pods, func(p eviction.Pod) bool { return p.UID == decision.Pod.UID })])
			d.Asked(decision.Pod, decision.Verdict == eviction.Delete, rules)
		}
		plan := eviction.Decide(r.pods, []eviction.Budget{Budget(0)}, rules)
		if d.Observe(plan, rules); !r.now.Before(d.WatchUntil(plan, rules, began)) {
			d.Report(plan, rules, r.settings)
			return
		}
	}
}

// longestGap returns the longest time between two moments, of those before the given one.
func longestGap(moments []time.Time, before time.Time) time.Duration {
	var longest time.Duration
	for i := 1; i < len(moments) && moments[i-1].Before(before); i++ {
		longest = max(longest, moments[i].Sub(moments[i-1]))
	}
	return longest
}

func TestTheLongestDrainOfAnyHookKeepsItsHookAndFitsTheHistory(t *testing.T) {
	worst, worstCase := 0, ""
	for name, w := range worlds {
		for _, seconds := range []int{30, 31, 60, 120, 300, 600, 840, 1200, 1728, 1800, 3600, 7200} {
			timeout := time.Duration(seconds) * time.Second
			r, label := simulate(t, w, timeout), fmt.Sprintf("%s, hook timeout %d s", name, seconds)
			limit := Start.Add(min(100*timeout, 48*time.Hour))
			if gap := longestGap(r.beats, limit); gap >= timeout*9/10 {
				t.Errorf("%s: %s between heartbeats", label, gap)
			}
			if early := limit.Sub(r.now); early <= 0 || early > 2*time.Minute || r.d.Pods.Forced == 0 {
				t.Errorf("%s: ends %s before the hook's limit: %s", label, early, r.d.Summary)
			}
			if r.events >= 20_000 {
				t.Errorf("%s: %d history events", label, r.events)
			}
			if r.events > worst {
				worst, worstCase = r.events, label
			}
		}
	}
	t.Logf("the longest history has %d events (%s)", worst, worstCase)
}

func TestAWaitingDrainLooksOnceAMinuteAndLaterEveryFive(t *testing.T) {
	for name, w := range worlds {
		if w.exitAfter > 0 {
			continue
		}
		r := simulate(t, w, 30*time.Minute)
		if firstHour, later := longestGap(r.looks, After(3600)), longestGap(r.looks, r.now); firstHour > time.Minute || later > 5*time.Minute {
			t.Errorf("%s: up to %s between looks in the first hour, and %s later", name, firstHour, later)
		}
	}
}

func TestDrainsThatStartTogetherDriftApart(t *testing.T) {
	moments := map[time.Time]bool{}
	for i := range 20 {
		d := drain.Document{Instance: drain.Instance{ID: fmt.Sprintf("i-%017x", i)}}
		moments[d.PollAt(Start, After(600))] = true
	}
	if len(moments) < 5 {
		t.Errorf("20 drains poll at %d different moments", len(moments))
	}
}
