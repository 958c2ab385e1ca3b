package drain_test

import (
	"testing"
	"time"

	. "github.com/nodedrainer/node-drainer/internal/fixture"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

var defaults = config.Defaults()

// cordoned returns a drain whose first two steps are done.
func cordoned(kind trigger.Trigger) *drain.Document {
	d := drain.New(Request(kind))
	d.Enter(stage.ResolveNode, 0, Start)
	d.SetNode("worker-1", "uid-1")
	d.Instance, d.Deadline = drain.Instance{ID: InstanceID, State: "running"}, d.Request.Deadline
	d.Cordoned(Start)
	if d.Request.Hook != "" {
		d.SetHook(30*time.Minute, Start)
	}
	return d
}

// evicting returns a drain that has had its turn, and is in no load balancer.
func evicting(kind trigger.Trigger, settings config.Settings) *drain.Document {
	d := cordoned(kind)
	if kind.Traits().Queues {
		d.TakeTurn(settings, Start)
	}
	d.Balancers.Begin(Start)
	route(d, stage.Deregister, d.Deregistered(Start), Start)
	return d
}

func route(d *drain.Document, from stage.Name, result stage.Result, now time.Time) {
	d.Route(stage.Named(from), result, now)
}

// evict ends an EvictBatch that finds these pods, under a budget with no room.
func evict(d *drain.Document, settings config.Settings, now time.Time, pods ...eviction.Pod) eviction.Plan {
	rules := d.Rules(settings, d.Deadline, false, now)
	plan := eviction.Decide(pods, []eviction.Budget{Budget(0)}, rules)
	route(d, stage.EvictBatch, d.ReportEvictions(plan, rules, settings), now)
	return plan
}

// checkPods ends a CheckPods that finds these pods.
func checkPods(d *drain.Document, now time.Time, pods ...eviction.Pod) {
	rules := d.Rules(defaults, d.Deadline, false, now)
	route(d, stage.CheckPods, d.ReportExits(eviction.Decide(pods, nil, rules), rules), now)
}

func wantNext(t *testing.T, d *drain.Document, state stage.Name) {
	t.Helper()
	if d.Next != state {
		t.Fatalf("next is %s, want %s: %s", d.Next, state, d.Summary)
	}
}

func afterWait(d *drain.Document, now time.Time) time.Time {
	return now.Add(time.Duration(d.WaitSeconds) * time.Second)
}
