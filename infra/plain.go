package infra

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// NewPlainStack adds the stack behind a release's template: one drainer for one EKS cluster, set by
// CloudFormation parameters. It takes its code from a bucket, so it needs no CDK bootstrap.
func NewPlainStack(scope constructs.Construct, version string) (awscdk.Stack, error) {
	return newPlainStack(scope, version, map[string]string{stage.UserFunction: ""})
}

// NewRepositoryStack is NewPlainStack with fewer functions, since the Serverless Application Repository takes
// 100 MiB of code. Two stages run where they do for the first release's graph, and Observe is never reached.
func NewRepositoryStack(scope constructs.Construct, version string) (awscdk.Stack, error) {
	return newPlainStack(scope, version, map[string]string{stage.UserFunction: "", "taketurn": "deregister", "verify": "checkelb", "observe": "resolve"})
}

func newPlainStack(scope constructs.Construct, version string, hosts map[string]string) (awscdk.Stack, error) {
	stack := awscdk.NewStack(scope, new("node-drainer"), &awscdk.StackProps{
		Description: new(config.Description + ". Give the stack a name of at most 48 characters."),
		Synthesizer: awscdk.NewBootstraplessSynthesizer(&awscdk.BootstraplessSynthesizerProps{}),
	})
	p := addParameters(stack, version)
	props := &NodeDrainerProps{Settings: DefaultSettings()}
	// As aws-auth, the cluster gets no access entry. One is added below, under a condition.
	props.Settings.Clusters = []Cluster{{Name: p.cluster, Access: config.AWSAuth}}
	d, err := configure(stack, "Drainer", props)
	if err != nil {
		return nil, err
	}
	if d.variable, err = p.fillIn(stack, d.variable); err != nil {
		return nil, err
	}
	d.forHooks, d.hosts = d.variable, hosts
	bucket := awss3.Bucket_FromBucketName(stack, new("Code"), &p.bucket)
	d.source = source{version, func(function string) awslambda.Code {
		// With the version in the key, a newer template always brings its own code.
		return awslambda.Code_FromBucketV2(bucket, new(p.prefix+version+"/"+function+".zip"), nil)
	}}
	d.build(props)
	d.AddOutputs()
	d.addOptionalAccess(p)
	for _, construct := range *stack.Node().FindAll(constructs.ConstructOrder_PREORDER) {
		if custom, is := construct.(awscdk.CustomResource); is {
			// The Serverless Application Repository refuses Custom:: types.
			resourceOf(custom).AddOverride(new("Type"), "AWS::CloudFormation::CustomResource")
		}
	}
	return stack, nil
}

// addOptionalAccess adds the access entry and the network, each under its condition.
func (d *NodeDrainer) addOptionalAccess(p parameters) {
	scope := d.Node().FindChild(new("Cluster0")).(constructs.Construct)
	check := scope.Node().FindChild(new("Check")).(awscdk.CustomResource)
	resourceOf(check).AddPropertyOverride(new("WantsAccessEntry"), awscdk.Fn_ConditionIf(p.byAccessEntry.LogicalId(), "true", "false"))

	for _, function := range d.clusterFunctions() {
		joinVPC(function, awscdk.Fn_Split(new(","), &p.subnets, nil), []string{p.securityGroup}, p.inVPC)
	}
	for _, rule := range []string{"F3031", "W1030"} {
		awscdk.Validations_Of(d.stack()).Acknowledge(&awscdk.Acknowledgment{
			Id: new("CloudFormation-Validate::" + rule), Reason: new("Subnets and SecurityGroup default to empty, but are used only under InVpc, when both are set."),
		})
	}
	for _, rule := range d.keepActive() {
		for _, part := range *rule.Node().FindAll(constructs.ConstructOrder_PREORDER) {
			if resource, is := part.(awscdk.CfnResource); is {
				resource.CfnOptions().SetCondition(p.inVPC)
			}
		}
	}

	// The hooks depend on all that is in the cluster's scope, and DependsOn must not name a resource
	// that may be absent. So these go beside it, and the hooks wait for them through a property.
	optional := constructs.NewConstruct(d.Construct, new("Optional"))
	hooks := resourceOf(d.Node().FindChild(new("Hooks")))
	onlyIf := func(condition awscdk.CfnCondition, resource awscdk.CfnResource) {
		resource.CfnOptions().SetCondition(condition)
		hooks.AddPropertyOverride(new("After"+*resource.Node().Id()), awscdk.Fn_ConditionIf(condition.LogicalId(), resource.Ref(), awscdk.Aws_NO_VALUE()))
	}
	onlyIf(p.byAccessEntry, d.addAccessEntry(optional, p.cluster, check))
	onlyIf(p.inVPC, letIn(optional, check, &p.securityGroup))
	d.stack().Node().FindChild(new("AwsAuthEntry")).(awscdk.CfnOutput).SetCondition(p.byAWSAuth)
}
