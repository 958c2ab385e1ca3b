// The resolve function looks at the world: the hook, the instance, its cluster and its Node. A
// drain comes back here whenever what it knows may have stopped being true.
package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// maintenancePoll is how soon a window that AWS moved forward is noticed.
const maintenancePoll = 6 * time.Hour

type resolver struct {
	*step.Run
	clusters *signin.Clusters
	instance cloud.Instance
	group    cloud.Group
}

func main() {
	env := lambdaenv.Init()
	clusters := signin.New(env.Deployment, env.AWS)
	step.Serve(env, drain.ResolveNode, func(ctx context.Context, run *step.Run) error {
		r := &resolver{Run: run, clusters: clusters}
		run.Doc.ResolveAt = time.Time{}
		for _, look := range []func(context.Context) error{r.namedNode, r.readInstance, r.readHook, r.decide, r.awaitWindow, r.findNode} {
			if run.Doc.Outcome != "" || !run.Doc.ResolveAt.IsZero() {
				break
			}
			if err := look(ctx); err != nil {
				r.keepHookAlive(ctx)
				return err
			}
		}
		return nil
	})
}

// keepHookAlive stands in for readHook when a look before it fails: a short hook would lapse
// while EC2 is throttling.
func (r *resolver) keepHookAlive(ctx context.Context) {
	if request := r.Doc.Request; request.Hook == r.HookName() && r.Doc.Hook.BeatAt.Before(r.StartedAt) {
		_, _ = r.AWS.Heartbeat(ctx, cloud.ActionOf(request)) // the look's own error is the one to report
	}
}

func (r *resolver) readInstance(ctx context.Context) error {
	d := r.Doc
	var err error
	if r.instance, err = r.AWS.Instance(ctx, cmp.Or(d.Request.InstanceID, d.Instance.ID)); err != nil {
		return err
	}
	if d.Request.Trigger == trigger.Manual && r.instance.State == "unknown" && d.Instance.State == "" && d.Redrives == 0 {
		return failure.New(failure.BadInput, "EC2 knows no instance "+r.instance.ID+" in "+r.Region, "check the ID, the account and the region")
	}
	if r.group, err = r.AWS.Group(ctx, cmp.Or(d.Request.Group, r.instance.Group())); err != nil {
		return err
	}
	d.Instance = drain.Instance{ID: r.instance.ID, State: r.instance.State, Group: r.group.Name, VPC: r.instance.VPC, ReadAt: step.Now()}
	reason := ownership.LeftAlone(d.Request, r.Settings, r.instance.Tags, r.group.Name, r.group.Tags, r.instance.LaunchedAt, step.Now())
	switch {
	case reason == "" || d.Node.UID != "":
	case d.Request.Trigger == trigger.Manual:
		return failure.New(failure.BadInput, r.instance.ID+" is not ours to drain: "+reason, "name an instance of a cluster that this stack serves")
	case d.Request.Hook != r.Name:
		d.End(drain.Ignored, reason)
	}
	return nil
}

// readHook heartbeats, which is the only way to learn whether our hook holds the instance.
func (r *resolver) readHook(ctx context.Context) error {
	d := r.Doc
	if d.Request.Hook == "" {
		return nil
	}
	if d.Request.Hook != r.HookName() && d.Hook.Limit.IsZero() {
		d.End(drain.Ignored, "the hook "+d.Request.Hook+" is another party's")
		return nil
	}
	hooks, err := r.AWS.Hooks(ctx, d.Request.Group)
	if err != nil {
		return err
	}
	hook, held := hooks[d.Request.Hook]
	if held {
		if held, err = r.AWS.Heartbeat(ctx, cloud.ActionOf(d.Request)); err != nil {
			return err
		}
	}
	if held {
		d.Hold(hook.Timeout, step.Now())
		return nil
	}
	d.Hook.Held = false
	members, err := r.AWS.Memberships(ctx, r.instance.ID)
	if member, inGroup := members[r.instance.ID]; err == nil && r.instance.Up() && (!inGroup || member.State == cloud.InService) {
		d.End(drain.Withdrawn, r.instance.ID+" is not leaving its group: the event is out of date")
	}
	return err
}

func (r *resolver) decide(context.Context) error {
	d := r.Doc
	var badTag error
	if d.Action, badTag = d.Request.Action(r.Events, r.instance.Tags, r.group.Tags); badTag != nil {
		d.Note(badTag.Error())
	}
	cluster, tagged := ownership.ServedCluster(r.Settings, r.instance.Tags, r.group.Tags)
	switch {
	case cluster == "" && tagged && d.Node.UID == "":
		d.End(drain.Ignored, r.instance.ID+" belongs to another cluster")
	case d.Action == config.ActionIgnore:
		d.End(drain.Ignored, "the action for "+string(d.Request.Trigger)+" is ignore")
	case !r.instance.Up() && (d.Request.Trigger != trigger.StateChange || r.instance.State == "unknown"):
		d.End(drain.Gone, r.instance.ID+" is already "+r.instance.State)
	case r.instance.Up() && d.Request.Outlived(r.instance.LaunchedAt, step.Now()):
		d.End(drain.Withdrawn, r.instance.ID+" has outlived the event")
	case d.Instance.Terminated():
		d.Deadline = time.Time{} // nothing more can happen to it
	case d.Request.Involuntary():
		d.Deadline = d.Request.Deadline
	}
	d.Cluster = cmp.Or(d.Cluster, cluster)
	return nil
}

// awaitWindow puts a maintenance drain off until its lead time, and ends it if AWS has withdrawn it.
func (r *resolver) awaitWindow(ctx context.Context) error {
	d := r.Doc
	if d.Request.Trigger != trigger.Maintenance {
		return nil
	}
	window, err := r.AWS.MaintenanceWindow(ctx, r.instance.ID)
	if err != nil {
		return err
	}
	now, startAt := step.Now(), window.Add(-r.Events.MaintenanceLeadTime.Std())
	switch {
	case window.IsZero() && d.Deadline.IsZero() && now.Sub(d.Request.Time) < time.Minute:
		d.ResolveAt, d.Summary = d.ShortPollAt(d.StartedAt, now), "waiting for EC2 to list the maintenance that Health announced"
	case window.IsZero():
		d.End(drain.Withdrawn, "AWS no longer plans maintenance for "+r.instance.ID)
	case now.Before(startAt):
		d.Deadline = window
		d.Postpone(timing.Earliest(startAt, now.Add(maintenancePoll)))
		d.Summary = fmt.Sprintf("waiting until %s: the maintenance window opens at %s", display.Stamp(startAt), display.Stamp(window))
	case window.After(now):
		d.Deadline = window
	case !d.Deadline.After(now):
		// The window is open, so the maintenance may come at any moment.
		d.Deadline = now.Add(timing.SpotNotice)
	}
	return nil
}
