package refresh

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// reasonStays is how long after a roll's end its tag still says why it was stopped, for drainctl to read.
const reasonStays = 30 * time.Second

// mostReceipts bounds those that a run reads, from the latest on.
const mostReceipts = 50

func (g *watched) guarded(env *lambdaenv.Env) bool {
	return !g.unread && g.refresh.Guarded(env.Deployment.Settings, g.Tags)
}

func (g *watched) stopForFailedDrain(ctx context.Context, env *lambdaenv.Env) error {
	draining := g.fleet.IDs(func(m asg.Member) bool { return m.Terminating() || m.GetsNewRootVolume() })
	if !g.guarded(env) || len(draining) == 0 {
		return nil
	}
	drains, err := g.drains(ctx, env)
	// One that has been redriven is running or has succeeded, so only failures that still stand count.
	for _, d := range drains {
		if d.Failed() && slices.Contains(draining, d.InstanceID) {
			return g.stop(ctx, env, refresh.FailedDrain(d.InstanceID))
		}
	}
	return err
}

// drains returns the termination drains, of any group, that were active during the refresh. It leaves out those of
// instances that AWS took anyway: they had no time, whatever the image.
func (g *watched) drains(ctx context.Context, env *lambdaenv.Env) (executions.Drains, error) {
	all, err := executions.List(ctx, env.AWS, env.Deployment.StateMachineARN, "", g.refresh.StartedAt, env.Now())
	return all.Where(func(d executions.Drain) bool {
		return d.Trigger == trigger.Termination && !all.Interrupted(d.InstanceID)
	}), err
}

func (g *watched) stopForNodes(ctx context.Context, env *lambdaenv.Env, found survey) error {
	hook, now := env.Deployment.Launch, env.Now()
	if !found.hasNodes && g.refresh.MayJoinNoCluster(g.fleet, hook, now) {
		return nil
	}
	return g.stop(ctx, env, g.refresh.TakesNoPods(g.fleet, found.joined, hook, now))
}

// stopForPods reads receipts only if a pod is overdue, and the cluster does not show whose doing that is.
func (g *watched) stopForPods(ctx context.Context, env *lambdaenv.Env, moves refresh.Moves) error {
	if stop := moves.NotLanding(nil); stop.Why != "" || len(moves.Overdue()) == 0 || !g.guarded(env) {
		return g.stop(ctx, env, stop)
	}
	drains, err := g.drains(ctx, env)
	if err != nil {
		return err
	}
	drains = drains.Where(func(d executions.Drain) bool {
		return d.Status == cloud.Succeeded && !d.StartedAt.Before(g.refresh.StartedAt)
	})
	var reports []refresh.Report
	for _, listed := range drains[:min(len(drains), mostReceipts)] {
		d, err := executions.Read(ctx, env.AWS, listed.ARN)
		if err != nil {
			return err
		}
		if receipt := d.Receipt(); receipt.Group == g.Name {
			reports = append(reports, refresh.Report{InstanceID: d.InstanceID, NotLanded: receipt.NotLanded})
		}
	}
	return g.stop(ctx, env, moves.NotLanding(reports))
}

// stop cancels the refresh, if there is a reason and that is ours to do. Only the run whose cancel
// has taken effect notifies.
func (g *watched) stop(ctx context.Context, env *lambdaenv.Env, stop refresh.Stop) error {
	if stop.Why == "" || !g.guarded(env) {
		return nil
	}
	// A cancel names no refresh, and since this one was read another may have taken its place.
	if now, err := env.AWS.Refresh(ctx, g.Name, ""); err != nil || now.ID != g.refresh.ID || now.Status != refresh.InProgress {
		return err
	}
	cancel := env.AWS.CancelRefresh
	// A blocked drain can last for days, and the campaign's rollback may be what unblocks it.
	if marks.HoldIn(g.Tags).RollsBack {
		cancel = env.AWS.CancelRefreshAtOnce
	}
	cancelled, err := cancel(ctx, g.Name)
	if !cancelled {
		return err
	}
	g.refresh.Status, g.roles = refresh.Cancelling, nil
	env.Log.Warn("cancelled an instance refresh: "+stop.Why, "group", g.Name, "refresh", g.refresh.ID)
	// Whoever started the refresh, `drainctl roll` may be following it.
	roll := refresh.Roll{RefreshID: g.refresh.ID, StoppedFor: stop.Why}
	g.Tags[marks.TagRoll] = roll.String()
	err = env.AWS.TagRoll(ctx, g.Name, roll)
	notice := map[string]refresh.Notice{"refresh": {Group: g.Name, Stop: stop}}
	return errors.Join(err, env.AWS.Invoke(ctx, config.FunctionName(env.Deployment.Name, "notify"), notice, new(json.RawMessage)))
}

// forgetRoll takes the tag of a roll that is over off its group.
func (g *watched) forgetRoll(ctx context.Context, env *lambdaenv.Env, regardless bool) (err error) {
	roll, tagged := refresh.RollIn(g.Tags), g.refresh
	// A campaign may sleep for an hour, and has yet to read why its refresh was stopped.
	if roll.RefreshID == "" || g.unread || marks.HoldIn(g.Tags).RefreshID == roll.RefreshID && !regardless {
		return nil
	}
	if tagged.ID != roll.RefreshID && !regardless {
		// Reads lag, so a refresh that Auto Scaling does not know may be one that has only just started.
		tagged, err = env.AWS.Refresh(ctx, g.Name, roll.RefreshID)
		if err != nil || tagged.ID == "" {
			return err
		}
	}
	if !regardless && (tagged.Active() || roll.StoppedFor != "" && env.Now().Sub(tagged.EndedAt) < reasonStays) {
		return nil
	}
	return env.AWS.UntagRoll(ctx, g.Name, roll)
}
