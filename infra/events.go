package infra

import (
	"fmt"
	"slices"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/event"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const targetsPerRule = 5

// shortNotices come two minutes before AWS takes the instance.
var shortNotices = []string{event.TypeSpot, event.TypeCapacityReservation, event.TypeInterruptibleReservation}

// addHooks depends on all that a drain needs: the hooks go on last, and at destroy come off first.
//
// A change to observe mode deletes it, after every role has lost its right to write. Its own grants are a
// resource that is deleted only after it, so that it can still take the hooks off.
func (d *NodeDrainer) addHooks(needs []constructs.IDependable) (hooks awscdk.CustomResource) {
	if d.settings.Observes() {
		hooks = d.callSetup(d.Construct, "Observer", config.KindObserver, map[string]any{})
	} else {
		hooks = d.callSetup(d.Construct, "Hooks", config.KindHooks, map[string]any{"Settings": d.hookSettings})
		needs = append(needs, d.allowApart(d.functions["setup"].Role(), "HookPolicy", d.setupGrants()))
	}
	for _, f := range d.functionTable() {
		if f.outlivesHooks {
			needs = append(needs, d.functions[f.name])
		}
	}
	hooks.Node().AddDependency(needs...)
	d.HookedGroups = hooks.GetAttString(new("Groups"))
	return hooks
}

// callSetup adds a custom resource that the setup function answers.
func (d *NodeDrainer) callSetup(scope constructs.Construct, id, kind string, properties map[string]any) awscdk.CustomResource {
	properties["Kind"] = kind
	return customResource(scope, id, kind, d.functions["setup"], properties)
}

func customResource(scope constructs.Construct, id, kind string, function awslambda.Function, props map[string]any) awscdk.CustomResource {
	call := awscdk.NewCustomResource(scope, &id, &awscdk.CustomResourceProps{
		ServiceToken: function.FunctionArn(), ResourceType: new("Custom::" + kind), Properties: &props,
	})
	// Without it, CloudFormation waits an hour for a function that has died. The CDK's own prop
	// writes text, where the schema has a number.
	resourceOf(call).AddPropertyOverride(new("ServiceTimeout"), *function.Timeout().ToSeconds(nil)+60)
	return call
}

// addSweep makes the sweep, its role included, go before the hooks do, or it would put them back.
func (d *NodeDrainer) addSweep(hooks awscdk.CustomResource) {
	every := awscdk.Duration_Minutes(new(timing.SweepPeriod.Minutes()))
	rule := awsevents.NewRule(d.Construct, new("Sweep"), &awsevents.RuleProps{Schedule: awsevents.Schedule_Rate(every)})
	for _, name := range []string{"sweep", "restore", "refresh"} {
		// The next run is the retry.
		d.functions[name].ConfigureAsyncInvoke(&awslambda.EventInvokeConfigOptions{RetryAttempts: new(0.0), MaxEventAge: every})
		rule.AddTarget(awseventstargets.NewLambdaFunction(d.functions[name], nil))
	}
	refreshEvents := awsevents.NewRule(d.Construct, new("RefreshEvents"), &awsevents.RuleProps{EventPattern: &awsevents.EventPattern{
		Source: jsii.Strings("aws.autoscaling"), DetailType: jsii.Strings(event.RefreshTypes...),
	}})
	refreshEvents.AddTarget(awseventstargets.NewLambdaFunction(d.functions["refresh"], nil))
	refreshEvents.Node().AddDependency(hooks)
	d.functions["sweep"].Node().Scope().Node().AddDependency(hooks)
	if len(d.settings.Network.Subnets) > 0 {
		d.keepActive()
	}
}

// keepActive calls the functions in the VPC daily: after 14 idle days, a call would fail for minutes.
func (d *NodeDrainer) keepActive() []awsevents.Rule {
	var rules []awsevents.Rule
	for functions := range slices.Chunk(d.clusterFunctions(), targetsPerRule) {
		rule := awsevents.NewRule(d.Construct, new(fmt.Sprint("KeepActive", len(rules))), &awsevents.RuleProps{
			Schedule: awsevents.Schedule_Rate(awscdk.Duration_Days(new(1.0))),
		})
		for _, function := range functions {
			rule.AddTarget(awseventstargets.NewLambdaFunction(function, &awseventstargets.LambdaFunctionProps{
				Event: awsevents.RuleTargetInput_FromObject(map[string]any{"keepActive": true}),
			}))
		}
		rules = append(rules, rule)
	}
	return rules
}

func (d *NodeDrainer) addDeadLetterQueue() {
	d.DeadLetterQueue = awssqs.NewQueue(d.Construct, new("DeadLetters"), &awssqs.QueueProps{
		RetentionPeriod: awscdk.Duration_Days(new(14.0)), EnforceSSL: new(true), Encryption: awssqs.QueueEncryption_SQS_MANAGED,
	})
	suppress(d.DeadLetterQueue, "AwsSolutions-SQS3", "This queue is itself the dead-letter queue.", "")
}

// addEventRules subscribes to every trigger, the ignored ones too: a group's tag can turn them on.
func (d *NodeDrainer) addEventRules(machines []constructs.IDependable) []constructs.IDependable {
	hookTypes, hookNames := []string{event.TypeTerminate}, []string{config.Deployment{Settings: d.settings, Name: d.name}.HookName()}
	if d.settings.Launch.Enabled {
		hookTypes, hookNames = append(hookTypes, event.TypeLaunch), append(hookNames, config.LaunchName(d.name))
	}
	ofHooks := map[string]any{"LifecycleHookName": hookNames}
	if d.settings.Observes() {
		ofHooks = nil // Any party's termination hook tells that an instance is leaving.
	}
	target := &awseventstargets.LambdaFunctionProps{DeadLetterQueue: d.DeadLetterQueue}
	var rules []constructs.IDependable
	for _, r := range []struct {
		id, source, function string
		types                []string
		detail               map[string]any
	}{
		{"HookEvents", "aws.autoscaling", "dispatch", hookTypes, ofHooks},
		{"Notices", "aws.ec2", "dispatch", append(slices.Clone(shortNotices), event.TypeRebalance), nil},
		{"StateChanges", "aws.ec2", "dispatch", []string{event.TypeStateChange}, map[string]any{"state": event.DownStates}},
		{"Maintenance", "aws.health", "dispatch", []string{event.TypeHealth},
			map[string]any{"service": []string{"EC2"}, "eventTypeCategory": []string{"scheduledChange"}}},
		{"FailedDrains", "aws.states", "notify", []string{"Step Functions Execution Status Change"},
			map[string]any{"stateMachineArn": []string{d.stateMachineARN()}, "status": []string{"FAILED", "TIMED_OUT", "ABORTED"}}},
		{"DrainStatus", "aws.states", "announce", []string{"Step Functions Execution Status Change"},
			map[string]any{"stateMachineArn": []string{d.stateMachineARN()}}},
	} {
		pattern := &awsevents.EventPattern{Source: jsii.Strings(r.source), DetailType: jsii.Strings(r.types...)}
		if r.detail != nil {
			pattern.Detail = &r.detail
		}
		rule := awsevents.NewRule(d.Construct, &r.id, &awsevents.RuleProps{EventPattern: pattern})
		rule.AddTarget(awseventstargets.NewLambdaFunction(d.functions[r.function], target))
		if r.id == "FailedDrains" && !d.settings.Observes() {
			// A drain that is stopped runs no Catch, so its pods would stay out of rotation until the next sweep.
			rule.AddTarget(awseventstargets.NewLambdaFunction(d.functions["restore"], nil))
		}
		rule.Node().AddDependency(machines...)
		rules = append(rules, rule)
	}
	return append(rules, d.repeatNotices(machines))
}

// repeatNotices gives each short notice a second way to the dispatch function, which does not go through Lambda's queue.
func (d *NodeDrainer) repeatNotices(machines []constructs.IDependable) awsevents.Rule {
	rule := awsevents.NewRule(d.Construct, new("NoticesAgain"), &awsevents.RuleProps{
		EventPattern: &awsevents.EventPattern{Source: jsii.Strings("aws.ec2"), DetailType: jsii.Strings(shortNotices...)},
	})
	rule.AddTarget(awseventstargets.NewSfnStateMachine(d.noticeMachine, &awseventstargets.SfnStateMachineProps{
		DeadLetterQueue: d.DeadLetterQueue,
	}))
	rule.Node().AddDependency(machines...)
	return rule
}
