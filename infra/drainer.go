// Package infra is the NodeDrainer construct: everything that node-drainer deploys.
package infra

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/artifact"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/statemachine"
)

// NodeDrainer drains the Kubernetes nodes of EC2 instances that are about to go.
type NodeDrainer struct {
	constructs.Construct
	// StateMachine runs one execution for each drain.
	StateMachine awsstepfunctions.IStateMachine
	// CampaignStateMachine runs one for each campaign. A schedule of the app's own can start it.
	CampaignStateMachine awsstepfunctions.IStateMachine
	// ClusterRole is the one identity that clusters see. It is nil if all are reached by kubeconfig.
	ClusterRole awsiam.IRole
	// Topic gets notifications and alarms.
	Topic awssns.ITopic
	// DeadLetterQueue keeps the events that could not be read or delivered.
	DeadLetterQueue awssqs.IQueue
	// HookedGroups lists the groups that had the hook at deploy, or warns that there were none.
	HookedGroups *string

	name     string
	settings config.Settings
	version  string
	// code is the one program that every function runs.
	code awslambda.Code
	// layers and environment bring every function its settings, and hookSettings brings them to the hooks' resource.
	layers       *[]awslambda.ILayerVersion
	environment  map[string]*string
	hookSettings string
	logs         awslogs.ILogGroup
	functions    map[string]awslambda.Function // by folder under functions/
	route        statemachine.Route
	// noticeMachine delivers each short notice again.
	noticeMachine awsstepfunctions.IStateMachine
	// clusterChecks holds the resource that checks each EKS cluster at deploy, by the cluster's name.
	clusterChecks map[string]awscdk.CustomResource
	// awsAuthRole is the cluster-access role's ARN without its path, which aws-auth does not match.
	awsAuthRole string
	// writingAccount is set if only the deploy tells the mode. Roles may write only while it is their own account.
	writingAccount string
	// unhookUntil is set with it. The setup function may take hooks off until then.
	unhookUntil string
	// rightsOf is set with it too. It returns the account whose roles have one of the campaigns' rights.
	rightsOf func(config.Right) string
}

// NewNodeDrainer adds a drainer to a stack. It compiles the functions, which needs Go on the PATH.
func NewNodeDrainer(scope constructs.Construct, id string, props *NodeDrainerProps) (*NodeDrainer, error) {
	d, err := configure(scope, id, props)
	if err != nil {
		return nil, err
	}
	if err := d.addSettingsLayer(); err != nil {
		return nil, err
	}
	program, err := compile()
	if err != nil {
		return nil, err
	}
	d.version, d.code = program.version, awslambda.Code_FromAsset(&program.folder, nil)
	d.build(props)
	d.placeRoles(props)
	d.addWarnings(props.AutoScalingGroups)
	return d, nil
}

type compiled struct{ version, folder string }

// compile runs Go once for all the drainers of an app.
var compile = sync.OnceValues(func() (compiled, error) {
	source, err := artifact.Find()
	if err != nil {
		return compiled{}, err
	}
	folder, err := source.Bootstrap()
	return compiled{source.Version, folder}, err
})

func configure(scope constructs.Construct, id string, props *NodeDrainerProps) (*NodeDrainer, error) {
	if props == nil {
		props = &NodeDrainerProps{}
	}
	d := &NodeDrainer{Construct: constructs.NewConstruct(scope, &id), name: props.Name, functions: map[string]awslambda.Function{}}
	if err := errors.Join(d.claimName(), checkRolePath(props.RolePath)); err != nil {
		return nil, err
	}
	d.settings = props.settings()
	if err := d.chooseNetwork(props); err != nil {
		return nil, err
	}
	if err := d.settings.Validate(); err != nil {
		return nil, err
	}
	if err := d.checkClusters(props); err != nil {
		return nil, err
	}
	if d.settings.Observes() {
		d.settings.Launch = config.Defaults().Launch
	}
	d.route = statemachine.RouteOf(d.settings)
	d.environment = map[string]*string{config.EnvStateMachine: new(d.stateMachineARN())}
	return d, nil
}

// claimName refuses at synth the names that would fail half way through a deploy.
func (d *NodeDrainer) claimName() error {
	known := d.name
	if d.name == "" {
		d.name, known = *awscdk.Aws_STACK_NAME(), *d.stack().StackName()
		if isToken(known) {
			return errors.New("a nested stack's generated name is too long to name functions after: set Name")
		}
	}
	if isToken(known) {
		return nil
	}
	if err := config.CheckName(known); err != nil {
		return err
	}
	claim := "NodeDrainerNamed-" + known
	if d.stack().Node().TryFindChild(&claim) != nil {
		return fmt.Errorf("this stack already has a drainer named %s: give each its own Name", known)
	}
	constructs.NewConstruct(d.stack(), &claim)
	return nil
}

func (d *NodeDrainer) build(props *NodeDrainerProps) {
	d.logs = d.logGroup("FunctionLogs", config.FunctionLogs, config.LogGroupName(d.name))
	d.addTopic()
	d.addDeadLetterQueue()
	d.addFunctions()
	d.allowLeavingVPC()
	access := d.addClusterAccess(props)
	access = slices.Concat(access, d.mapClusterRole(props), d.applyRBAC(props))
	machines := d.addStateMachines()
	rules := slices.Concat(d.addEventRules(machines), d.addCampaignRules(machines))
	hooks := d.addHooks(slices.Concat(access, machines, rules))
	d.addSweep(hooks)
	d.addMonitoring()
}

func (d *NodeDrainer) stack() awscdk.Stack { return awscdk.Stack_Of(d.Construct) }

// arn builds the ARN of something in the stack's own account and region.
func (d *NodeDrainer) arn(service, resource string) string {
	stack := d.stack()
	return fmt.Sprintf("arn:%s:%s:%s:%s:%s", *stack.Partition(), service, *stack.Region(), *stack.Account(), resource)
}

func (d *NodeDrainer) logGroup(id, kind, name string) awslogs.ILogGroup {
	if slices.Contains(d.settings.Existing.LogGroups, kind) {
		return awslogs.LogGroup_FromLogGroupName(d.Construct, &id, &name)
	}
	group := awslogs.NewLogGroup(d.Construct, &id, &awslogs.LogGroupProps{LogGroupName: &name, RemovalPolicy: awscdk.RemovalPolicy_DESTROY})
	resourceOf(group).AddPropertyOverride(new("RetentionInDays"), d.settings.LogRetentionDays)
	return group
}

func resourceOf(construct constructs.IConstruct) awscdk.CfnResource {
	return construct.Node().DefaultChild().(awscdk.CfnResource)
}

func resourcesIn(scope constructs.IConstruct) (resources []awscdk.CfnResource) {
	for _, part := range *scope.Node().FindAll(constructs.ConstructOrder_PREORDER) {
		if resource, is := part.(awscdk.CfnResource); is {
			resources = append(resources, resource)
		}
	}
	return resources
}

func isToken(text string) bool { return *awscdk.Token_IsUnresolved(text) }
