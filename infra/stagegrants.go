package infra

import (
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// stageGrants holds what each stage calls, besides signing in and keeping the hook alive.
func (d *NodeDrainer) stageGrants() map[stage.Name][]grant {
	instance := describe("ec2:DescribeInstances")
	activities := describe("autoscaling:DescribeScalingActivities")
	registrations := describe("elasticloadbalancing:DescribeTargetHealth", "elasticloadbalancing:DescribeInstanceHealth")
	search := slices.Concat(registrations, describe("autoscaling:DescribeAutoScalingGroups", "elasticloadbalancing:DescribeTargetGroups",
		"elasticloadbalancing:DescribeLoadBalancers", "elasticloadbalancing:DescribeTags"))
	// A step that changes something asks first whether its execution was stopped.
	status := d.onExecutions("states:DescribeExecution")
	leave := slices.Concat(status, d.onBalancers("DeregisterTargets", "DeregisterInstancesFromLoadBalancer"))
	// Pods leave their IP target groups before they are evicted, and the node leaves the balancers of their Local Services.
	rotation := slices.Concat(registrations, leave, d.rejoinGrants())
	lagsAndDelays := describe("elasticloadbalancing:DescribeTargetGroups", "elasticloadbalancing:DescribeTargetGroupAttributes")
	return map[stage.Name][]grant{
		stage.ResolveNode: slices.Concat(d.onGroups("RecordLifecycleActionHeartbeat"), instanceAndGroup, survival, activities,
			describe("autoscaling:DescribeLifecycleHooks"), when(d.settings.DiscoverClusters, describe("eks:ListClusters"))),
		stage.Cordon:         d.rejoinGrants(), // A drain that starts over puts its pods back in rotation.
		stage.TakeTurn:       slices.Concat(instanceAndGroup, activities, d.onPauses(), alarms),
		stage.Deregister:     slices.Concat(instance, search, leave, d.onPauses()),
		stage.EvictBatch:     slices.Concat(instanceAndGroup, rotation, describe("ec2:DescribeInstanceStatus"), d.onPauses(), alarms),
		stage.CheckPods:      instance,
		stage.CheckWorkloads: slices.Concat(describe("autoscaling:DescribeAutoScalingGroups"), d.onFunction("refresh")),
		stage.CheckELB:       slices.Concat(instance, registrations, leave, lagsAndDelays),
		stage.Verify:         slices.Concat(instance, search),
		stage.Complete:       slices.Concat(d.onGroups("CompleteLifecycleAction"), membership, d.onDrainedTag("ec2:CreateTags")),
	}
}

// rejoinGrants has the read that tells whether a target group is a Service's.
func (d *NodeDrainer) rejoinGrants() []grant {
	register := d.onBalancers("RegisterTargets", "RegisterInstancesWithLoadBalancer")
	return slices.Concat(register, describe("elasticloadbalancing:DescribeTargetGroups"))
}

var (
	instanceAndGroup = describe("ec2:DescribeInstances", "autoscaling:DescribeAutoScalingGroups")
	membership       = describe("autoscaling:DescribeAutoScalingInstances")
	refreshes        = describe("autoscaling:DescribeInstanceRefreshes")
	survival         = slices.Concat(describe("ec2:DescribeInstanceStatus"), membership)
	// Only a permission on all alarms covers composite ones.
	alarms = describe("cloudwatch:DescribeAlarms")
)

// drainFunctions returns those that start, run or undo a drain or a launch.
func (d *NodeDrainer) drainFunctions() []function {
	heartbeat := d.onGroups("RecordLifecycleActionHeartbeat")
	complete := d.onGroups("CompleteLifecycleAction")
	listClusters := when(d.settings.DiscoverClusters, describe("eks:ListClusters"))
	table := []function{
		{name: "dispatch", purpose: "Starts one execution for each instance that an event names", timeout: time.Minute, grants: slices.Concat(
			instanceAndGroup, describe("ec2:DescribeInstanceStatus"), on(d.stateMachineARN(), "states:StartExecution"),
			d.onExecutions("states:DescribeExecution"),
			when(d.settings.Launch.Enabled, on(config.LaunchName(d.stateMachineARN()), "states:StartExecution")))},
		{name: "attention", purpose: "Fails a drain with its cause, resumes it on redrive, and hands it over", grants: slices.Concat(
			heartbeat, membership, d.onExecutions("states:DescribeExecution"), d.onExecutions("states:StopExecution"),
			on(d.stateMachineARN(), "states:DescribeStateMachine", "states:StartExecution"))},
		{name: "restore", purpose: "Returns instances that survived to service", signsIn: true, timeout: 55 * time.Second, grants: slices.Concat(
			instanceAndGroup, survival, listClusters, d.onDrainedTag("ec2:DeleteTags"), d.onPauses(),
			when(d.settings.DiscoverClusters, describe("autoscaling:DescribeLifecycleHooks")),
			d.rejoinGrants(), describe("elasticloadbalancing:DescribeTags"), d.onExecutions("states:DescribeExecution"),
			d.onCampaigns("states:DescribeExecution"))},
		// It takes its marks off at destroy.
		{name: "refresh", purpose: "Marks the Nodes of instance refreshes, and stops a roll that has gone wrong",
			signsIn: true, outlivesHooks: true, timeout: 55 * time.Second, grants: slices.Concat(
				instanceAndGroup, refreshes, describe("ec2:DescribeLaunchTemplates"), listClusters,
				when(d.settings.DiscoverClusters, describe("autoscaling:DescribeLifecycleHooks")),
				d.onSelectedGroups("CancelInstanceRefresh"), d.onGroupTags(marks.TagRoll), d.onFunction("notify"),
				on(d.stateMachineARN(), "states:ListExecutions"), d.onExecutions("states:DescribeExecution"))},
	}
	// It is deployed without steps too, for the executions that began before the last was removed.
	table = append(table, function{
		name: stage.UserFunction, purpose: "Calls your own steps", signsIn: true, outlivesHooks: true, timeout: 15 * time.Minute,
		grants: slices.Concat(heartbeat, describe("ec2:DescribeInstances"), d.onExecutions("states:DescribeExecution"),
			d.onPauses(), d.onUserSteps()),
	})
	grants := d.stageGrants()
	for _, s := range stage.Drain {
		table = append(table, function{
			name: s.Function, purpose: s.Comment, signsIn: s.SignsIn, grants: slices.Concat(when(s.Heartbeats, heartbeat), grants[s.Name]),
		})
	}
	if d.settings.Launch.Enabled {
		table = append(table,
			function{name: "launchcheck", purpose: "Checks that a new instance's Node takes pods", signsIn: true, grants: slices.Concat(
				instanceAndGroup, membership, heartbeat, refreshes)},
			function{name: "launchcomplete", purpose: "Ends the launch hook's hold", grants: slices.Concat(complete, membership)})
	}
	return table
}

// scheduleGrants holds what the sweep calls to follow EC2's maintenance schedule.
func (d *NodeDrainer) scheduleGrants() []grant {
	return slices.Concat(instanceAndGroup, describe("ec2:DescribeInstanceStatus"), d.onExecutions("states:DescribeExecution"))
}
