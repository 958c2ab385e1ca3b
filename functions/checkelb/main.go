// The checkelb function waits until reads show that the instance has drained from its load
// balancers. It asks only those that held it, and none whose delay is known to be still running.
package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/step"
)

func main() { nodestep.Serve(drain.CheckELB, check) }

func check(ctx context.Context, run *nodestep.Run) error {
	d := run.Doc
	progress := &d.Balancers
	if d.Request.Involuntary() && d.Pods.Daemons == 0 && len(progress.Draining) > 0 {
		progress.DoneAt, d.Summary = run.StartedAt, "not waiting for load balancers: nothing holds the instance, and no pod waits for them"
		return nil
	}
	calls := 0
	for _, balancer := range progress.Draining {
		if !balancer.EndsAt.After(run.StartedAt) {
			calls++
		}
	}
	balancers, _ := run.Balancers(calls)
	var err error
	for i := 0; i < len(progress.Draining) && err == nil; {
		var draining bool
		if draining, err = stillDraining(ctx, run, balancers, &progress.Draining[i]); errors.Is(err, cloud.ErrNoBalancer) || err == nil && !draining {
			progress.Draining, err = slices.Delete(progress.Draining, i, i+1), nil
		} else {
			i++
		}
	}
	dueAt, putOff := run.PutOff(err)
	if err != nil && !putOff {
		return err
	}
	skipped := len(d.Skipped)
	d.ReportBalancers(run.LoadBalancers.MaxWait.Std(), step.Now())
	switch {
	case len(d.Skipped) > skipped:
		run.Tell(ctx, "BalancersTimedOut", true)
	case progress.Done():
		run.Tell(ctx, "BalancersDrained", false)
	case putOff:
		progress.DueAt = dueAt
	}
	return nil
}

func stillDraining(ctx context.Context, run *nodestep.Run, balancers cloud.Balancers, balancer *drain.Balancer) (bool, error) {
	if !balancer.Since.IsZero() && balancer.EndsAt.IsZero() {
		delay, err := balancers.Delay(ctx, balancer.ID)
		if err != nil {
			return true, err
		}
		balancer.EndsAt = balancer.Since.Add(delay)
	}
	if time.Now().Before(balancer.EndsAt) {
		return true, nil
	}
	// A controller that had not yet seen the label may have registered the instance again.
	return run.Leave(ctx, balancers, balancer)
}
