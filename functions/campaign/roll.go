package campaign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignplan"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// refreshPoll is how soon a refresh is suspended for a pause, an alarm or the end of a window.
	refreshPoll = 20 * time.Second
	// reasonLag is how long after a cancel the guard may take to tag the group with its reason.
	reasonLag = 10 * time.Second
)

// prepareRefresh is StartBatch in a roll.
func (r *run) prepareRefresh(ctx context.Context) (stage.Result, error) {
	d, roll := r.Doc, &r.Doc.Roll
	group, err := r.AWS.GroupWithMembers(ctx, roll.Group)
	if err != nil {
		return stage.Result{}, err
	} else if group.Name == "" {
		d.Note("group " + roll.Group + " has been deleted")
		d.EndBatch()
		return stage.GoTo(stage.Plan, "the next group has been deleted"), nil
	}
	switch latest, err := r.AWS.Refresh(ctx, group.Name, ""); {
	case err != nil:
		return stage.Result{}, err
	case roll.Owns(latest, r.Now()):
		return stage.GoTo(stage.StartRefresh, "group "+group.Name+" has the refresh that was ordered"), nil
	case latest.Active():
		summary := fmt.Sprintf("waiting for refresh %s of group %s, which is %s, to end", latest.ID, group.Name, latest.Status)
		return stage.Repeat(d.PollAt(refreshPoll, r.Now()), summary), nil
	}
	if holder, err := r.hold(ctx, group, nil); err != nil || holder != "" {
		return stage.Repeat(d.PollAt(refreshPoll, r.Now()), "waiting for campaign "+holder+" to leave group "+group.Name), err
	}
	group.Suspended = without(group.Suspended, marks.HoldIn(group.Tags).Suspended)
	planned, err := r.planRefresh(ctx, group)
	if err == nil && !d.Watch.Open() {
		err = r.watchGroup(ctx, planned.Old)
	}
	if err != nil {
		return stage.Result{}, err
	}
	d.Order(group, planned.Old, planned.Plan, r.Now())
	// A refresh with nothing to replace still points the group at its version.
	if len(roll.Old) == 0 && planned.Version == "" {
		roll.Done = true
		return stage.GoOn("group " + group.Name + " has nothing to replace"), nil
	}
	return stage.GoTo(stage.StartRefresh, fmt.Sprintf("group %s has %d to replace", group.Name, len(planned.Old))), nil
}

func (r *run) planRefresh(ctx context.Context, group asg.Group) (planned campaignplan.Refresh, err error) {
	request, roll, reader := r.Doc.Request, &r.Doc.Roll, r.reader()
	if err := reader.CheckRoll(ctx, group); err != nil {
		return planned, err
	}
	if roll.BackFor != "" {
		// The old version has proved itself, and the new one is doing harm.
		request.To, request.SkipMatching, request.Soak, request.CanaryWait = campaign.TemplateVersion(roll.From), true, 0, new(config.Duration)
	}
	planned, err = reader.Refresh(ctx, group, request)
	if err == nil && request.Rollback && roll.BackFor == "" {
		roll.From = cmp.Or(roll.From, campaign.FormerVersion(group, planned.Version))
	}
	if err != nil || roll.Since.IsZero() || planned.SkipMatching {
		return planned, err
	}
	// An earlier refresh has replaced some. They can be left only if all the others are out of date.
	request.SkipMatching = true
	rest, err := reader.Refresh(ctx, group, request)
	missed := func(id string) bool { return slices.Contains(planned.Old, id) && !slices.Contains(rest.Old, id) }
	if _, refused := errors.AsType[campaignplan.Refusal](err); !refused && (err != nil || !slices.ContainsFunc(r.Doc.Left, missed)) {
		return rest, err
	}
	if roll.Replaced > 0 {
		r.Doc.Note("Auto Scaling cannot tell the new instances of group " + group.Name + " from the old, so it replaces them again")
	}
	return planned, nil
}

