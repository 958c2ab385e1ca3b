// Package dispatch starts one named execution for each instance of ours that an event names.
// It exists because an EventBridge rule cannot name an execution. An error sends the event, after
// Lambda's retries, to the dead-letter queue.
package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/event"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/launch"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// ownershipTimeout keeps a throttled EC2 from using up a spot notice.
const ownershipTimeout = 3 * time.Second

// Serve answers invocations until the process ends.
func Serve() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, raw json.RawMessage) (any, error) {
		return dispatch(ctx, env, raw)
	})
}

func dispatch(ctx context.Context, env *lambdaenv.Env, raw json.RawMessage) (any, error) {
	raw, again := unwrap(raw)
	requests, err := event.Read(raw, env.Deployment.Region)
	if err != nil {
		return nil, failure.New(failure.BadInput, err.Error(), "find the event in the dead-letter queue")
	}
	// One budget for all of a Health event's instances: those left over are started unread.
	readCtx, cancel := context.WithTimeout(ctx, ownershipTimeout)
	defer cancel()
	for _, request := range requests {
		if again && started(readCtx, env, request) {
			continue
		}
		log := env.Log.With("instance", request.InstanceID, "trigger", request.Trigger)
		reason, readErr := whyNotOurs(readCtx, env, request)
		if readErr != nil {
			log.Warn("cannot read whose instance this is, so the execution will decide", "error", readErr)
		} else if reason != "" {
			log.Info("left alone: " + reason)
			continue
		}
		for _, each := range perWindow(readCtx, env, request) {
			err = errors.Join(err, start(ctx, env, each))
		}
	}
	return nil, err
}

// unwrap returns the event, and whether it is a notice that its state machine delivers again.
func unwrap(raw json.RawMessage) (json.RawMessage, bool) {
	var delivery struct{ Again json.RawMessage }
	if json.Unmarshal(raw, &delivery) != nil || delivery.Again == nil {
		return raw, false
	}
	return delivery.Again, true
}

// started spares EC2, whose rate the drains of a burst need, a second reading of the instance. In doubt it says no.
func started(ctx context.Context, env *lambdaenv.Env, request trigger.Request) bool {
	execution, err := env.AWS.WithAttempts(1).Execution(ctx, cloud.ExecutionARN(env.Deployment.StateMachineARN, request.ExecutionName()))
	return err == nil && execution.Status != ""
}

func whyNotOurs(ctx context.Context, env *lambdaenv.Env, request trigger.Request) (string, error) {
	switch {
	case request.Trigger == trigger.Launch && (!env.Deployment.Launch.Enabled || request.Hook != config.LaunchName(env.Deployment.Name)),
		request.Trigger == trigger.Termination && request.Hook != env.Deployment.HookName() && !env.Deployment.Observes():
		return "the hook is another party's", nil
	case request.Trigger == trigger.Launch:
		return "", nil
	}
	instance, err := env.AWS.Instance(ctx, request.InstanceID)
	if err != nil {
		return "", err
	}
	group, err := env.AWS.Group(ctx, cmp.Or(request.Group, instance.Group()))
	if err != nil {
		return "", err
	}
	settings := ownership.SettingsOf(env.Deployment.Settings, instance.In(group))
	if request.LeavesHook(settings, instance.In(group)) && !settings.Observes() {
		return "the action for termination is ignore, and the hook is not the stack's own", nil
	}
	return ownership.LeftAlone(request, settings, instance.In(group), instance.LaunchedAt, env.Now()), nil
}

// perWindow turns a maintenance request into one for each window that EC2 lists. If EC2 lists none
// yet, or does not answer, the sweep starts the drain when the window is due.
func perWindow(ctx context.Context, env *lambdaenv.Env, request trigger.Request) []trigger.Request {
	if !request.Traits().Scheduled {
		return []trigger.Request{request}
	}
	request.Time = env.Now()
	schedule, err := env.AWS.Schedule(ctx, request.InstanceID)
	if err != nil {
		env.Log.Warn("cannot read the instance's schedule", "instance", request.InstanceID, "error", err)
	}
	var requests []trigger.Request
	for _, window := range schedule.Starts(request.Time) {
		request.Window = window
		requests = append(requests, request)
	}
	return requests
}

func start(ctx context.Context, env *lambdaenv.Env, request trigger.Request) error {
	// Lambda's own retry would come a minute later.
	aws, name := env.AWS.WithAttempts(20), request.ExecutionName()
	env.Log.Info("starting an execution", "instance", request.InstanceID, "execution", name)
	if request.Trigger == trigger.Launch {
		return aws.Start(ctx, config.LaunchName(env.Deployment.StateMachineARN), name, launch.Document{
			Summary: "asked to hold " + request.InstanceID + " until its Node is Ready", Version: drain.Version, Request: request,
		})
	}
	return aws.Start(ctx, env.Deployment.StateMachineARN, name, drain.New(request))
}
