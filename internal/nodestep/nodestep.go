// Package nodestep runs the steps that work on a Node. Before each, it signs in, checks that the
// Node is still the same object and still bears our marks, and keeps the drain's slot.
package nodestep

import (
	"context"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Run is one invocation of a step, with its cluster and Node.
type Run struct {
	*step.Run
	Kube *kube.Client
	// Node is fresh. It is nil only if the document says that the Node is gone.
	Node *kube.Node
}

// Serve makes work the function behind a state.
func Serve(name drain.Step, work func(context.Context, *Run) error) {
	env := lambdaenv.Init()
	clusters := signin.New(env.Deployment, env.AWS)
	step.Serve(env, name, func(ctx context.Context, base *step.Run) error {
		client, err := clusters.Open(ctx, base.Doc.Cluster)
		if err != nil {
			return err
		}
		run := &Run{Run: base, Kube: client}
		err = run.attempt(ctx, name, work)
		if errors.Is(err, kube.ErrNodeGone) {
			run.Doc.LookAgain("node " + run.Doc.Node.Name + " is gone")
			return nil
		}
		if err != nil {
			clusters.Forget(base.Doc.Cluster)
		}
		return err
	})
}

func (r *Run) attempt(ctx context.Context, name drain.Step, work func(context.Context, *Run) error) error {
	d := r.Doc
	if d.Node.Gone {
		return work(ctx, r)
	}
	var err error
	if r.Node, err = r.Kube.Node(ctx, d.Node.Name); err != nil {
		return err
	}
	if r.Node == nil || r.Node.UID != d.Node.UID {
		return kube.ErrNodeGone
	}
	if why := d.NeedsLook(r.Node.Ready, r.StartedAt); why != "" {
		d.LookAgain(why)
		return nil
	}
	if name != drain.Cordon {
		if !r.Node.Unschedulable {
			d.Note("someone made the Node schedulable in mid-drain, and it was cordoned again")
			d.Node.CordonedAt = r.StartedAt
		}
		if err := r.Mark(ctx, nil); err != nil {
			return err
		}
	}
	if kept, err := r.keepSlot(ctx); err != nil || !kept {
		return err
	}
	defer r.freeSlotIfDone(ctx)
	return work(ctx, r)
}

// Mark puts on the Node whatever the drain's progress calls for, and records the given targets.
func (r *Run) Mark(ctx context.Context, targets map[balancing.ID][]int32) error {
	d := r.Doc
	if d.Node.Gone {
		return nil
	}
	node, err := r.Kube.Mark(ctx, r.Node, kube.Marking{
		Claim:        marks.ClaimFor(d.Request, r.ExecutionARN, r.Node.BootID, r.StartedAt),
		Link:         r.ExecutionLink(r.ExecutionARN),
		Exclude:      d.Balancers.Labelled,
		Taint:        d.Pods.Tainted,
		OutOfService: d.Instance.Terminated() && d.Action != config.ActionCordon,
		Targets:      targets,
	})
	if err == nil {
		r.Node = node
	}
	return err
}

// Deadline returns the earliest deadline that any event has put on the instance.
func (r *Run) Deadline() time.Time {
	if r.Doc.Node.Gone || r.Doc.Instance.Terminated() {
		return r.Doc.Deadline
	}
	return timing.Earliest(r.Doc.Deadline, r.Node.Marks.Deadline(r.Node.BootID, step.Now()))
}

// Rules returns the pod rules as of now.
func (r *Run) Rules() eviction.Rules {
	return r.Doc.Rules(r.Settings, r.Deadline(), r.Node.Unreachable, step.Now())
}

// Tell records the document's summary as an Event on the Node. An Event is never worth a failed drain.
func (r *Run) Tell(ctx context.Context, reason string, warning bool) {
	if err := r.Kube.TellNode(ctx, r.Doc.Node, kube.Event{Reason: reason, Message: r.Doc.Summary, Warning: warning}); err != nil {
		r.Logger().Warn("cannot record an Event", "error", err)
	}
}
