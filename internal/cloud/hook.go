package cloud

import (
	"context"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Hook is a lifecycle hook of a group.
type Hook struct {
	Name          string
	Launch        bool
	Timeout       time.Duration
	DefaultResult string
	// Metadata is free text, which AWS repeats in the hook's events.
	Metadata string
	// Target is the queue or topic that the hook notifies. PutHook sets none.
	Target string
}

const (
	launching   = "autoscaling:EC2_INSTANCE_LAUNCHING"
	terminating = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// Transition returns AWS's name for the moment at which the hook fires.
func (h Hook) Transition() string {
	if h.Launch {
		return launching
	}
	return terminating
}

// Hooks reads a group's hooks, by name. A group that is gone has none.
func (a *Account) Hooks(ctx context.Context, group string) (map[string]Hook, error) {
	input := &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group}
	output, err := autoscaling.NewFromConfig(a.config).DescribeLifecycleHooks(ctx, input)
	if invalid(err, "not found") {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	hooks := map[string]Hook{}
	for _, hook := range output.LifecycleHooks {
		name := aws.ToString(hook.LifecycleHookName)
		hooks[name] = Hook{
			Name: name, Launch: aws.ToString(hook.LifecycleTransition) == launching, Timeout: seconds(hook.HeartbeatTimeout),
			DefaultResult: aws.ToString(hook.DefaultResult), Metadata: aws.ToString(hook.NotificationMetadata),
			Target: aws.ToString(hook.NotificationTargetARN),
		}
	}
	return hooks, nil
}

// PutHook makes or updates a hook.
func (a *Account) PutHook(ctx context.Context, group string, hook Hook) error {
	_, err := autoscaling.NewFromConfig(a.config).PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
		AutoScalingGroupName: &group, LifecycleHookName: &hook.Name, LifecycleTransition: new(hook.Transition()),
		HeartbeatTimeout: new(int32(hook.Timeout / time.Second)), DefaultResult: &hook.DefaultResult, NotificationMetadata: &hook.Metadata,
	})
	return err
}

// DeleteHook removes a hook. AWS abandons the launches that it holds, so complete those first.
func (a *Account) DeleteHook(ctx context.Context, group, name string) error {
	_, err := autoscaling.NewFromConfig(a.config).DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{
		AutoScalingGroupName: &group, LifecycleHookName: &name,
	})
	if invalid(err, "no lifecycle hook found") || invalid(err, "not found") {
		return nil
	}
	return err
}

// Action is one hook's hold on one instance. It goes by instance and not by token, so that drains
// which the sweep starts, and drainctl, can name it too.
type Action struct{ Group, Hook, InstanceID string }

// ActionOf returns the action of a hook's request.
func ActionOf(request trigger.Request) Action {
	return Action{request.Group, request.Hook, request.InstanceID}
}

// Heartbeat restarts the action's timeout, and reports whether the action exists. Once the group
// has been deleted it may be Denied, since the grant goes by the group's tags.
func (a *Account) Heartbeat(ctx context.Context, action Action) (bool, error) {
	_, err := autoscaling.NewFromConfig(a.config).RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &action.Group, LifecycleHookName: &action.Hook, InstanceId: &action.InstanceID,
	})
	return actionExisted(err)
}

// Complete ends the action, and reports whether it existed.
func (a *Account) Complete(ctx context.Context, action Action, result string) (bool, error) {
	_, err := autoscaling.NewFromConfig(a.config).CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &action.Group, LifecycleHookName: &action.Hook, InstanceId: &action.InstanceID, LifecycleActionResult: &result,
	})
	if Denied(err) {
		// The grant goes by the group's tags, and a group that has been deleted has none.
		if waits, unread := a.Waits(ctx, action.InstanceID); !waits && unread == nil {
			return false, nil
		}
	}
	return actionExisted(err)
}

// Waits reads whether an instance waits on a hook.
func (a *Account) Waits(ctx context.Context, instanceID string) (bool, error) {
	members, err := a.Memberships(ctx, instanceID)
	return members[instanceID].Waits(), err
}

func actionExisted(err error) (bool, error) {
	if invalid(err, "no active lifecycle action") || invalid(err, "not found") {
		return false, nil
	}
	return err == nil, err
}

// invalid reads the message, because Auto Scaling has one code for every kind of "no such thing".
func invalid(err error, phrase string) bool {
	return Invalid(err) && strings.Contains(strings.ToLower(err.Error()), phrase)
}
