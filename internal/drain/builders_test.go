package drain_test

import (
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
)

const instance = "i-0a1b2c3d4e5f60718"

// start is when each test's event is sent.
var start = time.Date(2027, 2, 3, 8, 15, 0, 0, time.UTC)

func after(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }

type trait = func(*drain.Pod)

// pod returns a ready pod of a ReplicaSet, with 30 s of grace, that is older than the drain.
func pod(name string, traits ...trait) drain.Pod {
	p := drain.Pod{
		Namespace: "shop", Name: name, UID: name, OwnerKind: "ReplicaSet", OwnerName: "web", Ready: true,
		Grace: 30 * time.Second, CreatedAt: after(-3600), Labels: map[string]string{}, Annotations: map[string]string{},
	}
	for _, apply := range traits {
		apply(&p)
	}
	return p
}

func annotated(key, value string) trait { return func(p *drain.Pod) { p.Annotations[key] = value } }
func ownedBy(kind string) trait         { return func(p *drain.Pod) { p.OwnerKind = kind } }
func grace(d time.Duration) trait       { return func(p *drain.Pod) { p.Grace = d } }
func critical(p *drain.Pod)             { p.Critical = true }
func unready(p *drain.Pod)              { p.Ready = false }
func held(p *drain.Pod)                 { p.Annotations["karpenter.sh/do-not-disrupt"] = "true" }
func optedInDaemon(p *drain.Pod) {
	p.OwnerKind, p.Annotations["cluster-autoscaler.kubernetes.io/enable-ds-eviction"] = "DaemonSet", "true"
}

func stoppingSince(at time.Time) trait {
	return func(p *drain.Pod) { p.StopAskedAt, p.StopBy = at, at.Add(p.Grace) }
}

// budget returns one over every pod of the namespace, whose ten pods are all healthy.
func budget(allowed int) drain.Budget {
	return drain.Budget{
		Namespace: "shop", Name: "db", Selects: func(map[string]string) bool { return true },
		Allowed: allowed, Healthy: 10, Desired: 10 - allowed, Expected: 10,
	}
}

func voluntary() drain.Rules {
	return drain.Rules{Drain: config.Defaults().Drain, Now: start, CordonedAt: after(-300), TimeoutAt: after(3600)}
}

func verdicts(plan drain.Plan) string {
	var words []string
	for _, decision := range plan {
		words = append(words, decision.Pod.Name+":"+string(decision.Verdict))
	}
	return strings.Join(words, " ")
}

func request(trigger drain.Trigger) drain.Request {
	r := drain.Request{Trigger: trigger, InstanceID: instance, Time: start}
	if r.Involuntary() {
		r.Deadline = after(120)
	} else if trigger == drain.Termination || trigger == drain.Final {
		r.Group, r.Hook = "workers", "node-drainer"
	}
	return r
}

// cordoned returns a drain whose first two steps are done.
func cordoned(trigger drain.Trigger) *drain.Document {
	d := drain.New(request(trigger))
	d.Enter(drain.ResolveNode, 0, start)
	d.SetNode("worker-1", "uid-1")
	d.Instance = drain.Instance{ID: instance, State: "running", ReadAt: start}
	d.Resolved, d.Node.CordonedAt, d.Deadline = true, start, d.Request.Deadline
	if d.Request.Hook != "" {
		d.Hold(30*time.Minute, start)
	}
	d.Route(start)
	return d
}

// evicting returns a drain that has had its turn, and is in no load balancer.
func evicting(trigger drain.Trigger, settings config.Settings) *drain.Document {
	d := cordoned(trigger)
	if d.Queues() {
		d.TakeTurn(settings, start)
	}
	d.Deregistered(start)
	d.ReportBalancers(time.Hour, start)
	d.Route(start)
	return d
}

// look runs a step that finds these pods, under a budget with no room.
func look(d *drain.Document, settings config.Settings, now time.Time, pods ...drain.Pod) drain.Plan {
	rules := d.Rules(settings, d.Deadline, false, now)
	plan := drain.Decide(pods, []drain.Budget{budget(0)}, rules)
	d.Report(plan, rules, settings)
	d.Route(now)
	return plan
}
