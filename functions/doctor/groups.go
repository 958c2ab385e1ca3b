package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/hooks"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

var autoScaling = doctor.Topic{Kind: "Auto Scaling"}

func topicOf(group asg.Group) doctor.Topic { return doctor.Topic{Kind: doctor.Group, Name: group.Name} }

func checkGroups(ctx context.Context, env *lambdaenv.Env, groups []asg.Group, letIn []string) []doctor.Check {
	plan := hooks.Plan{Deployment: env.Deployment, Groups: groups, LetIn: letIn}
	var checks []doctor.Check
	for _, group := range groups {
		if !plan.Selects(group) {
			continue
		}
		switch present, err := env.AWS.Hooks(ctx, group.Name); {
		case err != nil:
			checks = append(checks, failed(topicOf(group), err))
		case env.Deployment.Observes():
			checks = append(checks, checkObserved(plan, group, present))
		default:
			checks = slices.Concat(checks, []doctor.Check{checkHooks(plan, group, present)}, checkOtherHooks(plan, group, present))
		}
		checks = append(checks, adviseOn(group)...)
	}
	if len(checks) == 0 {
		checks = []doctor.Check{autoScaling.Fail("no group is selected, so no scale-in is drained",
			"tag the groups kubernetes.io/cluster/NAME, list them in hooks.groups, or set hooks.managedNodeGroups")}
	}
	return slices.Concat(checks, checkHeld(ctx, env, groups), checkUnselected(ctx, env, plan))
}

// adviseOn warns of the group's settings that make drains harder on workloads.
func adviseOn(group asg.Group) (warnings []doctor.Check) {
	warn := func(applies bool, finding, advice string) {
		if applies {
			warnings = append(warnings, topicOf(group).Warn(finding, advice))
		}
	}
	warn(group.ELBHealthChecks && len(group.Balancers) > 0,
		"has ELB health checks, so it may replace an instance that a drain takes out of its balancers",
		"use EC2 health checks, if instances that are drained by hand, for maintenance or on a rebalance recommendation must survive")
	warn(!group.OnDemandOnly && !group.Rebalances,
		"has no Capacity Rebalancing, so a spot instance is replaced only after it is gone",
		"if it runs spot instances, turn that on with --capacity-rebalance")
	warn(!group.LaunchesFirst,
		"has no maintenance policy that launches first, so it is short of capacity while it replaces an instance",
		"set --instance-maintenance-policy MinHealthyPercentage=100,MaxHealthyPercentage=110")
	return warnings
}

// checkHeld names the instances that wait on a hook, and whose last drain has failed or was stopped.
func checkHeld(ctx context.Context, env *lambdaenv.Env, groups []asg.Group) (checks []doctor.Check) {
	var waiting []string
	for _, group := range groups {
		waiting = append(waiting, group.IDs(asg.Member.Waits)...)
	}
	if len(waiting) == 0 {
		return nil
	}
	all, err := executions.List(ctx, env.AWS, env.Deployment.StateMachineARN, "", env.Now().Add(-timing.LongestHook), env.Now())
	if err != nil {
		return unread(doctor.Topic{Kind: "drains"}, "could not be listed", err)
	}
	for _, id := range waiting {
		if drains := all.OfHook(id); len(drains) > 0 && drains[0].Failed() {
			checks = append(checks, doctor.Topic{Kind: doctor.Instance, Name: id}.Warn(
				"is held, since its drain ended as "+drains[0].Status+" at "+display.Stamp(drains[0].StoppedAt),
				"`drainctl show "+id+"` has the cause, and when the instance goes regardless"))
		}
	}
	return checks
}

// mostStrangers is how many groups of no served cluster are searched for a hook of ours. Each costs a call.
const mostStrangers = 50

