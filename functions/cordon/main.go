// The cordon function makes the Node unschedulable and records that we did, in one patch.
package main

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/step"
)

func main() { nodestep.Serve(drain.Cordon, cordon) }

func cordon(ctx context.Context, run *nodestep.Run) error {
	if err := run.Mark(ctx, nil); err != nil {
		return err
	}
	d := run.Doc
	d.Node.CordonedAt = step.Now()
	d.Summary = "cordoned " + d.Node.Name + " for " + string(d.Request.Trigger)
	if !run.Node.Marks.Cordoned {
		d.Summary = d.Node.Name + " was already cordoned by someone else"
	}
	run.Tell(ctx, "Cordoned", false)
	if d.Action == config.ActionCordon {
		d.End(drain.Cordoned, d.Summary)
	}
	return nil
}
