package infra

import (
	"slices"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/hooks"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// function is one folder under functions/, with all that it may call.
type function struct {
	name, purpose string
	// signsIn says that it talks to clusters: it runs in the VPC, and gets the grants of sign-in.
	signsIn bool
	timeout time.Duration
	grants  []grant
}

const stepTimeout = 30 * time.Second

// stageGrants holds what each stage calls, besides signing in and keeping the hook alive.
func (d *NodeDrainer) stageGrants() map[stage.Name][]grant {
	instance := describe("ec2:DescribeInstances")
	registrations := describe("elasticloadbalancing:DescribeTargetHealth", "elasticloadbalancing:DescribeInstanceHealth")
	search := slices.Concat(registrations, describe("autoscaling:DescribeAutoScalingGroups", "elasticloadbalancing:DescribeTargetGroups",
		"elasticloadbalancing:DescribeLoadBalancers", "elasticloadbalancing:DescribeTags"))
	// A step that changes something asks first whether its execution was stopped.
	status := d.onExecutions("states:DescribeExecution")
	leave := slices.Concat(status, d.onBalancers("DeregisterTargets", "DeregisterInstancesFromLoadBalancer"))
	return map[stage.Name][]grant{
		stage.ResolveNode: slices.Concat(d.onGroups("RecordLifecycleActionHeartbeat"), instanceAndGroup, survival,
			describe("autoscaling:DescribeLifecycleHooks"), when(d.settings.DiscoverClusters, describe("eks:ListClusters"))),
		stage.TakeTurn:   instance,
		stage.Deregister: slices.Concat(instance, search, leave),
		stage.EvictBatch: slices.Concat(instance, status, describe("ec2:DescribeInstanceStatus")),
		stage.CheckPods:  instance,
		// It searches only for the first graph, on which it runs Verify too.
		stage.CheckELB: slices.Concat(search, leave, describe("elasticloadbalancing:DescribeTargetGroupAttributes")),
		stage.Verify:   search,
		stage.Complete: slices.Concat(d.onGroups("CompleteLifecycleAction"), d.onDrainedTag("ec2:CreateTags")),
	}
}

var (
	instanceAndGroup = describe("ec2:DescribeInstances", "autoscaling:DescribeAutoScalingGroups")
	survival         = describe("ec2:DescribeInstanceStatus", "autoscaling:DescribeAutoScalingInstances")
)

func (d *NodeDrainer) functionTable() []function {
	heartbeat := d.onGroups("RecordLifecycleActionHeartbeat")
	complete := d.onGroups("CompleteLifecycleAction")
	groupsAndHooks := describe("autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks", "autoscaling:DescribeWarmPool")
	listClusters := when(d.settings.DiscoverClusters, describe("eks:ListClusters"))
	install := slices.Concat(
		when(len(hooks.Wanted(config.Deployment{Settings: d.settings})) > 0, d.onGroups("PutLifecycleHook")),
		when(d.settings.DiscoverClusters, on(d.arn("lambda", "function:"+config.FunctionName(d.name, "doctor")), "lambda:InvokeFunction")))

	table := []function{
		{name: "dispatch", purpose: "Starts one execution for each instance that an event names", timeout: time.Minute, grants: slices.Concat(
			instanceAndGroup, on(d.stateMachineARN(), "states:StartExecution"),
			when(d.settings.Launch.Enabled, on(config.LaunchName(d.stateMachineARN()), "states:StartExecution")))},
		{name: "attention", purpose: "Fails a drain with its cause, and resumes it on redrive", grants: slices.Concat(
			heartbeat, d.onExecutions("states:DescribeExecution"))},
		{name: "notify", purpose: "Tells of failed, blocked and forced drains", timeout: 10 * time.Second, grants: slices.Concat(
			on(*d.Topic.TopicArn(), "sns:Publish"), d.onSecret(d.settings.Notify.WebhookSecret))},
		{name: "sweep", purpose: "Hooks new groups, and tends instances that no drain is tending", timeout: 55 * time.Second, grants: slices.Concat(
			heartbeat, complete, install, groupsAndHooks, describe("autoscaling:DescribeScalingActivities"),
			on(d.stateMachineARN(), "states:ListExecutions", "states:StartExecution"))},
		{name: "restore", purpose: "Returns instances that survived to service", signsIn: true, timeout: 55 * time.Second, grants: slices.Concat(
			describe("ec2:DescribeInstances"), survival, listClusters, d.onDrainedTag("ec2:DeleteTags"),
			d.onBalancers("RegisterTargets", "RegisterInstancesWithLoadBalancer"), d.onExecutions("states:DescribeExecution"))},
		{name: "setup", purpose: "Puts the hooks on at deploy and takes them off at destroy", timeout: 15 * time.Minute, grants: slices.Concat(
			complete, install, groupsAndHooks, d.onEveryGroup("DeleteLifecycleHook"), d.onClusters(),
			on(d.stateMachineARN(), "states:ListExecutions"), d.onExecutions("states:StopExecution"))},
		{name: "doctor", purpose: "Checks clusters and groups from where the drains run", signsIn: true, grants: slices.Concat(
			instanceAndGroup, describe("autoscaling:DescribeLifecycleHooks", "elasticloadbalancing:DescribeTargetGroups"), listClusters)},
	}
	grants := d.stageGrants()
	for _, s := range stage.Drain {
		table = append(table, function{
			name: s.Function, purpose: s.Comment, signsIn: s.SignsIn, grants: slices.Concat(when(s.Heartbeats, heartbeat), grants[s.Name]),
		})
	}
	if d.settings.Launch.Enabled {
		table = append(table,
			function{name: "launchcheck", purpose: "Checks that a new instance is a Ready Node", signsIn: true, grants: instanceAndGroup},
			function{name: "launchcomplete", purpose: "Ends the launch hook's hold", grants: complete})
	}
	return table
}

func (d *NodeDrainer) addFunctions() {
	for _, f := range d.functionTable() {
		scope := constructs.NewConstruct(d.Construct, &f.name)
		role := awsiam.NewRole(scope, new("Role"), &awsiam.RoleProps{AssumedBy: awsiam.NewServicePrincipal(new("lambda.amazonaws.com"), nil)})
		if f.timeout == 0 {
			f.timeout = stepTimeout
		}
		props := &awslambda.FunctionProps{
			FunctionName: new(config.FunctionName(d.name, f.name)), Description: &f.purpose, Role: role, LogGroup: d.logs,
			Runtime: awslambda.Runtime_PROVIDED_AL2023(), Architecture: awslambda.Architecture_ARM_64(),
			Handler: new("bootstrap"), Code: d.source.code(f.name),
			Timeout: awscdk.Duration_Seconds(new(f.timeout.Seconds())),
			// Far more than they use: a function's share of a CPU grows with its memory.
			MemorySize:  new(512.0),
			Environment: &map[string]*string{config.EnvSettings: &d.settingsJSON, config.EnvStateMachine: new(d.stateMachineARN())},
		}
		if f.name == "dispatch" {
			props.DeadLetterQueue = d.DeadLetterQueue
		}
		d.functions[f.name] = awslambda.NewFunction(scope, new("Function"), props)
		allow(role, slices.Concat(f.grants, d.onLogs()))
		if f.signsIn && len(d.settings.Network.Subnets) > 0 {
			joinVPC(d.functions[f.name], d.settings.Network.Subnets, d.settings.Network.SecurityGroups, nil)
		}
	}
	d.functions["notify"].AddEnvironment(new(config.EnvTopic), d.Topic.TopicArn(), nil)
}

// clusterFunctions returns those that talk to a cluster.
func (d *NodeDrainer) clusterFunctions() []awslambda.Function {
	var functions []awslambda.Function
	for _, f := range d.functionTable() {
		if f.signsIn {
			functions = append(functions, d.functions[f.name])
		}
	}
	return functions
}

// joinVPC works on IDs, so that synth needs no look-up of the VPC. With a condition, the function
// joins only if that holds.
func joinVPC(function awslambda.Function, subnets, securityGroups any, condition awscdk.CfnCondition) {
	var placement any = map[string]any{"SubnetIds": subnets, "SecurityGroupIds": securityGroups}
	var policies any = []any{map[string]any{
		"PolicyName": "network",
		"PolicyDocument": map[string]any{"Version": "2012-10-17", "Statement": []any{map[string]any{
			"Effect": "Allow", "Resource": "*", "Action": jsii.Strings(
				"ec2:CreateNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets",
				"ec2:DeleteNetworkInterface", "ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses"),
		}}},
	}}
	if condition != nil {
		placement = awscdk.Fn_ConditionIf(condition.LogicalId(), placement, awscdk.Aws_NO_VALUE())
		policies = awscdk.Fn_ConditionIf(condition.LogicalId(), policies, awscdk.Aws_NO_VALUE())
	}
	resourceOf(function).AddPropertyOverride(new("VpcConfig"), placement)
	resourceOf(function.Role()).AddPropertyOverride(new("Policies"), policies)
	suppress(function.Role(), "AwsSolutions-IAM5", "Lambda makes the network interfaces of a function in a VPC with its role, and asks for these actions on every resource.", `/^Resource::\*$/`)
}
