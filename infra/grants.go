package infra

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drainevent"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/ownership"
)

// With more than these, naming each would not fit in the 10,240 characters of a role's policies.
const mostNamedClusters = 25

// groupTag begins the condition key of a group's tag.
const groupTag = "autoscaling:ResourceTag/"

// grant is one statement of a role's policy.
type grant struct {
	actions, resources []string
	conditions         map[string]any
	wildcard           wildcard
}

func when(needed bool, grants []grant) []grant {
	if !needed {
		return nil
	}
	return grants
}

func on(resource string, actions ...string) []grant {
	return []grant{{actions: actions, resources: []string{resource}}}
}

// onMany is for a resource with a wildcard. cdk-nag wants a pattern that matches it, and a reason.
func onMany(resource, pattern, reason string, actions ...string) grant {
	return grant{actions: actions, resources: []string{resource}, wildcard: wildcard{pattern, reason}}
}

// where adds a condition on one key.
func (g grant) where(operator, key string, value any) grant {
	conditions := map[string]any{operator: map[string]any{key: value}}
	maps.Copy(conditions, g.conditions)
	g.conditions = conditions
	return g
}

func (g grant) isOnGroups() bool { return strings.Contains(g.resources[0], ":autoScalingGroup:") }

func describe(actions ...string) []grant {
	return []grant{onMany("*", `\*`, "AWS offers no resource-level permission for these read-only list and describe calls.", actions...)}
}

func (d *NodeDrainer) onLogs() []grant {
	return on(*d.logs.LogGroupArn(), "logs:CreateLogStream", "logs:PutLogEvents")
}

func (d *NodeDrainer) onGroup(name, reason string, actions ...string) grant {
	return onMany(d.arn("autoscaling", "autoScalingGroup:*:autoScalingGroupName/"+name), `.*:autoScalingGroup:.*`, reason, actions...)
}

// onGroups allows an action on the groups that may have our hooks. When CloudFormation replaces a
// listed group, it takes the old name out of every policy before it empties that group.
func (d *NodeDrainer) onGroups(action string) []grant {
	const reason = "The name of a group that is being replaced is not known at synth. " +
		"The statement is narrowed to groups that CloudFormation made."
	replaced := d.onGroup("*", reason, "autoscaling:"+action).where("Null", groupTag+ownership.LogicalIDTag, "false")
	byName := len(d.settings.GroupScope().Names) > 0
	return slices.Concat(d.onSelectedGroups(action), when(byName, []grant{replaced}))
}

// onSelectedGroups allows an action on the groups of the served clusters: by name if they are
// listed, and by cluster tag wherever the clusters' names are known at synth.
func (d *NodeDrainer) onSelectedGroups(action string) []grant {
	scope := d.settings.GroupScope()
	const reason = "A group's ARN holds an ID that is not known at synth. The statement is narrowed by the group's name or cluster tag."
	var grants []grant
	for _, name := range scope.Names {
		grants = append(grants, d.onGroup(name, reason, "autoscaling:"+action))
	}
	if len(grants) > 0 {
		return merge(grants)
	}
	// The usual cluster tag has the name in its key, and a template cannot compute a key.
	if len(scope.Clusters) == 0 || slices.ContainsFunc(scope.Clusters, isToken) {
		return d.onEveryGroup(action)
	}
	anyGroup := d.onGroup("*", reason, "autoscaling:"+action)
	for _, key := range ownership.ClusterNameTags {
		grants = append(grants, anyGroup.where("StringEquals", groupTag+key, scope.Clusters))
	}
	for _, name := range scope.Clusters {
		grants = append(grants, anyGroup.where("Null", groupTag+ownership.ClusterTagPrefix+name, "false"))
	}
	return grants
}

func (d *NodeDrainer) onEveryGroup(action string) []grant {
	const reason = "No list of names or tags that is known at synth, and fits in a policy, covers every group that may have the hook."
	return []grant{d.onGroup("*", reason, "autoscaling:"+action)}
}

