package infra

import (
	"fmt"
	"slices"

	"github.com/aws/aws-cdk-go/awscdk/v2"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// AddOutputs gives the stack the outputs that the manual names. Call it for one drainer per stack.
func (d *NodeDrainer) AddOutputs() {
	link := fmt.Sprintf("https://%s/states/home?region=%s#/statemachines/view/%s", d.consoleHost(), *d.stack().Region(), d.stateMachineARN())
	d.output("ConsoleLink", "One execution for each drain", &link)
	d.output("StateMachineArn", "The state machine", d.StateMachine.StateMachineArn())
	d.output("CampaignStateMachineArn", "The state machine of campaigns", d.CampaignStateMachine.StateMachineArn())
	d.output("HookedGroups", "The Auto Scaling groups that had the hook at deploy", d.HookedGroups)
	d.output("TopicArn", "Subscribe to hear of failed, blocked and forced drains", d.Topic.TopicArn())
	d.output("DeadLetterQueueUrl", "Events that could not be read or delivered", d.DeadLetterQueue.QueueUrl())
	d.output("Version", "The release of node-drainer", &d.version)
	if d.ClusterRole == nil {
		return
	}
	d.output("ClusterRoleArn", "The identity that clusters see", d.ClusterRole.RoleArn())
	mapsRoles := func(c Cluster) bool { return c.Access == config.AWSAuth || c.Access == config.IAMAuthenticator }
	if slices.ContainsFunc(d.settings.Clusters, mapsRoles) {
		d.output("AwsAuthEntry", "Add this item to mapRoles in the aws-auth ConfigMap", awsAuthEntry(d.awsAuthRole, d.settings.Group()))
	}
}

func (d *NodeDrainer) output(name, description string, value *string) {
	awscdk.NewCfnOutput(d.stack(), &name, &awscdk.CfnOutputProps{Description: &description, Value: value})
}

func awsAuthEntry(role, group string) *string {
	return new(fmt.Sprintf(`{"rolearn": "%s", "username": "node-drainer", "groups": ["%s"]}`, role, group))
}

func (d *NodeDrainer) consoleHost() string {
	host := config.ConsoleHosts["aws"]
	for _, partition := range []string{"aws-cn", "aws-us-gov"} {
		isIn := awscdk.NewCfnCondition(d.Construct, new("In-"+partition), &awscdk.CfnConditionProps{
			Expression: awscdk.Fn_ConditionEquals(awscdk.Aws_PARTITION(), partition),
		})
		host = *awscdk.Fn_ConditionIf(isIn.LogicalId(), config.ConsoleHosts[partition], host).ToString()
	}
	return host
}
