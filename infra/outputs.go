package infra

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// AddOutputs gives the stack the outputs that the manual names. Call it for one drainer per stack.
func (d *NodeDrainer) AddOutputs() {
	output := func(name, description string, value *string) {
		awscdk.NewCfnOutput(d.stack(), &name, &awscdk.CfnOutputProps{Description: &description, Value: value})
	}
	link := fmt.Sprintf("https://%s/states/home?region=%s#/statemachines/view/%s", d.consoleHost(), *d.stack().Region(), d.stateMachineARN())
	output("ConsoleLink", "One execution for each drain", &link)
	output("StateMachineArn", "The state machine", d.StateMachine.StateMachineArn())
	output("HookedGroups", "The Auto Scaling groups that had the hook at deploy", d.HookedGroups)
	output("TopicArn", "Subscribe to hear of failed, blocked and forced drains", d.Topic.TopicArn())
	output("DeadLetterQueueUrl", "Events that could not be read or delivered", d.DeadLetterQueue.QueueUrl())
	output("Version", "The release of node-drainer", &d.source.version)
	if d.ClusterRole == nil {
		return
	}
	output("ClusterRoleArn", "The identity that clusters see", d.ClusterRole.RoleArn())
	if slices.ContainsFunc(d.settings.Clusters, func(c Cluster) bool { return c.Access == config.AWSAuth || c.Access == config.IAMAuthenticator }) {
		output("AwsAuthEntry", "Add this item to mapRoles in the aws-auth ConfigMap", new(d.awsAuthEntry()))
	}
}

// awsAuthEntry leaves out the role's path, which aws-auth does not match.
func (d *NodeDrainer) awsAuthEntry() string {
	arn := *d.ClusterRole.RoleArn()
	if account, path, found := strings.Cut(arn, ":role/"); found {
		arn = account + ":role/" + path[strings.LastIndex(path, "/")+1:]
	}
	return fmt.Sprintf(`{"rolearn": "%s", "username": "node-drainer", "groups": ["%s"]}`, arn, d.settings.Group())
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
