package nodestep

import (
	"cmp"
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// noteLimit bounds the list that holds up a drain's first evictions.
const noteLimit = time.Second

// leadsToNewPods reports whether the step leads to evictions of pods that the document does not know yet.
func (r *Run) leadsToNewPods(result stage.Result) bool {
	d := r.Doc
	leadsToEvictions := !result.IsZero() && result.At.IsZero() && cmp.Or(result.To, r.Stage.Next()) == stage.EvictBatch
	return leadsToEvictions && !d.Node.Gone && d.Node.Name != "" && (!d.Pods.Checked() || r.Stage.Name == stage.Verify)
}

// NotePods records what is on the node. EvictBatch would otherwise spend a step on that: it may die before it answers,
// and its pods be gone when it runs again.
func (r *Run) NotePods(ctx context.Context) {
	d := r.Doc
	ctx, cancel := context.WithTimeout(ctx, noteLimit)
	defer cancel()
	var plan eviction.Plan
	err := r.SignIn(ctx)
	if err == nil {
		plan, err = r.Plan(ctx)
	}
	if err != nil {
		r.Logger().Warn("cannot list the pods before their eviction", "error", err)
		return
	}
	d.Landing.See(plan, r.Rules())
	d.Pods.Losses.See(plan, r.Rules(), false)
}

// LookForOutages reads each workload whose last Ready pod on the node has just been told to stop. Of two drains that
// take its last pods together, each reads after its own eviction, so the later one sees both. That only counts, so
// it is never worth a failed step: CheckWorkloads looks again.
func (r *Run) LookForOutages(ctx context.Context) {
	d := r.Doc
	var due []landing.Move
	for _, move := range d.Landing.BookProbes() {
		if d.Serving.HasOutage(move.ID().String()) {
			d.Landing.Count(move.ID())
		} else {
			due = append(due, move)
		}
	}
	if len(due) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, OptionalReadTime)
	defer cancel()
	if _, _, err := r.ReadLandings(ctx, due); err != nil {
		r.Logger().Warn("cannot read the workloads whose pods have left", "error", err)
	}
}

// ReadLandings reads the moved workloads, and counts the outages that this shows.
func (r *Run) ReadLandings(ctx context.Context, moves []landing.Move) (*kube.Landings, landing.Look, error) {
	d := r.Doc
	read, err := r.Kube.ReadLandings(ctx, moves, r.Node, d.Pods.Losses.Local)
	if err != nil {
		return nil, landing.Look{}, err
	}
	look := landing.Look{
		Node: d.Node.Name, At: r.Now(), CordonedAt: d.Node.CordonedAt, EmptiedAt: d.Landing.StartedAt, VolumesStuck: d.Volumes.GaveUp != "",
	}
	for _, move := range moves {
		why, known := move.Outage(*read.Workloads[move.ID()], look)
		if why != "" {
			d.Serving.AddOutage(move.ID().String(), why)
		}
		if !known && !d.Serving.HasOutage(move.ID().String()) {
			d.Landing.Miss()
		}
		d.Landing.Count(move.ID())
	}
	return read, look, nil
}
