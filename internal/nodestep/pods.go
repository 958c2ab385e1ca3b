package nodestep

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/kube"
)

// AwaitChange returns when the pods or budgets have changed, or at the given time.
func AwaitChange(ctx context.Context, view *kube.View, until time.Time) error {
	view.Watch(ctx)
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-view.Changed:
	case <-timer.C:
	case <-ctx.Done():
		return ctx.Err()
	}
	return view.Err()
}

// ReportPods ends a round of eviction or checking, and tells the Node of a turning point.
func (r *Run) ReportPods(ctx context.Context, plan eviction.Plan, rules eviction.Rules) {
	d := r.Doc
	wasDone := d.Pods.Done()
	d.Report(plan, rules, r.Settings)
	switch {
	case d.Failure != nil || d.Outcome != "" || d.Notice == drain.NoticeBlocked:
		r.Tell(ctx, "DrainBlocked", true)
	case d.Pods.Done() && !wasDone:
		r.Tell(ctx, "PodsGone", len(d.Skipped) > 0)
	}
}