func (r *run) checkRefresh(ctx context.Context) (stage.Result, error) {
	roll := &r.Doc.Roll
	// The refresh is read first, so that the group shows all that it has done.
	found, err := r.AWS.Refresh(ctx, roll.Group, roll.RefreshID)
	if err != nil {
		return stage.Result{}, err
	}
	group, err := r.AWS.GroupWithMembers(ctx, roll.Group)
	if err != nil {
		return stage.Result{}, err
	}
	unknown := found.ID == "" && group.Name != "" && r.Now().Sub(roll.OrderedAt) < readLag
	var result stage.Result
	if found.Cancellable() || unknown {
		// This comes first, since nothing else keeps the refresh to its gates.
		result, err = r.pace(ctx, group)
	}
	if err != nil {
		return stage.Result{}, err
	}
	failed, err := r.countDepartures(ctx, group)
	switch {
	case err != nil || !result.IsZero():
		return result, err
	case found.Status == refresh.Successful && failed == "":
		return r.endRefresh(ctx, group)
	case found.Status == refresh.Successful:
		roll.Redriven = false
		stop := refresh.FailedDrain(failed)
		return stage.Result{}, failure.New(failure.DrainFailed, stop.Why, stop.Remedy)
	default:
		return r.stopped(ctx, group, found)
	}
}

// pace has the refresh guarded, and suspended for as long as a gate is closed or cannot be read.
func (r *run) pace(ctx context.Context, group asg.Group) (stage.Result, error) {
	d, roll, now := r.Doc, &r.Doc.Roll, r.Now()
	roll.Redriven = false
	halt, unread := r.halt(ctx)
	var processes []string
	if halt.Holds() || unread != nil {
		processes = refreshProcesses
	}
	holder, err := r.hold(ctx, group, processes)
	if err == nil && refresh.RollIn(group.Tags).RefreshID != roll.RefreshID {
		err = r.AWS.TagRoll(ctx, group.Name, refresh.Roll{RefreshID: roll.RefreshID})
	}
	summary := fmt.Sprintf("%s; group %s has %d to go", d.Progress(), group.Name, len(group.IDs(func(m asg.Member) bool {
		return slices.Contains(roll.Old, m.ID)
	})))
	switch {
	case err != nil || unread != nil:
		return stage.Result{}, cmp.Or(err, unread)
	case holder != "":
		return stage.Result{}, errors.New("campaign " + holder + " holds group " + group.Name)
	case halt.Holds():
		at := r.lookAgainAt(halt)
		// The drains that had begun go on, and one may yet stop the roll.
		if slices.ContainsFunc(group.Members, asg.Member.Leaving) {
			at = timing.Earliest(at, d.PollAt(haltPoll, now))
		}
		return stage.Repeat(at, summary+", and is "+halt.Why).Via(stage.WaitForGates), nil
	default:
		return stage.Repeat(timing.Earliest(d.PollAt(refreshPoll, now), now.Add(refreshPoll)), summary), nil
	}
}

// countDepartures takes in the drains of the old instances that have left. It returns one whose drain has failed, or "".
func (r *run) countDepartures(ctx context.Context, group asg.Group) (failed string, err error) {
	d := r.Doc
	going := slices.DeleteFunc(slices.Clone(d.Roll.Old), func(id string) bool { return group.Has(id) && !group.Member(id).Leaving() })
	if len(going) == 0 {
		return "", nil
	}
	drains, err := executions.List(ctx, r.AWS, r.Deployment.StateMachineARN, "", d.Roll.Since, r.Now())
	for _, id := range going {
		own := drains.OfHook(id)
		var last executions.Drain
		if len(own) > 0 {
			last = own[0]
		}
		switch {
		case err != nil || !r.HasTime():
			return failed, err
		case group.Has(id) && len(own) > 0 && last.Failed() && !drains.Interrupted(id):
			failed = id
		case group.Has(id) || last.Running():
		default:
			err = r.countDeparture(ctx, id, last)
		}
	}
	return failed, err
}

