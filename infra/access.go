package infra

import (
	"fmt"
	"slices"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseks"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// addClusterAccess lets the functions into each cluster, and returns what it made for that.
func (d *NodeDrainer) addClusterAccess(props *NodeDrainerProps) []constructs.IDependable {
	d.chooseClusterRole(props)
	d.clusterChecks = map[string]awscdk.CustomResource{}
	for _, function := range d.clusterFunctions() {
		d.allow(function.Role(), d.signInGrants())
		if d.ClusterRole != nil {
			function.AddEnvironment(new(config.EnvClusterRole), d.ClusterRole.RoleArn(), nil)
		}
	}
	var made []constructs.IDependable
	for i, cluster := range d.settings.Clusters {
		// By name where possible, so that reordering the list replaces nothing.
		id := "Cluster-" + cluster.Name
		if isToken(cluster.Name) {
			id = fmt.Sprint("Cluster", i)
		}
		scope := constructs.NewConstruct(d.Construct, &id)
		if cluster.IsEKS() {
			d.addEKSAccess(scope, cluster)
		}
		made = append(made, scope)
	}
	return made
}

func (d *NodeDrainer) chooseClusterRole(props *NodeDrainerProps) {
	d.ClusterRole, d.awsAuthRole = props.ClusterRole, config.WithoutPath(d.settings.ClusterRoleARN)
	needsRole := d.settings.DiscoverClusters ||
		slices.ContainsFunc(d.settings.Clusters, func(c Cluster) bool { return c.Access != config.Kubeconfig })
	switch {
	case d.ClusterRole != nil || !needsRole:
	case d.settings.ClusterRoleARN != "":
		d.ClusterRole = awsiam.Role_FromRoleArn(d.Construct, new("GivenClusterRole"), &d.settings.ClusterRoleARN,
			&awsiam.FromRoleArnOptions{Mutable: new(false)})
	case hasPath(props.RolePath):
		d.ClusterRole = d.addClusterRole(d.trustByName())
		d.awsAuthRole = d.iamARN("role/" + *d.ClusterRole.RoleName())
	default:
		d.ClusterRole = d.addClusterRole(d.trustByARN())
		d.awsAuthRole = *d.ClusterRole.RoleArn()
	}
}

func (d *NodeDrainer) addEKSAccess(scope constructs.Construct, cluster Cluster) {
	wantsEntry := d.makesAccessEntry(cluster)
	// Checked first, so that a cluster that allows no access entries gets advice and not a bare rollback.
	check := d.callSetup(scope, "Check", config.KindClusterCheck,
		map[string]any{"Cluster": cluster.Name, "WantsAccessEntry": fmt.Sprint(wantsEntry)})
	d.clusterChecks[cluster.Name] = check
	if wantsEntry {
		d.addAccessEntry(scope, cluster.Name, d.settings.Group(), check)
	}
	if d.makesIngressRule(cluster) {
		letIn(scope, check, &d.settings.Network.SecurityGroups[0])
	}
}

func (d *NodeDrainer) makesAccessEntry(cluster Cluster) bool {
	return cluster.Access == config.AccessEntry && d.settings.ClusterRoleARN == "" &&
		!slices.Contains(d.settings.Existing.AccessEntries, cluster.Name)
}

func (d *NodeDrainer) makesIngressRule(cluster Cluster) bool {
	return cluster.IsEKS() && len(d.settings.Network.SecurityGroups) > 0 && !slices.Contains(d.settings.Existing.IngressRules, cluster.Name)
}

func (d *NodeDrainer) addAccessEntry(scope constructs.Construct, cluster, group string, check awscdk.CustomResource) awscdk.CfnResource {
	entry := awseks.NewCfnAccessEntry(scope, new("AccessEntry"), &awseks.CfnAccessEntryProps{
		ClusterName: &cluster, PrincipalArn: d.ClusterRole.RoleArn(), KubernetesGroups: jsii.Strings(group),
	})
	entry.Node().AddDependency(check)
	return entry
}

// letIn opens the API server of the checked cluster to a security group.
func letIn(scope constructs.Construct, check awscdk.CustomResource, securityGroup *string) awscdk.CfnResource {
	return awsec2.NewCfnSecurityGroupIngress(scope, new("Ingress"), &awsec2.CfnSecurityGroupIngressProps{
		GroupId: check.GetAttString(new("SecurityGroup")), SourceSecurityGroupId: securityGroup,
		IpProtocol: new("tcp"), FromPort: new(443.0), ToPort: new(443.0), Description: new("node-drainer to the API server"),
	})
}

// addClusterRole makes the role that clusters see.
func (d *NodeDrainer) addClusterRole(trust any) awsiam.Role {
	role := awsiam.NewRole(d.Construct, new("ClusterRole"), &awsiam.RoleProps{
		Description: new("The one identity of node-drainer in Kubernetes. It has no AWS permissions."),
		AssumedBy:   d.clusterFunctions()[0].Role(),
	})
	// One statement for all: the CDK would write one for each, and a trust policy holds 2,048 characters.
	resourceOf(role).AddPropertyOverride(new("AssumeRolePolicyDocument.Statement"), []any{trust})
	return role
}

// trustByARN admits the functions that talk to a cluster.
func (d *NodeDrainer) trustByARN() map[string]any {
	var callers []any
	for _, function := range d.clusterFunctions() {
		callers = append(callers, function.Role().RoleArn())
	}
	return map[string]any{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": map[string]any{"AWS": callers}}
}

// trustByName admits the same roles when a path would make their ARNs too long. An account has only
// one role of a name, whatever its path, and the principal says which account.
func (d *NodeDrainer) trustByName() map[string]any {
	var callers []any
	for _, function := range d.clusterFunctions() {
		callers = append(callers, "arn:*:iam::*:role/*/"+*function.Role().RoleName())
	}
	return map[string]any{
		"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": map[string]any{"AWS": d.iamARN("root")},
		"Condition": map[string]any{"ArnLike": map[string]any{"aws:PrincipalArn": callers}},
	}
}

func (d *NodeDrainer) iamARN(resource string) string {
	return fmt.Sprintf("arn:%s:iam::%s:%s", *awscdk.Aws_PARTITION(), *d.stack().Account(), resource)
}
