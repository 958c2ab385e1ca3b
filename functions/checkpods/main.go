// The checkpods function waits for the pods that were told to stop to be really gone. It changes
// nothing: a pod that has yet to be told sends the drain back to EvictBatch.
package main

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func main() { nodestep.Serve(drain.CheckPods, check) }

func check(ctx context.Context, run *nodestep.Run) error {
	d, rules := run.Doc, run.Rules()
	view, err := run.Kube.ViewPods(ctx, d.Node.Name)
	if err != nil {
		return err
	}
	for {
		rules.Now = step.Now()
		plan := view.Plan(rules)
		d.Observe(plan, rules)
		until := d.WatchUntil(plan, rules, run.StartedAt)
		if d.Pods.Unasked > 0 || !rules.Now.Before(until) {
			run.ReportPods(ctx, plan, rules)
			return nil
		}
		if err := nodestep.AwaitChange(ctx, view, timing.Earliest(until, plan.ReviewAt(rules.Now))); err != nil {
			return err
		}
	}
}
