// Package nodestep is what the steps that work on a Node share. It answers "is this still our Node, and may we act?",
// and keeps the drain's marks and its slot.
package nodestep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Run is one invocation of a step that may need its cluster. A step with nothing to do calls neither
// SignIn nor Attach, and so costs the cluster nothing.
type Run struct {
	*step.Run
	Clusters *signin.Clusters
	// Kube is set by SignIn.
	Kube *kube.Client
	// Node is set by Attach, unless the document says that there is none.
	Node *kube.Node

	// nodeReadAt and runningAt are when the Node and the execution were last seen as they should be.
	nodeReadAt, runningAt time.Time
	confirmedOnce         bool
}

// Work is what a step does. See step.Work.
type Work func(context.Context, *Run) (stage.Result, error)

// Serve answers the state machine's calls until the process ends.
func Serve(work Work) {
	env := lambdaenv.Init()
	step.Serve(env, In(env, work))
}

// In gives a step the clusters of an environment, whose sessions last as long as it does.
func In(env *lambdaenv.Env, work Work) step.Work {
	clusters := signin.New(env.Deployment, env.AWS)
	return func(ctx context.Context, base *step.Run) (stage.Result, error) {
		run := &Run{Run: base, Clusters: clusters, runningAt: base.StartedAt}
		result, err := work(ctx, run)
		if err != nil && !Changed(err) {
			clusters.ForgetIfAtFault(run.cluster(), err)
			return result, err
		}
		if run.leadsToNewPods(result) {
			run.NotePods(ctx)
		}
		run.freeSlotIfDone(ctx)
		run.Record(ctx, result)
		return result, err
	}
}

// Changed reports whether an error says that the world has changed under the drain, and is no fault.
func Changed(err error) bool {
	_, startOver := errors.AsType[step.StartOver](err)
	return startOver
}

// cluster returns where the drain's Leases are. With no Node, any cluster that it may join will do.
func (r *Run) cluster() string { return cmp.Or(r.Doc.Clusters()...) }

// SignIn sets Kube.
func (r *Run) SignIn(ctx context.Context) (err error) {
	if r.Kube == nil {
		r.Kube, err = r.Clusters.Open(ctx, r.cluster())
	}
	return err
}

// Leases returns those that the stack's drains share in the cluster.
func (r *Run) Leases() kube.Leases { return r.Kube.Leases(r.Env.Deployment.Name, r.Now) }

// Attach signs in and reads the Node, and writes nothing. It sends the drain back to its start if the Node is not
// the one that the document names.
func (r *Run) Attach(ctx context.Context) error {
	if err := r.SignIn(ctx); err != nil {
		return err
	}
	if r.Doc.Node.Gone {
		return r.confirmNoNode(ctx)
	}
	return r.readNode(ctx)
}

// AttachAndRenew is Attach for a step after Cordon that waits. It also puts back whatever is missing of our marks,
// and keeps the slot.
func (r *Run) AttachAndRenew(ctx context.Context) error {
	if err := r.Attach(ctx); err != nil || r.Doc.Node.Gone {
		return err
	}
	if err := r.EnsureMarks(ctx); err != nil {
		return err
	}
	if err := r.KeepSlot(ctx); err != nil {
		return err
	}
	return r.checkMachine(ctx)
}

// checkMachine sends the drain back to its start if the machine behind a Node that is not Ready has gone down,
// since its kubelet will never stop the pods that the step waits for.
func (r *Run) checkMachine(ctx context.Context) error {
	if r.Node.Ready || !r.Doc.Pods.Pending() || r.Doc.Request.NoNotice() {
		return nil
	}
	instance, err := r.AWS.WithAttempts(1).Instance(ctx, r.Doc.Instance.ID)
	if err != nil {
		r.Logger().Warn("cannot read the instance of a Node that is not Ready", "error", cloud.Explain(err))
	} else if !instance.Up() {
		return step.StartOver(instance.ID + " is " + instance.State)
	}
	return nil
}

func (r *Run) readNode(ctx context.Context) error {
	node, err := r.Kube.Node(ctx, r.Doc.Node.Name)
	if err != nil {
		return err
	}
	if node == nil || node.UID != r.Doc.Node.UID {
		return r.nodeGone()
	}
	r.Node, r.nodeReadAt = node, r.Now()
	return nil
}

func (r *Run) nodeGone() error { return step.StartOver("node " + r.Doc.Node.Name + " is gone") }

// Deadline returns the earliest deadline that any event has put on the instance.
func (r *Run) Deadline() time.Time {
	if r.Node == nil || r.Doc.Instance.Terminated() {
		return r.Doc.Deadline
	}
	return timing.Earliest(r.Doc.Deadline, r.Node.Marks.Deadline(r.Node.BootID, r.Now()))
}

// GoesRegardless reports whether failing the drain would not save its pods.
func (r *Run) GoesRegardless() bool {
	d, traits := r.Doc, r.Doc.Request.Traits()
	interrupts := traits.Scheduled && !d.Request.NetworkMaintenance()
	return d.Action != config.ActionCordon && (traits.Involuntary || traits.Forces || interrupts || !r.Deadline().Equal(d.Deadline))
}

// DeadlineNear reports whether the pods can no longer wait for bookkeeping.
func (r *Run) DeadlineNear() bool {
	traits, late := r.Doc.Request.Traits(), timing.Near(r.Deadline(), r.Now())
	return r.Doc.Action != config.ActionCordon && (traits.Involuntary || traits.Forces || late)
}

// Record writes a result's Event, if it has one, on the Node. An Event is never worth a failed drain.
func (r *Run) Record(ctx context.Context, result stage.Result) {
	node := r.Doc.Node
	if result.Event == "" || node.UID == "" {
		return
	}
	err := r.SignIn(ctx)
	if err == nil {
		err = r.Kube.RecordOnNode(ctx, node.Name, node.UID, kube.Event{Reason: result.Event, Message: result.Summary, Warning: result.Warning})
	}
	if err != nil {
		r.Logger().Warn("cannot record an Event", "error", err)
	}
}

// Locate looks for the Node of the drain's instance in the given clusters, first under the name that the drain knows.
func (r *Run) Locate(ctx context.Context, machine kube.Machine, clusters []string) signin.Location {
	d := r.Doc
	machine.NodeName = cmp.Or(d.Node.Name, d.Request.Node)
	ours := d.Cluster != "" || d.Request.Cluster != "" || d.Request.Hook != "" || slices.Contains(r.Settings.Hooks.Groups, d.Instance.Group)
	return r.Clusters.Locate(ctx, signin.Query{Machine: machine, Clusters: clusters, Ours: ours})
}

// FindNode looks for the instance's Node, under whatever name, in each cluster that it may be in. If it
// finds none, doubt says why that may not mean that there is none.
func (r *Run) FindNode(ctx context.Context) (node *kube.Node, doubt, err error) {
	d := r.Doc
	found := r.Locate(ctx, kube.Machine{ID: d.Instance.ID, Zone: d.Instance.Zone, Type: d.Instance.Type}, d.Clusters())
	doubt, err = found.Unsure()
	return found.Node, doubt, err
}

// confirmNoNode is for a drain without a Node. One that registers meanwhile has no exclusion label, so
// a controller would put it back in its balancers as often as the drain took it out.
func (r *Run) confirmNoNode(ctx context.Context) error {
	node, _, err := r.FindNode(ctx)
	if node == nil {
		return err
	}
	return step.StartOver("the instance has registered node " + node.Name)
}