func (d *NodeDrainer) onBalancers(targetGroupAction, classicAction string) []grant {
	const elb, pattern = "elasticloadbalancing", `.*:(targetgroup|loadbalancer)\/\*`
	const reason = "A balancer that is attached to a group is found at run time, and need have no tag."
	return []grant{
		onMany(d.arn(elb, "targetgroup/*"), pattern, reason, elb+":"+targetGroupAction),
		onMany(d.arn(elb, "loadbalancer/*"), pattern, reason, elb+":"+classicAction),
	}
}

func (d *NodeDrainer) onDrainedTag(action string) []grant {
	return d.onInstanceTag(marks.TagDrained, action)
}

func (d *NodeDrainer) onInstanceTag(key, action string) []grant {
	const reason = "Instances are not known at synth. The statement is narrowed to one tag key of our own."
	return []grant{onMany(d.arn("ec2", "instance/*"), `.*:instance\/\*`, reason, action).
		where("ForAllValues:StringEquals", "aws:TagKeys", []string{key}).
		where("Null", "aws:TagKeys", "false")} // DeleteTags with no key means every tag.
}

func (d *NodeDrainer) onGroupTags(keys ...string) []grant {
	const reason = "Groups are not known at synth. The statement is narrowed to tag keys of our own."
	return []grant{d.onGroup("*", reason, "autoscaling:CreateOrUpdateTags", "autoscaling:DeleteTags").
		where("ForAllValues:StringEquals", "aws:TagKeys", keys)}
}

func (d *NodeDrainer) onFunction(name string) []grant {
	return on(d.arn("lambda", "function:"+config.FunctionName(d.name, name)), "lambda:InvokeFunction")
}

// onBus allows only our own source, so that the role cannot pose as another of the account's.
func (d *NodeDrainer) onBus() []grant {
	put := on(d.arn("events", "event-bus/default"), "events:PutEvents")[0]
	return []grant{put.where("ForAllValues:StringEquals", "events:source", []string{drainevent.Source})}
}

func (d *NodeDrainer) onUserSteps() (grants []grant) {
	for _, function := range d.settings.StepFunctions() {
		if !strings.HasPrefix(function, "arn:") && !isToken(function) {
			function = d.arn("lambda", "function:"+function)
		}
		grants = append(grants, on(function, "lambda:InvokeFunction")...)
	}
	return when(!d.settings.Observes(), grants)
}

func (d *NodeDrainer) onPauses() []grant {
	all := d.arn("ssm", "parameter"+config.PauseName(d.name, ""))
	return []grant{{
		actions: []string{"ssm:GetParameters"}, resources: []string{all, all + "/*"},
		wildcard: wildcard{`.*:parameter\/node-drainer\/.*`, "The parameters are the stack's own pause switches, for clusters and groups."},
	}}
}

func (d *NodeDrainer) onExecutions(action string) []grant { return d.onExecutionsOf(d.name, action) }

func (d *NodeDrainer) onCampaigns(action string) []grant {
	return d.onExecutionsOf(config.CampaignName(d.name), action)
}

func (d *NodeDrainer) onExecutionsOf(machine, action string) []grant {
	const reason = "The executions are those of our own state machine."
	return []grant{onMany(d.arn("states", "execution:"+machine+":*"), `.*:execution:.*:\*`, reason, action)}
}

func (d *NodeDrainer) onClusters() []grant {
	if d.settings.DiscoverClusters || len(d.settings.Clusters) > mostNamedClusters && slices.ContainsFunc(d.settings.Clusters, Cluster.IsEKS) {
		const reason = "The served clusters are discovered, or are too many to name in a policy."
		return []grant{onMany(d.arn("eks", "cluster/*"), `.*:cluster\/\*`, reason, "eks:DescribeCluster")}
	}
	var grants []grant
	for _, cluster := range d.settings.Clusters {
		grants = append(grants, when(cluster.IsEKS(), on(d.arn("eks", "cluster/"+cluster.Name), "eks:DescribeCluster"))...)
	}
	return grants
}

