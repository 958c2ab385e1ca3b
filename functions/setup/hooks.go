package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-lambda-go/cfn"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/hooks"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// destroyWait is how long running drains get to end. The function itself has 15 minutes.
const destroyWait = 10 * time.Minute

// install reads the settings from the event: during a rollback, the function's own may still be
// those that are being undone.
func install(ctx context.Context, env *lambdaenv.Env, event cfn.Event) (map[string]any, error) {
	settings, err := settingsIn(event.ResourceProperties)
	if err != nil {
		return nil, failure.New(failure.BadInput, "the settings cannot be read: "+err.Error(), "correct them")
	}
	deployment := env.Deployment
	deployment.Settings = settings
	groups, err := env.AWS.Groups(ctx)
	if err != nil {
		return nil, err
	}
	letIn, err := hooks.LetIn(ctx, env.AWS, deployment)
	if err != nil {
		return nil, err
	}
	plan := hooks.Plan{Deployment: deployment, Groups: groups, LetIn: letIn}
	var hooked []string
	for _, group := range plan.Groups {
		if event.RequestType == cfn.RequestCreate && !plan.Selects(group) {
			continue
		}
		present, err := env.AWS.Hooks(ctx, group.Name)
		if err == nil {
			err = reconcile(ctx, env, plan, group, present)
		}
		if err != nil {
			return nil, err
		}
		if plan.Selects(group) && plan.Answers(group, present) {
			hooked = append(hooked, group.Name)
		}
	}
	return map[string]any{"Groups": describe(hooked, plan.Deployment)}, nil
}

func settingsIn(properties map[string]any) (config.Settings, error) {
	settings := config.Defaults()
	err := json.Unmarshal(fmt.Append(nil, properties["Settings"]), &settings)
	return settings, err
}

// reconcile leaves it to the sweep to remove a hook that holds an instance, as long as the new
// settings let its drain finish. The roles reach no group that hooks.groups leaves out.
func reconcile(ctx context.Context, env *lambdaenv.Env, plan hooks.Plan, group asg.Group, present map[string]cloud.Hook) error {
	d, changes := plan.Deployment, plan.Changes(group, present)
	answered := slices.IndexFunc(changes, func(c hooks.Change) bool { return c.Remove && c.Hook.Name == d.HookName() })
	if answered >= 0 && len(d.Hooks.Groups) == 0 && ownership.ServesGroup(d.Settings, group) {
		waiting, err := env.AWS.Waiting(ctx, group)
		if err != nil {
			return err
		}
		if len(waiting) > 0 {
			changes = slices.Delete(changes, answered, answered+1)
		}
	}
	return hooks.Apply(ctx, env.AWS, group, present, changes)
}

// describe stays well under the 4 KB that a custom resource may answer.
func describe(hooked []string, d config.Deployment) string {
	if len(hooked) == 0 {
		return "WARNING: no Auto Scaling group has the hook " + d.HookName() + ", so no scale-in is drained yet. " +
			"Groups need the tag kubernetes.io/cluster/NAME; EKS managed node groups need hooks.managedNodeGroups. " +
			"For any other cause, run drainctl doctor."
	}
	slices.Sort(hooked)
	return display.Plain(strings.Join(hooked, ", "), 1000)
}

// uninstall runs after the sweep is deleted, and before anything that a drain needs.
func uninstall(ctx context.Context, env *lambdaenv.Env) error {
	stopCampaigns(ctx, env)
	running, err := awaitDrains(ctx, env)
	if err != nil {
		env.Log.Warn("cannot wait for running drains", "error", err)
	}
	groups, err := env.AWS.Groups(ctx)
	plan := hooks.Plan{Deployment: env.Deployment, Groups: groups}
	for _, group := range groups {
		// After a change to observe mode, no other role may still end a campaign's refresh, which would go on with no drains.
		if hold := marks.HoldIn(group.Tags); hold.Stack == env.Deployment.Name {
			err = errors.Join(err, env.AWS.Release(ctx, group.Name, hold, env.Now()))
		}
		err = errors.Join(err, leave(ctx, env, plan, group))
	}
	if env.Deployment.Observes() {
		return err // The stack stays, and has only changed its mode.
	}
	// The cluster may be gone already, and that must not keep the stack from going.
	refresh := config.FunctionName(env.Deployment.Name, "refresh")
	if failed := env.AWS.WithAttempts(2).Invoke(ctx, refresh, map[string]bool{"uninstall": true}, new(json.RawMessage)); failed != nil {
		env.Log.Warn("cannot take the marks of instance refreshes off", "error", failed)
	}
	// A step that was running at the first call may have marked a Node again.
	stopCampaigns(ctx, env)
	return errors.Join(err, stopAll(ctx, env, running))
}

// stopCampaigns also takes their marks off. As with those of refreshes, a failure must not keep the stack from going.
func stopCampaigns(ctx context.Context, env *lambdaenv.Env) {
	function := config.FunctionName(env.Deployment.Name, stage.CampaignFunction)
	if err := env.AWS.WithAttempts(2).Invoke(ctx, function, map[string]bool{"uninstall": true}, new(json.RawMessage)); err != nil {
		env.Log.Warn("cannot stop the campaigns, and take their marks off", "error", err)
	}
}

// stopAll is needed because a state machine is not deleted while one of its executions sleeps.
func stopAll(ctx context.Context, env *lambdaenv.Env, running []cloud.Execution) (err error) {
	for _, execution := range running {
		err = errors.Join(err, env.AWS.Stop(ctx, execution.ARN, "The stack is being deleted."))
	}
	return err
}

// leave takes our hooks off a group. From a hook that stays, it releases the instances that were
// ours to release.
func leave(ctx context.Context, env *lambdaenv.Env, plan hooks.Plan, group asg.Group) error {
	present, err := env.AWS.Hooks(ctx, group.Name)
	if err != nil {
		return err
	}
	err = hooks.Apply(ctx, env.AWS, group, present, plan.Removals(group, present))
	meantForUs := plan.Deployment.Hooks.Name != "" || ownership.ByClusterAPI(group.Tags)
	if err != nil || !meantForUs || !plan.Keeps(group) || !plan.Answers(group, present) {
		return err
	}
	ids, err := env.AWS.Waiting(ctx, group)
	if err != nil {
		return err
	}
	instances, err := env.AWS.Instances(ctx, ids)
	if err != nil {
		return err
	}
	hook := present[plan.Deployment.HookName()]
	ids = slices.DeleteFunc(ids, func(id string) bool { return plan.LeavesToOthers(group, hook, instances[id]) })
	return hooks.Release(ctx, env.AWS, group.Name, hook.Name, ids)
}

// awaitDrains returns the executions that still run when the wait ends. It does not wait for
// maintenance, which may be weeks away.
func awaitDrains(ctx context.Context, env *lambdaenv.Env) ([]cloud.Execution, error) {
	for giveUpAt := env.Now().Add(destroyWait); ; <-env.Clock.After(poll) {
		running, err := env.AWS.Executions(ctx, env.Deployment.StateMachineARN, cloud.Running, time.Time{})
		draining := slices.ContainsFunc(running, func(execution cloud.Execution) bool {
			return executions.Of(execution).Trigger != trigger.Maintenance
		})
		if err != nil || !draining || env.Now().After(giveUpAt) {
			return running, err
		}
	}
}
