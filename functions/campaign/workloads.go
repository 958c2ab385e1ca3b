package campaign

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// anyNode stands for the drained node in a look at which a pod counts wherever it runs. No Node has this name.
const anyNode = "-"

func (r *run) checkWorkloads(ctx context.Context) (stage.Result, error) {
	d, watch := r.Doc, &r.Doc.Watch
	if err := cmp.Or(r.letGo(ctx), r.signIn(ctx)); err != nil {
		return stage.Result{}, err
	}
	watch.LookingSince = cmp.Or(watch.LookingSince, r.StartedAt)
	moves := watch.Served()
	read, err := r.kube.ReadLandings(ctx, moves, nil, "")
	if err != nil {
		return stage.Result{}, err
	}
	// A drain may be told to wait for no workload, but a campaign that did not would take the next batch regardless.
	patience := cmp.Or(r.settings().Drain.KeepServing, config.Defaults().Drain.KeepServing)
	look := landing.Look{Node: anyNode, At: r.Now(), EmptiedAt: watch.LookingSince}
	over := look.At.Sub(watch.LookingSince) >= patience.Std()
	var ailing []string
	for _, move := range moves {
		standing := move.Judge(*read.Workloads[move.ID()], look)
		if standing.State != landing.Landed && (standing.State != landing.Settling || !over) {
			ailing = append(ailing, move.ID().String()+": "+standing.Why)
		}
	}
	if len(ailing) == 0 {
		watch.LookAgain()
		return stage.GoOn(fmt.Sprintf("%s; all that was moved runs again", d.Progress())), nil
	}
	count := display.Count(len(ailing), "workload")
	if !over {
		return stage.Repeat(d.PollAt(timing.ShortPoll, look.At), "waiting for "+count+" to be Ready: "+ailing[0]), nil
	}
	why := display.Plain(fmt.Sprintf("%s did not run again within %s: %s", count, patience, ailing[0]), 600)
	if d.MayRollBack() {
		watch.LookAgain()
		return r.rollBack(ctx, why)
	}
	return stage.Result{}, failure.New(failure.WorkloadsNotLanded, why, "make that run")
}

// soak begins again whenever an alarm fires.
func (r *run) soak(ctx context.Context) (stage.Result, error) {
	d, watch, now := r.Doc, &r.Doc.Watch, r.Now()
	if d.Request.Soak > 0 && !watch.Soaked {
		halt, err := r.alarmHalt(ctx)
		watch.SoakFrom = cmp.Or(watch.SoakFrom, now)
		if err != nil || halt.Holds() {
			watch.SoakFrom = time.Time{}
			return stage.Repeat(r.lookAgainAt(halt), "the soak is "+halt.Why), err
		}
		if until := watch.SoakFrom.Add(d.Request.Soak.Std()); now.Before(until) {
			return stage.Repeat(timing.Earliest(until, now.Add(haltPoll)), "soaking until "+display.Stamp(until)), nil
		}
		watch.Soaked = true
		return stage.GoTo(stage.CheckWorkloads, "the batch has soaked for "+d.Request.Soak.String()), nil
	}
	d.EndBatch()
	if d.Finished() {
		return stage.GoOn("that was the last batch"), nil
	}
	return stage.GoTo(stage.Plan, "the batch has passed"), nil
}
