package infra

import (
	"slices"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/plain"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// tidyEvery is how long a campaign's marks can outlast it, if the event of its end is lost.
const tidyEvery = 5 * time.Minute

func (d *NodeDrainer) campaignFunctions() []function {
	const reboot, run, terminate = config.MayReboot, config.MayRun, config.MayTerminate
	commands := describe("ssm:ListCommandInvocations")
	return []function{{
		name: stage.CampaignFunction, purpose: "Takes the steps of campaigns, and their marks off", signsIn: true, timeout: 55 * time.Second,
		grants: slices.Concat(
			instanceAndGroup, alarms, d.onPauses(),
			when(d.settings.DiscoverClusters, describe("eks:ListClusters", "autoscaling:DescribeLifecycleHooks")),
			on(d.stateMachineARN(), "states:StartExecution"), d.onExecutions("states:DescribeExecution"),
			on(config.CampaignName(d.stateMachineARN()), "states:StartExecution", "states:ListExecutions"),
			d.onCampaigns("states:DescribeExecution"), d.onCampaigns("states:StopExecution"),
			d.withRight(d.onFunction("restore"), reboot), d.withRight(commands, run),
			d.releaseGrants(),
			d.withRight(slices.Concat(d.onSelectedGroups("SuspendProcesses"), d.onGroupTags(marks.TagCampaign, marks.TagRoll)), reboot, terminate),
			d.withRight(slices.Concat(
				describe("autoscaling:DescribeLifecycleHooks", "ec2:DescribeLaunchTemplates", "ec2:DescribeLaunchTemplateVersions"),
				on(d.stateMachineARN(), "states:ListExecutions"),
			), terminate)),
	}, {
		name: stage.ActionFunction, purpose: "Runs a document on, reboots or terminates the instances that a campaign has drained",
		grants: slices.Concat(
			d.withRight(d.onServedInstances("ec2:RebootInstances"), reboot), d.launchGrants(),
			d.withRight(slices.Concat(d.onServedInstances("ssm:SendCommand"), d.onDocuments(), commands), run),
			d.withRight(slices.Concat(
				membership, refreshes, describe("autoscaling:DescribeAutoScalingGroups"),
				d.onSelectedGroups("TerminateInstanceInAutoScalingGroup"), d.onSelectedGroups("StartInstanceRefresh"),
			), terminate)),
	}}
}

// releaseGrants undoes a campaign's hold on a group. It needs no right, since a deploy may take one away in the middle of a campaign.
func (d *NodeDrainer) releaseGrants() []grant {
	const reason = "Groups are not known at synth. The statement is narrowed by the tag that a campaign puts on one."
	return append([]grant{
		d.onGroup("*", reason, "autoscaling:CancelInstanceRefresh", "autoscaling:ResumeProcesses").
			where("Null", groupTag+marks.TagCampaign, "false"),
		d.onGroup("*", reason, "autoscaling:DeleteTags").where("ForAllValues:StringEquals", "aws:TagKeys", []string{marks.TagCampaign}),
	}, refreshes...)
}

// withRight returns the grants if campaigns.allow lists any of the rights. Where only the deploy tells that, they hold under a condition.
func (d *NodeDrainer) withRight(grants []grant, rights ...config.Right) []grant {
	if d.rightsOf == nil {
		return when(d.settings.Campaigns.Allows(rights...), grants)
	}
	var accounts []string
	for _, right := range rights {
		accounts = append(accounts, d.rightsOf(right))
	}
	grants = slices.Clone(grants)
	for i := range grants {
		grants[i] = grants[i].where("StringEqualsIgnoreCase", "aws:PrincipalAccount", accounts)
	}
	return grants
}

// onServedInstances goes by the clusters' tags. Where those are not known at synth, it goes by the tag that only a drain of a served
// cluster's node leaves, and which this role cannot set.
func (d *NodeDrainer) onServedInstances(action string) (grants []grant) {
	const reason, tag = "Instances are not known at synth. The statement is narrowed by their tags.", "aws:ResourceTag/"
	anyInstance := onMany(d.arn("ec2", "instance/*"), `.*:instance\/\*`, reason, action)
	clusters := d.settings.GroupScope().Clusters
	if len(clusters) == 0 || slices.ContainsFunc(clusters, isToken) {
		return []grant{anyInstance.where("Null", tag+marks.TagDrained, "false")}
	}
	for _, key := range ownership.ClusterNameTags {
		grants = append(grants, anyInstance.where("StringEquals", tag+key, clusters))
	}
	for _, name := range clusters {
		grants = append(grants, anyInstance.where("Null", tag+ownership.ClusterTagPrefix+name, "false"))
	}
	return grants
}

// onDocuments covers AWS's own, which have no account, and those that another account shares.
func (d *NodeDrainer) onDocuments() []grant {
	const reason = "The document is named when a campaign starts. The instances that it may run on are narrowed."
	stack := d.stack()
	return []grant{onMany("arn:"+*stack.Partition()+":ssm:"+*stack.Region()+":*:document/*", `.*:document\/\*`, reason, "ssm:SendCommand")}
}

// launchGrants holds what Auto Scaling demands of whoever names a launch template's version: all that the launch itself would need.
func (d *NodeDrainer) launchGrants() []grant {
	const reason = "What a launch template refers to is not known at synth. The statement is narrowed to launches from a template."
	grants := []grant{
		onMany("*", `\*`, reason, "ec2:RunInstances").where("ArnLike", "ec2:LaunchTemplate", d.arn("ec2", "launch-template/*")),
		onMany("*", `\*`, reason, "ec2:CreateTags").where("StringEquals", "ec2:CreateAction", "RunInstances"),
	}
	for _, role := range d.settings.Campaigns.NodeRoles {
		pass := onMany(role, `.*:role\/.*\*`, "The settings name the roles with a wildcard.", "iam:PassRole")
		// China's service has a name of its own.
		grants = append(grants, pass.where("StringLike", "iam:PassedToService", "ec2.amazonaws.com*"))
	}
	// Every node has a role, so without one to pass no version can be named.
	if d.rightsOf != nil {
		return d.withRight(grants, plain.Launch)
	}
	return when(len(d.settings.Campaigns.NodeRoles) > 0, d.withRight(grants, config.MayTerminate))
}

func (d *NodeDrainer) addCampaignRules(machines []constructs.IDependable) []constructs.IDependable {
	ended := awsevents.NewRule(d.Construct, new("FailedCampaigns"), &awsevents.RuleProps{EventPattern: &awsevents.EventPattern{
		Source: jsii.Strings("aws.states"), DetailType: jsii.Strings("Step Functions Execution Status Change"),
		Detail: &map[string]any{
			"stateMachineArn": []string{config.CampaignName(d.stateMachineARN())}, "status": []string{"FAILED", "TIMED_OUT", "ABORTED"},
		},
	}})
	ended.AddTarget(awseventstargets.NewLambdaFunction(d.functions["notify"], &awseventstargets.LambdaFunctionProps{
		DeadLetterQueue: d.DeadLetterQueue,
	}))
	schedule := awsevents.NewRule(d.Construct, new("TidyCampaigns"), &awsevents.RuleProps{
		Schedule: awsevents.Schedule_Rate(awscdk.Duration_Minutes(new(tidyEvery.Minutes()))),
	})
	for _, rule := range []awsevents.Rule{ended, schedule} {
		rule.AddTarget(awseventstargets.NewLambdaFunction(d.functions[stage.CampaignFunction], nil))
		rule.Node().AddDependency(machines...)
	}
	return []constructs.IDependable{ended, schedule}
}
