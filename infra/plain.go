package infra

import (
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/artifact"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/plain"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/statemachine"
)

// plainDrainer is a drainer whose settings are known only at deploy.
type plainDrainer struct {
	*NodeDrainer
	parameters parameters
	// reader answers with the settings, and the values that follow from them.
	reader awscdk.CustomResource
	// grants answers with what follows from them for the policies and the graph.
	grants awscdk.CustomResource
}

// NewPlainStack adds the stack behind a release's template: one drainer, set by CloudFormation
// parameters. It takes its code from a bucket, so it needs no CDK bootstrap.
func NewPlainStack(scope constructs.Construct, version string) (awscdk.Stack, error) {
	stack := awscdk.NewStack(scope, new("node-drainer"), &awscdk.StackProps{
		Description: new(config.Description),
		Synthesizer: awscdk.NewBootstraplessSynthesizer(&awscdk.BootstraplessSynthesizerProps{}),
	})
	p := addParameters(stack, version)
	// The stack gets the resources and grants that any settings need. As aws-auth, the cluster gets no
	// access entry: one is added below, under a condition.
	props := &NodeDrainerProps{Settings: DefaultSettings(), Name: p.name}
	props.Settings.Clusters = []Cluster{{Name: p.cluster, Access: config.AWSAuth}}
	props.Settings.DiscoverClusters, props.Settings.Launch.Enabled = true, true
	drainer, err := configure(stack, "Drainer", props)
	if err != nil {
		return nil, err
	}
	d := &plainDrainer{NodeDrainer: drainer, parameters: p}
	bucket := awss3.Bucket_FromBucketName(stack, new("Code"), &p.bucket)
	d.version = version
	// With the version in the key, a newer template always brings its own code.
	d.code = awslambda.Code_FromBucketV2(bucket, new(p.prefix+version+"/"+artifact.ZipName), nil)
	d.addReader()
	d.build(props)
	d.AddOutputs()
	d.followSettings()
	d.narrowGrants()
	d.addOptionalAccess()
	d.addSubscriptions()
	d.setOnRoles("Path", p.rolePath.orNothing())
	d.setOnRoles("PermissionsBoundary", p.boundary.orNothing())
	for _, construct := range *stack.Node().FindAll(constructs.ConstructOrder_PREORDER) {
		if custom, is := construct.(awscdk.CustomResource); is {
			// The Serverless Application Repository refuses Custom:: types.
			resourceOf(custom).AddOverride(new("Type"), "AWS::CloudFormation::CustomResource")
		}
	}
	return stack, nil
}

// addOptionalAccess adds the access entry and the network, each under its condition.
func (d *plainDrainer) addOptionalAccess() {
	p := d.parameters
	scope := d.Node().FindChild(new("Cluster0")).(constructs.Construct)
	check := scope.Node().FindChild(new("Check")).(awscdk.CustomResource)
	resourceOf(check).AddPropertyOverride(new("WantsAccessEntry"), awscdk.Fn_ConditionIf(p.byAccessEntry.LogicalId(), "true", "false"))

	for _, function := range d.clusterFunctions() {
		joinVPC(function, awscdk.Fn_Split(new(","), &p.subnets, nil), []string{p.securityGroup}, p.inVPC)
		tellSubnet(function, awscdk.Fn_Split(new(","), &p.subnets, nil))
	}
	for _, rule := range []string{"F3031", "W1030"} {
		awscdk.Validations_Of(d.stack()).Acknowledge(&awscdk.Acknowledgment{
			Id:     new("CloudFormation-Validate::" + rule),
			Reason: new("Some parameters default to empty, but are used only under a condition that they are set."),
		})
	}
	for _, rule := range d.keepActive() {
		for _, resource := range resourcesIn(rule) {
			resource.CfnOptions().SetCondition(p.inVPC)
		}
	}

	// The hooks depend on all that is in the cluster's scope, and DependsOn must not name a resource
	// that may be absent. So these go beside it, and the hooks wait for them through a property.
	optional := constructs.NewConstruct(d.Construct, new("Optional"))
	onlyIf := func(condition awscdk.CfnCondition, resource awscdk.CfnResource) {
		resource.CfnOptions().SetCondition(condition)
		reference := awscdk.Fn_ConditionIf(condition.LogicalId(), resource.Ref(), awscdk.Aws_NO_VALUE())
		d.child("Hooks").AddPropertyOverride(new("After"+*resource.Node().Id()), reference)
	}
	onlyIf(p.byAccessEntry, d.addAccessEntry(optional, p.cluster, d.value(plain.KubernetesGroup), check))
	onlyIf(p.letsIn, letIn(optional, check, &p.securityGroup))
}

// addSubscriptions lets a StackSet send every account's notifications to one place.
func (d *plainDrainer) addSubscriptions() {
	subscribe := func(id, protocol string, endpoint optional) {
		props := &awssns.CfnSubscriptionProps{TopicArn: d.Topic.TopicArn(), Protocol: &protocol, Endpoint: &endpoint.value}
		awssns.NewCfnSubscription(d.Construct, &id, props).CfnOptions().SetCondition(endpoint.isSet)
	}
	subscribe("EmailSubscription", "email", d.parameters.email)
	subscribe("UrlSubscription", "https", d.parameters.url)
}

func (d *plainDrainer) child(id string) awscdk.CfnResource {
	return resourceOf(d.Node().FindChild(&id))
}

