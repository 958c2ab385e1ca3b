// Package checkworkloads waits until what the drain has moved is Ready elsewhere. The drain keeps its slot meanwhile,
// so that a roll goes no faster than its workloads come back.
package checkworkloads

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/landing"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const (
	// closingRoom is kept back from a deadline for this stage's last look and for the stages after it.
	closingRoom = 15 * time.Second
	// readPatience is how long a drain whose instance goes regardless tries a read that fails.
	readPatience = 5 * time.Second
	// restPerPod spaces out the looks that are costly, such as lists of a whole namespace.
	restPerPod = 2 * time.Millisecond
)

// Serve answers invocations until the process ends.
func Serve() { nodestep.Serve(check) }

func check(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
	d := run.Doc
	switch {
	case !d.Landing.Pending():
		return stage.GoOn("no workload is left to wait for"), nil
	case timing.Reached(d.LastLookBy(), run.StartedAt):
		return d.Landing.GiveUp("the deadline left no time to look", run.StartedAt), nil
	}
	d.Landing.Begin(run.StartedAt)
	result, err := look(ctx, run)
	if err == nil || nodestep.Changed(err) || !run.GoesRegardless() && !run.DeadlineNear() {
		return result, err
	}
	// Failing the drain would save nothing, and what comes after this stage may still have work to do.
	now := run.Now()
	if waitOf(run).Over(now) || d.Trouble != nil && now.Sub(d.Trouble.Since) >= readPatience {
		return d.Landing.GiveUp("it could not be read: "+failure.Of(err).What, now), nil
	}
	return stage.Result{}, err
}

func look(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
	d := run.Doc
	if by := d.LastLookBy(); !by.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, by.Sub(run.Now()))
		defer cancel()
	}
	attach := run.AttachAndRenew
	if d.Node.Gone {
		attach = run.SignIn
	}
	if err := attach(ctx); err != nil {
		return stage.Result{}, err
	}
	moves := d.Landing.Open()
	read, seen, err := run.ReadLandings(ctx, moves)
	if err != nil {
		return stage.Result{}, err
	}
	standings := map[serving.ID]landing.Standing{}
	var awaited []landing.Move
	for _, move := range moves {
		standings[move.ID()] = move.Judge(*read.Workloads[move.ID()], seen)
		if state := standings[move.ID()].State; state == landing.Starting || state == landing.Failing {
			awaited = append(awaited, move)
		}
	}
	noteNoRoom(run, moves, standings)

	wait, now := waitOf(run), seen.At
	rest := min(time.Duration(read.PodsRead)*restPerPod, timing.ShortPoll)
	wait.NextLookAt = timing.Latest(d.ShortPollAt(d.Landing.StartedAt, now), now.Add(rest))
	ranOut := len(awaited) > 0 && !wait.Off && patienceOf(run).Reached(now)
	if d.Serving.NoRoom != "" && !wait.Over(now) && clusterIsClosing(ctx, run) {
		wait.Limit = timing.Limit{At: now, Reason: "the cluster has no schedulable Node left"}
	}
	if !wait.Off && wait.Reached(now) {
		addWarnings(ctx, run, awaited, standings)
	}
	result := d.Landing.Report(standings, wait, now)
	if ranOut {
		d.Serving.RanOut(run.Settings.Drain.KeepServing, "before "+awaited[0].ID().String()+" was Ready elsewhere")
		notLanded, _ := d.Landing.NotLanded()
		run.ReportNotLanded(ctx, notLanded)
	}
	return result, nil
}

// patienceOf is the stage's own drain.keepServing, none of which the waits before an eviction have used.
func patienceOf(run *nodestep.Run) timing.Limit {
	keepServing := run.Settings.Drain.KeepServing
	reason := fmt.Sprintf("drain.keepServing (%s) ran out", keepServing)
	return timing.Limit{At: run.Doc.Landing.StartedAt.Add(keepServing.Std()), Reason: reason}
}

// waitOf ends the wait in time for all that must come before a deadline, the user's own steps included.
func waitOf(run *nodestep.Run) landing.Wait {
	d := run.Doc
	request := d.Request
	wait := landing.Wait{
		Limit: patienceOf(run), RoomComes: request.RoomComesAfter(), SameNode: request.RoomComesAfter() && request.Fate().KeepsDisks(),
		NodeGoes: request.Hook != "" || request.Involuntary() || request.ByCampaign() && request.Fate() != trigger.KeepsRunning,
	}
	switch {
	case run.Settings.Drain.KeepServing == 0:
		wait.Off, wait.Reason = true, "drain.keepServing is 0s"
	case d.Request.NoNotice() || d.Instance.Terminated():
		wait.Off, wait.Reason = true, "the instance was down already"
	}
	if wait.Off {
		return wait
	}
	if deadline := run.Deadline(); !deadline.IsZero() {
		room := closingRoom
		for _, step := range run.Settings.Steps.At(config.AfterDrain) {
			room += step.Timeout.Std()
		}
		wait.Limit = wait.OrSooner(deadline.Add(-room), "the deadline came")
	}
	if d.Pods.DaemonsPending() && !d.Pods.DaemonsBy.IsZero() {
		wait.Limit = wait.OrSooner(d.Pods.DaemonsBy.Add(-nodestep.OptionalReadTime), "the deadline called for the DaemonSet pods to stop")
	}
	return wait
}

// clusterIsClosing takes a read that has failed for a no, which only means that the wait goes on.
func clusterIsClosing(ctx context.Context, run *nodestep.Run) bool {
	closing, err := run.ClusterIsClosing(ctx)
	if err != nil {
		run.Logger().Warn("cannot tell whether the cluster is being shut down", "error", cloud.Explain(err))
	}
	return closing
}

// noteNoRoom keeps the receipt's noRoom up to date.
func noteNoRoom(run *nodestep.Run, moves []landing.Move, standings map[serving.ID]landing.Standing) {
	var unplaced []serving.Unplaced
	var ids []serving.ID
	for _, move := range moves {
		if pod := standings[move.ID()].Pod; pod.NoRoom != "" {
			unplaced = append(unplaced, serving.Unplaced{Pod: move.Namespace + "/" + pod.Name, Workload: move.ID(), Message: pod.NoRoom})
			ids = append(ids, move.ID())
		}
	}
	run.Doc.Serving.SeeUnplaced(unplaced, ids)
}

// addWarnings looks up the reasons that no status gives. They only explain, so they are never worth a failed step.
func addWarnings(ctx context.Context, run *nodestep.Run, moves []landing.Move, standings map[serving.ID]landing.Standing) {
	ctx, cancel := context.WithTimeout(ctx, nodestep.OptionalReadTime)
	defer cancel()
	moves = moves[:min(len(moves), landing.MostNamed)]
	warnings := make([]string, len(moves))
	var reads errgroup.Group
	for i, move := range moves {
		if standing := standings[move.ID()]; standing.State == landing.Starting {
			reads.Go(func() (err error) {
				warnings[i], err = run.Kube.LastWarning(ctx, move, standing.Pod)
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		run.Logger().Warn("cannot read the Events of what has not landed", "error", err)
	}
	for i, move := range moves {
		if standing := standings[move.ID()]; warnings[i] != "" {
			standing.Why += ": " + warnings[i]
			standings[move.ID()] = standing
		}
	}
}
