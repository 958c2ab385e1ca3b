package drain_test

import (
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	. "github.com/nodedrainer/node-drainer/internal/fixture"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// cordoned returns a drain whose first two steps are done.
func cordoned(kind trigger.Trigger) *drain.Document {
	d := drain.New(Request(kind))
	d.Enter(drain.ResolveNode, 0, Start)
	d.SetNode("worker-1", "uid-1")
	d.Instance = drain.Instance{ID: InstanceID, State: "running", ReadAt: Start}
	d.Resolved, d.Node.CordonedAt, d.Deadline = true, Start, d.Request.Deadline
	if d.Request.Hook != "" {
		d.Hold(30*time.Minute, Start)
	}
	d.Route(Start)
	return d
}

// evicting returns a drain that has had its turn, and is in no load balancer.
func evicting(kind trigger.Trigger, settings config.Settings) *drain.Document {
	d := cordoned(kind)
	if d.Queues() {
		d.TakeTurn(settings, Start)
	}
	d.Deregistered(Start)
	d.ReportBalancers(time.Hour, Start)
	d.Route(Start)
	return d
}

// look runs a step that finds these pods, under a budget with no room.
func look(d *drain.Document, settings config.Settings, now time.Time, pods ...eviction.Pod) eviction.Plan {
	rules := d.Rules(settings, d.Deadline, false, now)
	plan := eviction.Decide(pods, []eviction.Budget{Budget(0)}, rules)
	d.Report(plan, rules, settings)
	d.Route(now)
	return plan
}