func (r *run) countDeparture(ctx context.Context, id string, last executions.Drain) (err error) {
	if last.Status == cloud.Succeeded {
		last, err = executions.Read(ctx, r.AWS, last.ARN)
		if err != nil {
			return err
		}
		r.count(last)
	} else {
		r.Doc.Note(id + " has left its group without a drain that finished: see `drainctl show " + id + "`")
	}
	r.Doc.Departed(id)
	r.Doc.MovedAt = r.Now()
	return nil
}

func (r *run) endRefresh(ctx context.Context, group asg.Group) (stage.Result, error) {
	d, roll := r.Doc, &r.Doc.Roll
	if slices.ContainsFunc(roll.Old, func(id string) bool { return !group.Has(id) || group.Member(id).Leaving() }) {
		return stage.Repeat(d.PollAt(refreshPoll, r.Now()), "waiting for the last drains of group "+group.Name), nil
	}
	if err := r.letGo(ctx); err != nil {
		return stage.Result{}, err
	}
	if why := roll.BackFor; why != "" {
		roll.NoRefresh()
		roll.BackFor = ""
		return stage.Result{}, failure.New(failure.RollStopped,
			"group "+group.Name+" was rolled back to version "+roll.From+", because "+why, rollFix)
	}
	for _, id := range roll.Old {
		d.PassBy(id, "was left in place by the refresh")
	}
	roll.Old, roll.Done = nil, true
	return stage.GoOn(d.Progress() + "; group " + group.Name + " is rolled"), nil
}

const rollFix = "remove the cause, and run `drainctl retry --all` for any drain that has failed"

// stopped is for a refresh that has ended before its time, or is about to.
func (r *run) stopped(ctx context.Context, group asg.Group, found refresh.Refresh) (stage.Result, error) {
	d, roll := r.Doc, &r.Doc.Roll
	var why string
	if tag := refresh.RollIn(group.Tags); tag.RefreshID == roll.RefreshID {
		why = tag.StoppedFor
	}
	if found.Status == refresh.Failed {
		why = "Auto Scaling failed its refresh: " + found.Reason
	}
	switch {
	case roll.Redriven || group.Name == "" || roll.RanOut(found, r.Now()):
		roll.NoRefresh()
		return stage.GoTo(stage.Plan, "the last refresh of group "+roll.Group+" has been stopped"), nil
	case why == "" && roll.StoppedAt.IsZero():
		roll.StoppedAt = r.Now()
		return stage.Repeat(r.Now().Add(reasonLag), "the refresh of group "+group.Name+" is "+found.Status), nil
	case why == "":
		return stage.Result{}, failure.New(failure.RollStopped,
			"someone has stopped the refresh of group "+group.Name+", which is "+cmp.Or(found.Status, "unknown"), "find out why")
	case d.MayRollBack():
		return r.rollBack(ctx, why)
	case roll.BackFor != "":
		return stage.Result{}, failure.New(failure.RollStopped,
			"the rollback of group "+group.Name+" was stopped, because "+why+". It began because "+roll.BackFor, rollFix)
	default:
		return stage.Result{}, failure.New(failure.RollStopped, "the roll of group "+group.Name+" was stopped, because "+why, rollFix)
	}
}

// rollBack starts a refresh to the old version. Auto Scaling's own rollback needs a group that names its version by number,
// and a refresh that has not ended, which the last look at the workloads comes after.
func (r *run) rollBack(ctx context.Context, why string) (stage.Result, error) {
	if err := r.letGo(ctx); err != nil {
		return stage.Result{}, err
	}
	roll := &r.Doc.Roll
	r.Doc.RollBack(why)
	return stage.GoTo(stage.Plan, "rolling group "+roll.Group+" back to version "+roll.From+", because "+why), nil
}
