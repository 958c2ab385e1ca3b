// The complete function releases the instance from our hook and writes the receipt. It needs no
// cluster, so it works when the cluster does not.
package main

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func main() { step.Serve(lambdaenv.Init(), drain.Complete, complete) }

func complete(ctx context.Context, run *step.Run) error {
	d := run.Doc
	outcome := d.FinalOutcome()
	// Before the release, which sets off the state changes that the tag is to silence. A state
	// change's own drain leaves no tag: "terminated" must still follow "shutting-down".
	if (outcome == drain.Drained || outcome == drain.NoNode) && d.Instance.ID != "" && d.Request.Trigger != trigger.StateChange {
		if err := run.AWS.TagDrained(ctx, d.Instance.ID, step.Now()); err != nil {
			d.Note("the instance was not tagged, so its state changes start executions: " + failure.Of(cloud.Explain(err)).What)
		}
	}
	var result string
	if d.Hook.Held {
		result = drain.ResultContinue
		if outcome == drain.Abandoned {
			result = drain.ResultAbandon
		}
		completed, err := run.AWS.Complete(ctx, cloud.ActionOf(d.Request), result)
		if err != nil {
			return err
		}
		if d.Hook.Held = false; !completed {
			result = ""
			d.Note("the hook had already been completed")
		}
	}
	d.Close(result, step.Now())
	metrics := map[config.Metric]float64{config.DrainsEnded: 1, config.DrainsIncomplete: 0}
	if outcome == drain.Incomplete || outcome == drain.Abandoned {
		metrics[config.DrainsIncomplete] = 1
	}
	if !d.Pods.StartedAt.IsZero() {
		metrics[config.DrainSeconds] = step.Now().Sub(timing.Earliest(d.Turn.StartedAt, d.Pods.StartedAt)).Seconds()
		metrics[config.PodsEvicted], metrics[config.PodsForced] = float64(d.Pods.Evicted), float64(d.Pods.Forced)
	}
	run.Measure(d, metrics)
	return nil
}
