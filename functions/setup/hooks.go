package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-lambda-go/cfn"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/hooks"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// destroyWait is how long running drains get to end. The function itself has 15 minutes.
const destroyWait = 10 * time.Minute

// install reads the settings from the event: during a rollback, the function's own may still be
// those that are being undone.
func install(ctx context.Context, env *lambdaenv.Env, event cfn.Event) (map[string]any, error) {
	d := env.Deployment
	d.Settings = config.Defaults()
	if err := json.Unmarshal(fmt.Append(nil, event.ResourceProperties["Settings"]), &d.Settings); err != nil {
		return nil, failure.New(failure.BadInput, "the settings cannot be read: "+err.Error(), "correct them")
	}
	groups, err := env.AWS.Groups(ctx)
	if err != nil {
		return nil, err
	}
	letIn, err := hooks.LetIn(ctx, env.AWS, d)
	if err != nil {
		return nil, err
	}
	var hooked []string
	for _, group := range groups {
		var keep []cloud.Hook
		// A discovered cluster that does not answer just now keeps the hooks that it has.
		if _, mayHave := ownership.SelectsGroup(d.Settings, group.Name, group.Tags); mayHave {
			keep = hooks.Wanted(d)
		}
		if event.RequestType == cfn.RequestUpdate {
			if err := hooks.Remove(ctx, env.AWS, d, group, keep); err != nil {
				return nil, err
			}
		}
		if hooks.Selects(d.Settings, group, letIn) {
			present, err := hooks.Install(ctx, env.AWS, d, group.Name)
			if err != nil {
				return nil, err
			}
			if _, has := present[d.HookName()]; has {
				hooked = append(hooked, group.Name)
			}
		}
	}
	return map[string]any{"Groups": describe(hooked, d)}, nil
}

// describe stays well under the 4 KB that a custom resource may answer.
func describe(hooked []string, d config.Deployment) string {
	if len(hooked) == 0 {
		return "WARNING: no Auto Scaling group has the hook " + d.HookName() + ", so no scale-in is drained yet. " +
			"Groups need the tag kubernetes.io/cluster/NAME; EKS managed node groups need hooks.managedNodeGroups."
	}
	slices.Sort(hooked)
	return display.Plain(strings.Join(hooked, ", "), 1000)
}

// uninstall runs after the sweep is deleted, and before anything that a drain needs.
func uninstall(ctx context.Context, env *lambdaenv.Env) error {
	running, err := awaitDrains(ctx, env)
	if err != nil {
		env.Log.Warn("cannot wait for running drains", "error", err)
	}
	groups, err := env.AWS.Groups(ctx)
	for _, group := range groups {
		err = errors.Join(err, hooks.Remove(ctx, env.AWS, env.Deployment, group, nil))
		if _, ours := ownership.SelectsGroup(env.Deployment.Settings, group.Name, group.Tags); ours && env.Deployment.Hooks.Name != "" {
			err = errors.Join(err, hooks.Release(ctx, env.AWS, group, env.Deployment.Hooks.Name))
		}
	}
	// A state machine is not deleted while one of its executions sleeps.
	for _, execution := range running {
		err = errors.Join(err, env.AWS.Stop(ctx, execution.ARN, "The stack is being deleted."))
	}
	return err
}

// awaitDrains returns the executions that still run when the wait ends. It does not wait for
// maintenance, which may be weeks away.
func awaitDrains(ctx context.Context, env *lambdaenv.Env) ([]cloud.Execution, error) {
	for giveUpAt := env.Now().Add(destroyWait); ; <-env.Clock.After(2 * time.Second) {
		running, err := env.AWS.Executions(ctx, env.Deployment.StateMachineARN, cloud.Running, time.Time{})
		draining := slices.ContainsFunc(running, func(execution cloud.Execution) bool {
			_, kind, _ := trigger.ParseExecutionName(execution.Name)
			return kind != trigger.Maintenance
		})
		if err != nil || !draining || env.Now().After(giveUpAt) {
			return running, err
		}
	}
}
