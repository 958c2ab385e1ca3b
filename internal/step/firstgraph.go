package step

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// An execution keeps the graph that it started with, and calls today's functions for as long as it
// runs or can be redriven. The first release's graph sends every Task to one Choice, which reads
// notice, waitSeconds and next. It has no TakeTurn and no Verify, so two other functions host them.
var firstGraphHosts = map[stage.Name]stage.Name{stage.TakeTurn: stage.Deregister, stage.Verify: stage.CheckELB}

func (in Input) isFirstGraph() bool { return in.Graph == 0 }

func (steps Steps) onFirstGraph(ctx context.Context, run *Run, redrives int) *drain.Document {
	d, name := run.Doc, stage.ResolveNode
	if d.Stage == "" {
		migrate(run)
	}
	// The graph enters ResolveNode at its start and after a redrive, whatever the document says.
	if steps[name] == nil {
		name = d.Stage
	}
	// A document that has reached the wrong function is only passed on to the right one.
	if work := steps[name]; work != nil {
		run.advance(ctx, stage.Named(name), work, redrives)
		name = onFirstGraphPath(stage.StepAt(d.Next))
	} else {
		d.UpdatedAt = d.UpdatedAt.Add(time.Duration(d.WaitSeconds) * time.Second) // That wait is over.
		d.Notice, d.WaitSeconds = "", 0
	}
	d.Next, d.FirstGraph = cmp.Or(firstGraphHosts[name], name), drain.FirstGraph{Stage: name, Resolved: name != stage.ResolveNode}
	return d
}

// firstGraphStates are those that the graph's Choice can reach.
var firstGraphStates = []stage.Name{
	stage.ResolveNode, stage.Cordon, stage.Deregister, stage.EvictBatch, stage.CheckPods, stage.CheckVolumes, stage.CheckELB,
	stage.DeleteNode, stage.Complete, stage.NeedsAttention, stage.Done,
}

// onFirstGraphPath passes by any stage that the graph lacks and that no function hosts.
func onFirstGraphPath(name stage.Name) stage.Name {
	for !slices.Contains(firstGraphStates, cmp.Or(firstGraphHosts[name], name)) {
		name = stage.Named(name).Next()
	}
	return name
}

// migrate completes a document that the first release's functions wrote.
func migrate(run *Run) {
	d := run.Doc
	d.Node.Unfinished = d.Node.Gone && len(d.Skipped) > 0
	switch {
	case d.Next == stage.Deregister && d.Request.Traits().Queues && !d.Turn.Done():
		d.Stage = stage.TakeTurn
	case d.Next == stage.EvictBatch && d.LeadTimeRuns(run.Settings.LoadBalancers, run.StartedAt):
		d.Stage = stage.Deregister
	case (d.Next == stage.DeleteNode || d.Next == stage.Complete) && d.Outcome == "":
		d.Stage = stage.Verify
	default:
		d.Stage = d.Next
	}
}