func checkHooks(plan hooks.Plan, group asg.Group, present map[string]cloud.Hook) doctor.Check {
	d, topic, byClusterAPI := plan.Deployment, topicOf(group), ownership.ByClusterAPI(group.Tags)
	for _, wanted := range hooks.Wanted(d) {
		switch found, has := present[wanted.Name]; {
		case byClusterAPI && (!has || found.Launch != wanted.Launch):
			return topic.Fail("lacks the hook "+wanted.Name+", and Cluster API deletes every hook that is not in its own spec",
				"add this to spec.lifecycleHooks of the group's machine pool: "+inMachinePool(wanted))
		case !has:
			return topic.Fail("lacks the hook "+wanted.Name, "the sweep adds it within a minute; if it does not, read `drainctl logs`")
		case !byClusterAPI && !plan.Ours(group, found):
			return topic.Fail(
				"has a hook named "+wanted.Name+" that this stack did not install. Its events are answered, but it is never changed or removed",
				"delete it, and the sweep puts ours in its place; if it is a termination hook that you manage for this stack, name it in hooks.name")
		}
	}
	switch hook, has := present[d.HookName()]; {
	case !has || hook.Launch:
		return topic.Fail("lacks the termination hook "+d.HookName(),
			"add it where you manage your hooks, or remove hooks.name from the settings")
	case plan.LeavesToOthers(group, hook, cloud.Instance{}):
		return topic.Pass("has the hook " + hook.Name + ", which is left to another drainer: the action for termination is ignore")
	default:
		return topic.Pass(fmt.Sprintf("has the hook %s, with a heartbeat timeout of %s", hook.Name, config.Duration(hook.Timeout)))
	}
}

// inMachinePool writes a hook as Cluster API's AWS provider takes it.
func inMachinePool(hook cloud.Hook) string {
	return fmt.Sprintf("{name: %s, lifecycleTransition: %q, heartbeatTimeout: %s, defaultResult: %s}",
		hook.Name, hook.Transition(), config.Duration(hook.Timeout), hook.DefaultResult)
}

// othersHooks names the termination hooks that the stack neither installed nor answers.
func othersHooks(plan hooks.Plan, group asg.Group, present map[string]cloud.Hook) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(present)), func(name string) bool {
		return present[name].Launch || plan.Ours(group, present[name]) || name == plan.Deployment.HookName() && !plan.Deployment.Observes()
	})
}

func checkOtherHooks(plan hooks.Plan, group asg.Group, present map[string]cloud.Hook) (checks []doctor.Check) {
	for _, name := range othersHooks(plan, group, present) {
		checks = append(checks, topicOf(group).Warn(
			"also has another party's termination hook, "+name+", which holds each instance until it too is completed",
			"if it is an old drainer's, remove it: two drainers evict the same pods, and only one keeps them serving"))
	}
	return append(checks, checkLeftovers(plan, group, present)...)
}

func checkObserved(plan hooks.Plan, group asg.Group, present map[string]cloud.Hook) doctor.Check {
	if leftovers := checkLeftovers(plan, group, present); len(leftovers) > 0 {
		return leftovers[0]
	}
	if names := othersHooks(plan, group, present); len(names) > 0 {
		return topicOf(group).Pass("is observed through the hook " + strings.Join(names, ", "))
	}
	return topicOf(group).Warn("has no termination hook, so a scale-in is observed only once its instance is shutting down",
		"read those drains as what happens today, with no drainer")
}

func checkLeftovers(plan hooks.Plan, group asg.Group, present map[string]cloud.Hook) (checks []doctor.Check) {
	for _, change := range plan.Changes(group, present) {
		if !change.Remove {
			continue
		}
		advice := fmt.Sprintf("aws autoscaling delete-lifecycle-hook --auto-scaling-group-name %q --lifecycle-hook-name %s",
			group.Name, change.Hook.Name)
		if !plan.Deployment.Observes() {
			advice = "the sweep removes it once no instance waits; or run " + advice
		}
		checks = append(checks, topicOf(group).Warn("still has our hook "+change.Hook.Name+", which the settings do not call for", advice))
	}
	return checks
}

func checkUnselected(ctx context.Context, env *lambdaenv.Env, plan hooks.Plan) (checks []doctor.Check) {
	ctx, cancel := context.WithTimeout(ctx, 2*sideReadTime)
	defer cancel()
	strangers := 0
	for _, group := range plan.Groups {
		if plan.Selects(group) {
			continue
		}
		if cluster, _ := ownership.ServedCluster(env.Deployment.Settings, group.Subject()); cluster == "" {
			strangers++
			if strangers > mostStrangers {
				continue
			}
		}
		present, err := env.AWS.Hooks(ctx, group.Name)
		if err != nil {
			return append(checks, unread(autoScaling, "not every group was searched for a leftover hook", err)...)
		}
		checks = append(checks, checkLeftovers(plan, group, present)...)
	}
	return checks
}
