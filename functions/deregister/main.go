// The deregister function takes the node out of its load balancers, once it is this drain's turn
// and that is safe. It does not wait for them, so they drain while the pods move.
package main

import (
	"context"
	"fmt"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func main() { nodestep.Serve(drain.Deregister, deregister) }

func deregister(ctx context.Context, run *nodestep.Run) error {
	d := run.Doc
	if d.Queues() && !d.Turn.Done() {
		if err := queue(ctx, run); err != nil || !d.Turn.Done() {
			return err
		}
	}
	if !d.Balancers.DeregisteredAt.IsZero() {
		d.Summary = "has a slot again"
		return nil
	}
	if !d.Balancers.Labelled {
		if err := label(ctx, run); err != nil || !d.Balancers.Labelled {
			return err
		}
	}
	d.Balancers.Begin(step.Now())
	if d.BalancersTimedOut(run.LoadBalancers.MaxWait.Std(), step.Now()) {
		run.Tell(ctx, "BalancersTimedOut", true)
		return nil
	}
	return leaveAll(ctx, run)
}

// queue takes a slot, or goes ahead without one when a deadline leaves no time to wait.
func queue(ctx context.Context, run *nodestep.Run) error {
	d := run.Doc
	firstTry := d.Turn.DueAt.IsZero()
	d.Turn.Begin(run.StartedAt)
	taken, err := run.TakeSlot(ctx)
	if err != nil {
		return err
	}
	if !taken {
		pods, err := podsOf(ctx, run)
		if err != nil {
			return err
		}
		now, leaveAt := step.Now(), timing.LeaveQueueAt(run.Deadline(), pods.LongestGrace())
		if leaveAt.IsZero() || now.Before(leaveAt) {
			d.Turn.DueAt = timing.Earliest(d.PollAt(d.Turn.StartedAt, now), leaveAt)
			d.Summary = fmt.Sprintf("queued: %s evicting in cluster %s, which is drain.maxConcurrent", display.Count(run.Drain.MaxConcurrent, "other drain"), d.Cluster)
			if firstTry {
				run.Tell(ctx, "Queued", false)
			}
			return nil
		}
		d.Note("went ahead without a slot, because of the deadline")
	}
	d.TakeTurn(run.Settings, step.Now())
	return nil
}

// label comes before any deregistration, or the cluster's controllers would register the node
// again. It also cuts off the node's pods behind externalTrafficPolicy: Local at once.
func label(ctx context.Context, run *nodestep.Run) error {
	d := run.Doc
	if !d.Request.Involuntary() && !d.Pods.Done() && !run.Node.Excluded() {
		pods, err := podsOf(ctx, run)
		if err != nil {
			return err
		}
		service, err := run.Kube.LastEndpoints(ctx, d.Node.Name, pods)
		if err != nil {
			return err
		}
		if service != "" {
			d.Balancers.KeptFor, d.Balancers.DueAt = service, d.PollAt(timing.Earliest(d.Pods.MovedAt, run.StartedAt), step.Now())
			d.Summary = "staying in the load balancers for now: the node has the last ready endpoints of service " + service
			return nil
		}
	}
	d.Balancers.Labelled = true
	return run.Mark(ctx, nil)
}

func podsOf(ctx context.Context, run *nodestep.Run) (eviction.Plan, error) {
	view, err := run.Kube.ViewPods(ctx, run.Doc.Node.Name)
	if err != nil {
		return nil, err
	}
	return view.Plan(run.Rules()), nil
}