// signInGrants is what it takes to reach the served clusters.
func (d *NodeDrainer) signInGrants() []grant {
	grants := d.onClusters()
	if d.ClusterRole != nil {
		grants = append(grants, on(*d.ClusterRole.RoleArn(), "sts:AssumeRole")...)
	}
	for _, cluster := range d.settings.Clusters {
		grants = append(grants, d.onSecret(cluster.KubeconfigSecret)...)
	}
	return grants
}

// ec2ReadsOf holds the reads of EC2 that ELB's guide lists as needed beside an action of its own.
var ec2ReadsOf = map[string][]string{
	"elasticloadbalancing:DescribeLoadBalancers":               {"ec2:DescribeSecurityGroups"},
	"elasticloadbalancing:DescribeInstanceHealth":              {"ec2:DescribeInstances", "ec2:DescribeClassicLinkInstances"},
	"elasticloadbalancing:DeregisterInstancesFromLoadBalancer": {"ec2:DescribeInstances", "ec2:DescribeClassicLinkInstances"},
	"elasticloadbalancing:RegisterInstancesWithLoadBalancer": {
		"ec2:DescribeInstances", "ec2:DescribeClassicLinkInstances", "ec2:DescribeAccountAttributes", "ec2:DescribeVpcClassicLink"},
	"elasticloadbalancing:RegisterTargets": {
		"ec2:DescribeInstances", "ec2:DescribeInternetGateways", "ec2:DescribeSubnets", "ec2:DescribeVpcs"},
}

func withEC2Reads(grants []grant) []grant {
	var reads []string
	for _, g := range grants {
		for _, action := range g.actions {
			reads = append(reads, ec2ReadsOf[action]...)
		}
	}
	slices.Sort(reads)
	return slices.Concat(grants, when(len(reads) > 0, describe(slices.Compact(reads)...)))
}

func (d *NodeDrainer) onSecret(nameOrARN string) []grant {
	here := d.arn("secretsmanager", "secret:")
	var resources []string
	switch {
	case nameOrARN == "":
		return nil
	case strings.HasPrefix(nameOrARN, "arn:"), !isToken(nameOrARN):
		resources = config.SecretARNs(nameOrARN, here)
	case strings.Contains(fmt.Sprint(d.stack().Resolve(nameOrARN)), "{{resolve:"):
		// CloudFormation resolves these last, so no function of the template can look inside.
		d.warn("secret: a dynamic reference must give the secret's whole ARN, and not its name")
		resources = []string{nameOrARN}
	default:
		resources = config.SecretARNs(d.secretARN(nameOrARN), here)
	}
	return []grant{{actions: []string{"secretsmanager:GetSecretValue"}, resources: resources}}
}

// secretARN makes an ARN of a token that may turn out to be a name or an ARN, such as a CDK secret's
// SecretName or SecretArn. A template's conditions cannot test what a resource returns. But a name
// has no colon, so in TOKEN:PARTITION:secretsmanager:REGION:ACCOUNT:secret:TOKEN the fields 1 to 6 are
// the token's own if it is an ARN, and ours if it is a name.
func (d *NodeDrainer) secretARN(token string) string {
	padded := token + strings.TrimPrefix(d.arn("secretsmanager", "secret:"+token), "arn")
	return fmt.Sprintf("arn:%s:secretsmanager:%s:%s:secret:%s",
		*d.stack().Partition(), fieldOf(padded, 3), fieldOf(padded, 4), fieldOf(padded, 6))
}

func fieldOf(arn string, index float64) string {
	return *awscdk.Fn_Select(&index, awscdk.Fn_Split(new(":"), &arn, nil))
}
