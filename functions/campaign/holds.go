package campaign

import (
	"context"
	"slices"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/marks"
)

// A suspended refresh goes on where it stood. A new one could not always tell what the last has replaced.
var refreshProcesses = []string{"InstanceRefresh"}

// processesToHold returns those of a group that would work against what follows a drain.
func processesToHold(request campaign.Request) []string {
	switch {
	case request.Then == campaign.Reboot:
		// These would replace an instance that is down. Standby would keep them from that one instance, but it changes the
		// group's capacity, which fails at its minimum size and confuses an autoscaler.
		return []string{"HealthCheck", "ReplaceUnhealthy"}
	case request.Decrement:
		// This would refill each zone that has been emptied, with instances that the campaign does not know.
		return []string{"AZRebalance"}
	default:
		return nil
	}
}

func (r *run) isOurs(hold marks.Hold) bool {
	return hold.Stack == r.Deployment.Name && hold.Campaign == r.Doc.Name
}

// otherHolder names the running campaign that has the group, unless that is this one.
func (r *run) otherHolder(ctx context.Context, group asg.Group) (string, error) {
	hold := marks.HoldIn(group.Tags)
	if hold.Campaign == "" || r.isOurs(hold) {
		return "", nil
	}
	if running, err := isRunning(ctx, r.Env, hold.Stack, hold.Campaign); err != nil || !running {
		return "", err
	}
	return hold.Campaign, nil
}

func (r *run) refuseIfHeld(ctx context.Context, group asg.Group) error {
	holder, err := r.otherHolder(ctx, group)
	if holder != "" {
		return taken("group "+group.Name, holder)
	}
	return err
}

// hold has exactly the given processes suspended for us, or returns the campaign that is in the way. One that someone else has
// suspended stays theirs. The tag is written before a suspension and after its end, so a step that dies leaves none unrecorded.
func (r *run) hold(ctx context.Context, group asg.Group, processes []string) (holder string, err error) {
	d, had := r.Doc, marks.HoldIn(group.Tags)
	holder, err = r.otherHolder(ctx, group)
	if err != nil || holder != "" {
		return holder, err
	}
	if had.Campaign != "" && !r.isOurs(had) {
		// The group is read afresh at the next look.
		return had.Campaign, r.AWS.Release(ctx, group.Name, had, r.Now())
	}
	want := marks.Hold{Stack: r.Deployment.Name, Campaign: d.Name, RefreshID: d.Roll.RefreshID, RollsBack: d.MayRollBack()}
	if d.Request.Then == campaign.Roll && want.RefreshID == "" {
		want.OrderedAt = r.Now()
	}
	running := without(processes, group.Suspended)
	want.Suspended = without(processes, without(group.Suspended, had.Suspended))
	if !slices.Contains(d.Held, group.Name) {
		d.Held = append(d.Held, group.Name)
	}
	if err := r.AWS.Resume(ctx, group.Name, without(had.Suspended, processes)); err != nil {
		return "", err
	}
	if want.String() != group.Tags[marks.TagCampaign] {
		if err := r.AWS.TagHold(ctx, group.Name, want); err != nil {
			return "", err
		}
	}
	return "", r.AWS.Suspend(ctx, group.Name, running)
}

func without(list, others []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return slices.Contains(others, item) })
}

// letGo ends our holds, but for those on the groups that still need them. A group that shrinks does until the end.
func (r *run) letGo(ctx context.Context, needed ...string) error {
	if r.Doc.Request.Decrement {
		return nil
	}
	for _, name := range without(r.Doc.Held, needed) {
		group, err := r.AWS.Group(ctx, name)
		if hold := marks.HoldIn(group.Tags); err == nil && r.isOurs(hold) {
			err = r.AWS.Release(ctx, name, hold, r.Now())
		}
		if err != nil {
			return err
		}
		r.Doc.Held = without(r.Doc.Held, []string{name})
	}
	return nil
}
