package nodestep

import (
	"context"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// markPatience is how long a drain whose deadline is near tries to mark its Node before it goes on without.
	markPatience = 5 * time.Second
	// retryWithin bounds each further try, since a webhook that hangs would cost every step its time.
	retryWithin = 2 * time.Second
)

// Mark puts on the Node whatever the drain's progress calls for, and records the given targets. If
// the cluster refuses that, a bare cordon will do, and on a deadline even none.
func (r *Run) Mark(ctx context.Context, targets map[balancing.ID][]int32) error {
	d := r.Doc
	if d.Node.Gone {
		return nil
	}
	err := r.patch(ctx, func(ctx context.Context) (*kube.Node, error) { return r.Kube.Mark(ctx, r.Node, r.marking(targets)) })
	switch {
	case err == nil:
		d.Node.Unmarked, d.Node.Uncordoned, d.Node.BareCordon = false, false, false
		if r.Node.Marks.Lost {
			d.Note("someone garbled or removed the annotation " + marks.AnnotationMarks + ", so the sweep cannot undo all of this drain")
		}
		return nil
	// No pod waits for the record of a target, so a passing fault is no reason to go without that.
	case Changed(err) || !kube.ByAdmission(err) && !d.Node.Unmarked && (len(targets) > 0 || !r.outOfPatience()):
		return err
	}
	if !d.Node.Unmarked {
		d.Node.Unmarked = true
		d.Note("the Node could not be marked, so the sweep will not undo this drain: " + failure.Of(err).What)
	}
	return r.cordonBare(ctx)
}

func (r *Run) cordonBare(ctx context.Context) error {
	d, schedulable := r.Doc, !r.Node.Unschedulable
	err := r.patch(ctx, func(ctx context.Context) (*kube.Node, error) { return r.Kube.Cordon(ctx, r.Node) })
	switch {
	case err == nil:
		d.Node.Uncordoned, d.Node.BareCordon = false, d.Node.BareCordon || schedulable
	case Changed(err) || !r.DeadlineNear() && (!kube.ByAdmission(err) || !r.GoesRegardless()):
		return err
	case !d.Node.Uncordoned:
		d.Node.Uncordoned = true
		d.Note("the Node could not be cordoned, and its pods are evicted all the same: " + failure.Of(err).What)
	}
	return nil
}

func (r *Run) patch(ctx context.Context, send func(context.Context) (*kube.Node, error)) error {
	if r.Doc.Node.Unmarked && r.DeadlineNear() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, retryWithin)
		defer cancel()
	}
	node, err := send(ctx)
	if errors.Is(err, kube.ErrNodeGone) {
		return r.nodeGone()
	} else if err == nil {
		r.Node = node
	}
	return err
}

func (r *Run) marking(targets map[balancing.ID][]int32) kube.Marking {
	d := r.Doc
	claim := marks.ClaimFor(d.Request, r.ExecutionARN, r.Node.BootID, r.StartedAt)
	if claim.Policy = d.Policy; d.Request.Traits().Scheduled && d.Action != config.ActionCordon {
		claim.Deadline = d.Deadline
	}
	var keepsServing func() time.Time
	if d.KeepsServing(r.Settings) {
		keepsServing = r.Now
	}
	return kube.Marking{
		KeepsServing: keepsServing,
		Claim:        claim,
		Renew:        d.Node.CordonedAt.IsZero(),
		Link:         r.Env.Deployment.ExecutionLink(r.ExecutionARN),
		Exclude:      d.Balancers.Labelled,
		Taint:        d.Pods.Tainted,
		OutOfService: d.Instance.Terminated() && d.Action != config.ActionCordon,
		Targets:      targets,
		OurCordon:    d.Node.BareCordon,
		Lost:         r.hasMarked(),
	}
}

// hasMarked reports whether the Node should have this execution's claim.
func (r *Run) hasMarked() bool { return !r.Doc.Node.CordonedAt.IsZero() && !r.Doc.Node.Unmarked }

// GoesRegardless reports whether failing the drain would not save its pods.
func (r *Run) GoesRegardless() bool {
	traits := r.Doc.Request.Traits()
	return r.Doc.Action != config.ActionCordon && (traits.Involuntary || traits.Forces || traits.Scheduled || !r.Deadline().Equal(r.Doc.Deadline))
}

// DeadlineNear reports whether the pods can no longer wait for bookkeeping.
func (r *Run) DeadlineNear() bool {
	d, leaveAt := r.Doc, timing.LeaveQueueAt(r.Deadline(), 0)
	return d.Action != config.ActionCordon && (d.Request.Involuntary() || d.Request.Traits().Forces || !leaveAt.IsZero() && !r.Now().Before(leaveAt))
}

func (r *Run) outOfPatience() bool {
	trouble := r.Doc.Trouble
	return r.DeadlineNear() && (trouble != nil && r.Now().Sub(trouble.Since) >= markPatience || r.Now().Sub(r.nodeReadAt) >= markPatience)
}

// CordonSummary says who has cordoned the Node.
func (r *Run) CordonSummary() string {
	node, name, trigger := r.Doc.Node, r.Node.Name, string(r.Doc.Request.Trigger)
	switch {
	case node.Uncordoned:
		return "could not cordon " + name + " for " + trigger + ", and the deadline cannot wait"
	case node.BareCordon:
		return "cordoned " + name + " for " + trigger + " without our marks, which the cluster refuses"
	case !r.Node.Marks.Cordoned:
		return name + " was already cordoned by someone else"
	default:
		return "cordoned " + name + " for " + trigger
	}
}
