package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// secondLook gives an event that is only on its way the time to start its own execution.
const secondLook = 3 * time.Second

func tend(ctx context.Context, env *lambdaenv.Env, waiters []waiter) error {
	var err error
	for look := 1; len(waiters) > 0; look++ {
		executions, listErr := env.AWS.Executions(ctx, env.Deployment.StateMachineARN, "", env.Now().Add(-timing.LongestHook))
		if listErr != nil {
			return errors.Join(err, listErr)
		}
		var unattended []waiter
		for _, w := range waiters {
			drains := w.drains(executions)
			switch {
			case slices.ContainsFunc(drains, func(e cloud.Execution) bool { return e.Status == cloud.Running }):
			case len(drains) > 0 && drains[0].Failed():
				err = errors.Join(err, w.afterFailure(ctx, env, drains[0]))
			case look == 1:
				unattended = append(unattended, w)
			default:
				err = errors.Join(err, w.start(ctx, env, trigger.Termination, env.Now()))
			}
		}
		if waiters = unattended; len(waiters) > 0 {
			if asleep := env.SleepUntil(ctx, env.Now().Add(secondLook)); asleep != nil {
				return errors.Join(err, asleep)
			}
		}
	}
	return err
}

// drains returns the executions for this stay on the hook, the one that stopped last first.
func (w waiter) drains(executions []cloud.Execution) []cloud.Execution {
	var drains []cloud.Execution
	for _, execution := range executions {
		id, kind, _ := trigger.ParseExecutionName(execution.Name)
		if id == w.InstanceID && (kind == trigger.Termination || kind == trigger.Final) && (execution.Status == cloud.Running || execution.StoppedAt.After(w.since)) {
			drains = append(drains, execution)
		}
	}
	slices.SortFunc(drains, func(a, b cloud.Execution) int { return b.StoppedAt.Compare(a.StoppedAt) })
	return drains
}

func (w waiter) afterFailure(ctx context.Context, env *lambdaenv.Env, failed cloud.Execution) error {
	log := env.Log.With("instance", w.InstanceID, "execution", failed.Name)
	if _, kind, _ := trigger.ParseExecutionName(failed.Name); kind == trigger.Final {
		log.Warn("the last drain failed too: releasing the instance undrained")
		_, err := env.AWS.Complete(ctx, w.Action, drain.ResultContinue)
		return err
	}
	w.since = timing.Earliest(w.since, failed.StartedAt)
	until := timing.HoldUntil(failed.StoppedAt, env.Deployment.Drain.HoldFor.Std(), timing.HookLimit(w.since, w.timeout))
	if !env.Now().Before(until) {
		return w.start(ctx, env, trigger.Final, failed.StoppedAt)
	}
	log.Info("holding the instance of a failed drain", "until", until)
	_, err := env.AWS.Heartbeat(ctx, w.Action)
	return err
}

// start heartbeats first, to learn whether it is our hook that holds the instance.
func (w waiter) start(ctx context.Context, env *lambdaenv.Env, kind trigger.Trigger, namedAt time.Time) error {
	if held, err := env.AWS.Heartbeat(ctx, w.Action); !held {
		return err
	}
	request := trigger.Request{Trigger: kind, InstanceID: w.InstanceID, Group: w.Group, Hook: w.Hook, Detail: "sweep", Time: namedAt}
	name := request.ExecutionName()
	// Nobody has heartbeated a lost event's hook, so it began no more than one timeout ago.
	if request.Time = w.since; w.since.IsZero() {
		request.Time = env.Now().Add(-w.timeout)
	}
	env.Log.Info("starting an execution", "instance", w.InstanceID, "execution", name)
	return env.AWS.Start(ctx, env.Deployment.StateMachineARN, name, drain.New(request))
}
