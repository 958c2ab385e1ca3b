// The evict function asks pods to stop. It lists them, decides, evicts and reports; while pods are
// moving it watches for a few seconds, so that each goes the moment its budget allows.
package main

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/step"
)

func main() { nodestep.Serve(drain.EvictBatch, evict) }

func evict(ctx context.Context, run *nodestep.Run) error {
	d, rules := run.Doc, run.Rules()
	if rules.ByTaint && !rules.Paused && !d.Pods.Tainted {
		d.Pods.Tainted = true
		if err := run.Mark(ctx, nil); err != nil {
			return err
		}
	}
	view, err := run.Kube.ViewPods(ctx, d.Node.Name)
	if err != nil {
		return err
	}
	if err := view.AddBudgets(ctx); err != nil {
		return err
	}
	// An involuntary drain deregisters after its first pass, unless a request must be tried again.
	firstPass := d.Request.Involuntary() && d.Pods.CheckedAt.IsZero()

	requests := newBatch(ctx, run, view)
	defer requests.finish(&rules)
	for {
		rules.Now = step.Now()
		if err := requests.collect(&rules); err != nil {
			return err
		}
		plan := view.Plan(rules)
		d.Observe(plan, rules)
		until := d.WatchUntil(plan, rules, run.StartedAt)
		if rules.Now.Before(run.StartedAt.Add(drain.WatchFor)) || !requests.sentAny {
			requests.send(plan.With(eviction.Evict, eviction.Delete), rules)
		}
		if requests.inFlight == 0 && (d.Pods.Unasked == 0 || firstPass && len(rules.Refusals) == 0 || !rules.Now.Before(until)) {
			run.ReportPods(ctx, plan, rules)
			return nil
		}
		if err := nodestep.AwaitChange(ctx, view, requests.wakeAt(until, plan, rules.Now)); err != nil {
			return err
		}
	}
}
