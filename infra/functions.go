package infra

import (
	"cmp"
	"slices"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/hooks"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// function is one folder under functions/, with all that it may call.
type function struct {
	name, purpose string
	// signsIn says that it talks to clusters: it runs in the VPC, and gets the grants of sign-in.
	signsIn bool
	// outlivesHooks says that it must be there while the hooks are, although no state or rule before them names it.
	outlivesHooks bool
	timeout       time.Duration
	grants        []grant
}

const stepTimeout = 30 * time.Second

var groupsAndHooks = describe("autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeLifecycleHooks",
	"autoscaling:DescribeWarmPool", "ec2:DescribeInstances")

func (d *NodeDrainer) hookGrants() []grant {
	return slices.Concat(d.unhookGrants(), d.putHookGrants())
}

func (d *NodeDrainer) unhookGrants() []grant {
	return slices.Concat(d.onGroups("CompleteLifecycleAction"), d.onEveryGroup("DeleteLifecycleHook"))
}

func (d *NodeDrainer) putHookGrants() []grant {
	return when(len(hooks.Wanted(config.Deployment{Settings: d.settings})) > 0, d.onSelectedGroups("PutLifecycleHook"))
}

// setupGrants holds the setup function's grants on hooks.
func (d *NodeDrainer) setupGrants() []grant {
	unhook := slices.Concat(d.unhookGrants(), d.releaseGrants())
	if d.unhookUntil != "" {
		for i := range unhook {
			unhook[i] = unhook[i].where("DateLessThan", "aws:CurrentTime", d.unhookUntil)
		}
	}
	return slices.Concat(unhook, d.admitted(d.putHookGrants()))
}

func (d *NodeDrainer) functionTable() []function {
	heartbeat := d.onGroups("RecordLifecycleActionHeartbeat")
	listClusters := when(d.settings.DiscoverClusters, describe("eks:ListClusters"))
	askDoctor := d.onFunction("doctor")

	table := []function{
		{name: "notify", purpose: "Tells of failed, blocked and forced drains", timeout: 35 * time.Second, grants: slices.Concat(
			on(*d.Topic.TopicArn(), "sns:Publish"), d.onSecret(d.settings.Notify.WebhookSecret), d.onExecutions("states:GetExecutionHistory"),
			d.onFunction("announce"))},
		{name: "announce", purpose: "Puts each drain's events on EventBridge", grants: slices.Concat(
			d.onBus(), d.onExecutions("states:GetExecutionHistory"))},
		{name: "sweep", purpose: "Hooks and unhooks groups, and tends instances that no drain is tending", timeout: 55 * time.Second,
			grants: slices.Concat(heartbeat, groupsAndHooks, d.hookGrants(), askDoctor,
				describe("autoscaling:DescribeScalingActivities"), d.scheduleGrants(), d.onPauses(),
				d.onExecutions("states:GetExecutionHistory"), d.onFunction("notify"), d.onInstanceTag(marks.TagReminded, "ec2:CreateTags"),
				d.onExecutions("states:RedriveExecution"), on(d.stateMachineARN(), "states:ListExecutions", "states:StartExecution"))},
		// Its grants on hooks are in a policy of their own: see addHooks.
		{name: "setup", purpose: "Puts the hooks on at deploy and takes them off at destroy", timeout: 15 * time.Minute, grants: slices.Concat(
			groupsAndHooks, when(d.settings.DiscoverClusters, askDoctor), d.onFunction("refresh"), d.onClusters(),
			d.onFunction(stage.CampaignFunction),
			on(d.stateMachineARN(), "states:ListExecutions"), d.onExecutions("states:StopExecution"))},
		// The sweep learns from it that an update has begun.
		{name: "doctor", purpose: "Checks clusters and groups from where the drains run", signsIn: true, outlivesHooks: true,
			grants: slices.Concat(instanceAndGroup, survival,
				describe("autoscaling:DescribeLifecycleHooks", "autoscaling:DescribeScalingActivities"),
				describe("elasticloadbalancing:DescribeTargetGroups", "elasticloadbalancing:DescribeLoadBalancers",
					"elasticloadbalancing:DescribeTags", "elasticloadbalancing:DescribeTargetHealth",
					"elasticloadbalancing:DescribeInstanceHealth", "elasticloadbalancing:DescribeTargetGroupAttributes"),
				d.onExecutions("states:DescribeExecution"), on(d.stateMachineARN(), "states:ListExecutions"), d.onPauses(),
				on(*d.Topic.TopicArn(), "sns:GetTopicAttributes"), listClusters, alarms)},
	}
	return slices.Concat(table, d.drainFunctions(), d.campaignFunctions())
}

func (d *NodeDrainer) addFunctions() {
	for _, f := range d.functionTable() {
		scope, props := d.prepareFunction(f)
		props.FunctionName, props.LogGroup = new(config.FunctionName(d.name, f.name)), d.logs
		props.Layers, props.Environment = d.layers, &d.environment
		if f.name == "dispatch" {
			props.DeadLetterQueue = d.DeadLetterQueue
		}
		d.functions[f.name] = awslambda.NewFunction(scope, new("Function"), props)
		d.allow(props.Role, slices.Concat(f.grants, d.onLogs()))
		if f.signsIn && len(d.settings.Network.Subnets) > 0 {
			joinVPC(d.functions[f.name], d.settings.Network.Subnets, d.settings.Network.SecurityGroups, nil)
			tellSubnet(d.functions[f.name], jsii.Strings(d.settings.Network.Subnets...))
		}
	}
	d.functions["notify"].AddEnvironment(new(config.EnvTopic), d.Topic.TopicArn(), nil)
	d.functions["doctor"].AddEnvironment(new(config.EnvTopic), d.Topic.TopicArn(), nil)
}

// prepareFunction makes a function's scope and role, and returns the props that all functions share.
func (d *NodeDrainer) prepareFunction(f function) (constructs.Construct, *awslambda.FunctionProps) {
	scope := constructs.NewConstruct(d.Construct, &f.name)
	lambda := awsiam.NewServicePrincipal(new("lambda.amazonaws.com"), nil)
	return scope, &awslambda.FunctionProps{
		Description: &f.purpose,
		Role:        awsiam.NewRole(scope, new("Role"), &awsiam.RoleProps{AssumedBy: lambda}),
		Runtime:     awslambda.Runtime_PROVIDED_AL2023(), Architecture: awslambda.Architecture_ARM_64(),
		// The program reads the handler to learn which function it is.
		Handler: &f.name, Code: d.code,
		Timeout: awscdk.Duration_Seconds(new(cmp.Or(f.timeout, stepTimeout).Seconds())),
		// Far more than they use: a function's share of a CPU grows with its memory.
		MemorySize: new(512.0),
	}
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
