// Package campaignaction takes the steps of a campaign that cannot be undone. Its role is the only one that may run a
// document, reboot or terminate. It decides nothing: it carries out the orders of a look that was made just before.
package campaignaction

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignstep"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

var steps = campaignstep.Steps{stage.Finish: finish, stage.StartRefresh: startRefresh}

// Serve answers invocations until the process ends.
func Serve() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, in campaignstep.Input) (*campaign.Document, error) {
		return steps.Handle(ctx, env, in)
	})
}

func finish(ctx context.Context, run *campaignstep.Run) (stage.Result, error) {
	b := &run.Doc.Batch
	if !b.OrdersStand(run.Now()) {
		return stage.GoOn("the last look is too old to act on").WithoutTrying(), nil
	}
	var done []string
	for i := range b.Members {
		m := &b.Members[i]
		if !b.Due(*m) || !run.HasTime() {
			continue
		}
		act := map[campaign.Phase]action{campaign.Running: runDocument, campaign.Rebooting: reboot, campaign.Terminating: terminate}[m.Order]
		if err := act(ctx, run, m); err != nil {
			return stage.Result{}, err
		}
		if !m.Failed {
			m.Enter(m.Order, run.Now())
			done = append(done, display.Node(m.Node)+" is "+string(m.Phase))
		}
	}
	return stage.GoOn(strings.Join(append(done, run.Doc.Progress()), "; ")), nil
}

// action must do no harm if it has been done before.
type action func(context.Context, *campaignstep.Run, *campaign.Member) error

// runDocument gives the command its drain's name for a comment, since Systems Manager has no other way to find one again.
func runDocument(ctx context.Context, run *campaignstep.Run, m *campaign.Member) error {
	d := run.Doc
	sent, err := run.AWS.Command(ctx, m.InstanceID, m.Drain, d.Watch.Since.Add(-time.Minute))
	if err != nil || sent.ID != "" {
		return err
	}
	_, err = run.AWS.SendCommand(ctx, m.InstanceID, d.Request.Run, d.Request.DocumentParameters(), m.Drain)
	if cloud.CommandRefused(err) {
		d.Batch.Fail(m, failure.New(failure.DocumentFailed,
			fmt.Sprintf("%s cannot be run on node %s, which stays cordoned: %s", d.Request.Run, m.Node, failure.Of(cloud.Explain(err)).What),
			"check the document's name and parameters, and that the instance's SSM agent is online"))
		return nil
	}
	return err
}

func reboot(ctx context.Context, run *campaignstep.Run, m *campaign.Member) error {
	err := run.AWS.Reboot(ctx, m.InstanceID)
	m.Twice = m.Twice || err != nil || run.Doc.Batch.MayBeRepeating(run.Now())
	return err
}

func terminate(ctx context.Context, run *campaignstep.Run, m *campaign.Member) error {
	members, err := run.AWS.Memberships(ctx, m.InstanceID)
	if member, inGroup := members[m.InstanceID]; err != nil || !inGroup || member.Leaving() {
		return err
	}
	_, err = run.AWS.WithAttempts(1).Terminate(ctx, m.InstanceID, run.Doc.Request.Decrement)
	return explainRefusal(err, "change what it names in group "+m.Group)
}

func startRefresh(ctx context.Context, run *campaignstep.Run) (stage.Result, error) {
	roll := &run.Doc.Roll
	latest, err := run.AWS.Refresh(ctx, roll.Group, "")
	switch {
	case err != nil:
		return stage.Result{}, err
	case roll.Owns(latest, run.Now()):
		roll.RefreshID = latest.ID
	case latest.Active() || !roll.OrderStands(run.Now()):
		return stage.GoTo(stage.Plan, "the last look is too old to start a refresh on").WithoutTrying(), nil
	default:
		roll.RefreshID, err = run.AWS.StartRefresh(ctx, roll.Group, roll.Plan)
	}
	if cloud.Denied(err) && roll.Plan.Version != "" {
		problem := failure.Of(cloud.Explain(err))
		return stage.Result{}, failure.New(problem.Name, problem.What,
			"list the role of the launch template's instance profile in campaigns.nodeRoles, and deploy")
	}
	summary := "started instance refresh " + roll.RefreshID + " of group " + roll.Group
	return stage.GoOn(summary), explainRefusal(err, "change what it names in group "+roll.Group)
}

// explainRefusal keeps a campaign from waiting for Auto Scaling to change its mind.
func explainRefusal(err error, fix string) error {
	if cloud.Invalid(err) {
		return failure.New(failure.RequestRefused, failure.Of(cloud.Explain(err)).What, fix)
	}
	return err
}
