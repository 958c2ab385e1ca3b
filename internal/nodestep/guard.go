package nodestep

import (
	"context"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/step"
)

const (
	// nodeTrustedFor lets requests that go out together share one read of the Node.
	nodeTrustedFor = 100 * time.Millisecond
	// RunningFor is how long after Step Functions last showed the execution running a voluntary drain may still send something.
	RunningFor = 1500 * time.Millisecond
	// statusTimeout keeps a slow Step Functions from holding up an eviction.
	statusTimeout = 500 * time.Millisecond
)

// ErrUnconfirmed says that the execution may have been stopped. The step must send nothing more, and
// ask to be repeated at once: Step Functions starts no step of a stopped execution.
var ErrUnconfirmed = errors.New("the execution is not known to be running")

// Confirm is the guard before each write that disturbs a workload: an eviction, a detachment, a deregistration, the
// exclusion label and a taint. A step works for seconds, in which its Node may be replaced or uncordoned, or its
// execution stopped or paused. Reading the Node, and not watching it, leaves no lag in which a request could slip out.
func (r *Run) Confirm(ctx context.Context) error {
	if err := r.YieldToPause(ctx); err != nil {
		return err
	}
	if err := r.confirmRunning(ctx); err != nil {
		return err
	}
	r.confirmedOnce = true
	return r.confirmNode(ctx, nodeTrustedFor)
}

// ConfirmAfresh is Confirm for a write that restore undoes the moment an execution is stopped. The step would otherwise
// make it again, for as long as it trusts its last read.
func (r *Run) ConfirmAfresh(ctx context.Context) error {
	if !r.Doc.Request.Involuntary() {
		if _, err := r.readStatus(ctx); err != nil {
			return err
		}
	}
	return r.Confirm(ctx)
}

func (r *Run) confirmNode(ctx context.Context, trustedFor time.Duration) error {
	if r.Doc.Node.Gone || r.Now().Sub(r.nodeReadAt) < trustedFor {
		return nil
	}
	before := r.Node
	if err := r.readNode(ctx); err != nil {
		return err
	}
	// Restore does that as soon as an execution is stopped, and its last step may still run. What that has read of targets is void.
	if before != nil && len(r.Withdrawal().Pods) < len(before.Marks.Withdrawals[r.ExecutionARN].Pods) {
		return step.StartOver("its pods have been put back in rotation")
	}
	if !r.Node.Unschedulable && !r.Doc.Node.Uncordoned {
		return step.StartOver("someone has made node " + r.Node.Name + " schedulable")
	}
	return nil
}

// confirmRunning passes an involuntary drain: its instance goes whether or not it is stopped.
func (r *Run) confirmRunning(ctx context.Context) error {
	if r.Doc.Request.Involuntary() || r.Now().Sub(r.runningAt) < RunningFor {
		return nil
	}
	// A step's first request goes regardless, or a slow cluster could never be drained.
	if known, err := r.readStatus(ctx); known || !r.confirmedOnce {
		return err
	}
	return ErrUnconfirmed
}

// readStatus reports whether Step Functions has told the execution's status. Its error says that it was stopped.
func (r *Run) readStatus(ctx context.Context) (known bool, err error) {
	now := r.Now()
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	switch execution, err := r.AWS.WithAttempts(1).Execution(ctx, r.ExecutionARN); {
	case err != nil:
		r.Logger().Warn("cannot read the execution's status", "error", cloud.Explain(err))
	case execution.Status == "":
		// The read is eventually consistent, so a new execution may be unknown.
	case execution.Status != cloud.Running || execution.Redrives > r.Doc.Redrives:
		return true, step.StartOver("the execution was stopped")
	default:
		r.runningAt = now
		return true, nil
	}
	return false, nil
}