// addReader adds the custom resource that reads the settings. Nearly all else depends on it, so bad
// settings fail a deploy before it has changed anything that drains.
func (d *plainDrainer) addReader() {
	// It has a generated name, since it checks ours. It has no logs, since it decides how long those are kept.
	scope, props := d.prepareFunction(function{name: "settings", purpose: "Reads and checks the settings at deploy"})
	p := d.parameters
	function := awslambda.NewFunction(scope, new("Function"), props)
	d.reader = customResource(d.Construct, "Settings", "Settings", function, map[string]any{
		"Name": d.name, "File": p.settings, "ClusterName": p.cluster, "Access": p.access, "Subnets": p.subnets,
		"DrainTimeout": p.timeout, "OnTimeout": p.onTimeout, "ManagedNodeGroups": p.managedNodeGroups,
		"ClusterRoleArn": p.clusterRole, "Version": d.version,
	})
	d.grants = customResource(d.Construct, "Grants", "Grants", function,
		map[string]any{plain.GrantsFor: d.value(plain.Settings), "Version": d.version})
	d.route = statemachine.FixedRoute(func(state stage.Name) string { return *d.grants.GetAttString(new(plain.Detour(state))) })
	// A layer cannot be made from an answer, so here the functions have the settings in their environment.
	d.hookSettings = d.value(plain.Settings)
	d.environment[config.EnvSettings] = new(d.value(plain.Settings))
	d.settings.ClusterRoleARN, d.writingAccount = d.value(plain.ClusterRole), d.value(plain.WritingAccount)
	d.unhookUntil = d.value(plain.UnhookUntil)
	d.rightsOf = func(right config.Right) string { return *d.grants.GetAttString(new(plain.May(right))) }
	d.settings.Campaigns.NodeRoles = []string{*(*awscdk.Fn_Split(new(","), d.grants.GetAttString(new(plain.NodeRoles)), nil))[0]}
}

func (d *plainDrainer) value(attribute string) string { return *d.reader.GetAttString(&attribute) }

// followSettings puts the reader's values where the construct has written those of the widest settings.
func (d *plainDrainer) followSettings() {
	ownRole := d.addClusterRole(awscdk.Fn_ConditionIf(d.parameters.rolePath.isSet.LogicalId(), d.trustByName(), d.trustByARN()))
	makesRole := d.parameters.makesRole
	resourceOf(ownRole).CfnOptions().SetCondition(makesRole)
	resourceOf(d.reader).AddPropertyOverride(new("OwnRole"), awscdk.Fn_ConditionIf(makesRole.LogicalId(), ownRole.RoleArn(), ""))
	for _, group := range []string{"FunctionLogs", "StateMachineLogs"} {
		d.child(group).AddPropertyOverride(new("RetentionInDays"), d.value(plain.LogRetentionDays))
	}
	// The dispatch function tells our hook from others by itself, and in observe mode wants them all.
	d.child("HookEvents").AddPropertyDeletionOverride(new("EventPattern.detail"))

	readSecrets := func(function awslambda.Function, attribute string) {
		d.allow(function.Role(), onEach(d.value(attribute), "secretsmanager:GetSecretValue"))
	}
	readSecrets(d.functions["notify"], plain.WebhookSecret)
	readers := []string{*d.functions["notify"].Role().RoleName()}
	for _, function := range d.clusterFunctions() {
		readSecrets(function, plain.KubeconfigSecrets)
		readers = append(readers, *function.Role().RoleName())
	}

	d.output("SecretReaders", "The roles that read the secrets in the settings", new(strings.Join(readers, ",")))
	d.output("Warnings", "Settings that cannot do what they say", new(d.value(plain.Warnings)))
	entry := awsAuthEntry(d.value(plain.AWSAuthRole), d.value(plain.KubernetesGroup))
	d.stack().Node().FindChild(new("AwsAuthEntry")).(awscdk.CfnOutput).SetValue(entry)
}

// narrowGrants allows the user's steps, and takes from the roles the groups that the settings leave out.
func (d *plainDrainer) narrowGrants() {
	steps := *d.grants.GetAttString(new(plain.StepFunctions))
	d.allow(d.functions[stage.UserFunction].Role(), onEach(steps, "lambda:InvokeFunction"))

	roles := []*string{d.functions["setup"].Role().RoleName()}
	for _, f := range d.functionTable() {
		// The sweep's role must be made after the hooks, so it cannot share a policy that they wait for.
		if f.name != "sweep" && slices.ContainsFunc(f.grants, grant.isOnGroups) {
			roles = append(roles, d.functions[f.name].Role().RoleName())
		}
	}
	d.child("Hooks").Node().AddDependency(d.denyOtherGroups(d.Construct, roles...))
	sweep := d.functions["sweep"]
	d.denyOtherGroups(sweep.Node().Scope().(constructs.Construct), sweep.Role().RoleName())
}

func (d *plainDrainer) denyOtherGroups(scope constructs.Construct, roles ...*string) awsiam.CfnPolicy {
	return awsiam.NewCfnPolicy(scope, new("OtherGroups"), &awsiam.CfnPolicyProps{
		PolicyName: new("other-groups"), Roles: &roles, PolicyDocument: d.grants.GetAtt(new(plain.OtherGroups)),
	})
}

// onEach is for a token that has ARNs with commas between them.
func onEach(arns, action string) []grant {
	return on(*(*awscdk.Fn_Split(new(","), &arns, nil))[0], action)
}
