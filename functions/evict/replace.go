package evict

import (
	"cmp"
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// shortHold is the least time that a held instance must have left for its pods to be reattached.
const shortHold = time.Hour

// replaceFirst does what the plan's detached pods, and those to be detached, call for. It reports whether the plan no longer holds.
func (r *round) replaceFirst(ctx context.Context, plan eviction.Plan) (outdated bool, err error) {
	if r.keepGivingWay(plan) {
		return true, nil
	}
	outdated, err = r.startReplacements(ctx, plan)
	if outdated || err != nil {
		return outdated, err
	}
	return r.checkReplacements(ctx, plan)
}

// startReplacements detaches the pods whose replacement is to start first. It reports whether the cluster has
// refused for some pod.
func (r *round) startReplacements(ctx context.Context, plan eviction.Plan) (refused bool, err error) {
	d := r.Doc
	due := plan.Where(func(p eviction.Decision) bool { return p.Detach && r.patched[p.Pod.UID] != p.Pod.Version })
	if len(due) == 0 || d.Pods.Timeout.Overdue {
		return false, nil
	}
	if err := r.RegainSlot(ctx); err != nil {
		return false, err
	}
	if err := r.ConfirmAfresh(ctx); err != nil {
		return false, err
	}
	errs := make([]error, len(due))
	sideBySide(due, func(i int, decision eviction.Decision) {
		errs[i] = r.detach(ctx, decision.Pod, decision.WantedReplicas())
	})
	for i, decision := range due {
		r.patched[decision.Pod.UID] = decision.Pod.Version
		switch {
		case errs[i] == nil:
			d.Pods.Moved(r.Now())
		case kube.ByAdmission(errs[i]) || kube.NotGranted(errs[i]):
			refused = true
			r.view.RefuseSurge(decision.Pod, failure.Of(errs[i]).What)
			d.Note(decision.Pod.Workload.String() + " cannot be replaced first: " + failure.Of(errs[i]).What)
		default:
			err = cmp.Or(err, errs[i])
		}
	}
	return refused && err == nil, err
}

func (r *round) detach(ctx context.Context, pod eviction.Pod, replicas int) error {
	detached, err := r.Kube.Detach(ctx, pod, r.ExecutionARN, replicas)
	if !detached {
		return err
	}
	message := "Detached from its ReplicaSet, so that its replacement starts before it is evicted " + leaving(r.Run)
	event := kube.Event{Reason: "DrainReplacing", Message: message}
	if err := r.Kube.RecordOnPod(ctx, pod, event); err != nil {
		r.Logger().Warn("cannot record an Event", "pod", pod.String(), "error", err)
	}
	return nil
}

// reattach undoes what a drain that has timed out has detached. The ReplicaSets then remove the replacements.
func (r *round) reattach(ctx context.Context, plan eviction.Plan) {
	for _, decision := range r.worthReattaching(plan) {
		if pod := decision.Pod; !pod.Terminating() && pod.Annotations[marks.AnnotationDetached] == r.ExecutionARN {
			if _, err := r.Kube.Reattach(ctx, pod); err != nil {
				r.Logger().Warn("cannot give a pod back to its ReplicaSet", "pod", pod.String(), "error", err)
			}
		}
	}
}

// worthReattaching leaves out each pod that is about to die. The sweep makes up for those whose instance lives on after all.
func (r *round) worthReattaching(plan eviction.Plan) eviction.Plan {
	d, now := r.Doc, r.Now()
	held := d.Request.Trigger == trigger.Termination
	switch {
	case d.Outcome != "", r.GoesRegardless(), !held && !d.Deadline.IsZero():
		return nil
	case len(r.Node.Marks.Without(r.ExecutionARN)) > 0:
		return nil // Another drain of the node may be counting on the replacements.
	case !held:
		return plan.Where(func(p eviction.Decision) bool { return p.Pod.Detached })
	case d.Hook.Held && d.Hook.HeldUntil(r.Settings.Drain.HoldFor.Std(), now).Sub(now) >= shortHold:
		// The instance never returns to service, and may be released by hand at any time, so a replacement that has a node stays.
		return plan.Unreplaced()
	default:
		return nil
	}
}
