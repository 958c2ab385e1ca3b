package infra

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/event"
)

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
	var rules []constructs.IDependable
	for _, r := range []struct {
		id, source, function string
		types                []string
		detail               map[string]any
	}{
		{"HookEvents", "aws.autoscaling", "dispatch", hookTypes, ofHooks},
		{"Notices", "aws.ec2", "dispatch", []string{event.TypeSpot, event.TypeCapacityReservation, event.TypeInterruptibleReservation, event.TypeRebalance}, nil},
		{"StateChanges", "aws.ec2", "dispatch", []string{event.TypeStateChange}, map[string]any{"state": event.DownStates}},
		{"Maintenance", "aws.health", "dispatch", []string{event.TypeHealth},
			map[string]any{"service": []string{"EC2"}, "eventTypeCategory": []string{"scheduledChange"}}},
		{"FailedDrains", "aws.states", "notify", []string{"Step Functions Execution Status Change"},
			map[string]any{"stateMachineArn": []string{d.stateMachineARN()}, "status": []string{"FAILED", "TIMED_OUT", "ABORTED"}}},
	} {
		pattern := &awsevents.EventPattern{Source: jsii.Strings(r.source), DetailType: jsii.Strings(r.types...)}
		if r.detail != nil {
			pattern.Detail = &r.detail
		}
		rule := awsevents.NewRule(d.Construct, &r.id, &awsevents.RuleProps{EventPattern: pattern})
		rule.AddTarget(awseventstargets.NewLambdaFunction(d.functions[r.function], &awseventstargets.LambdaFunctionProps{DeadLetterQueue: d.DeadLetterQueue}))
		rule.Node().AddDependency(machines...)
		rules = append(rules, rule)
	}
	return rules
}
