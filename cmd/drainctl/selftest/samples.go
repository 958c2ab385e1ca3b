package selftest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
)

type object = map[string]any

// sample is an event as AWS's guides describe it. Its words are spelled out here, and not taken from the code that makes the
// rules, so that a mistake in that code shows. It is only ever matched against a pattern, and never sent.
type sample struct {
	name, source, detailType string
	detail                   object
}

// listener is a function or a state machine that rules call, with all that must reach it.
type listener struct {
	arn     string
	samples []sample
	// every is the rate of its schedule, if it has one.
	every string
}

func (l listener) name() string { return l.arn[strings.LastIndex(l.arn, ":")+1:] }

const (
	sampleInstance = "i-0123456789abcdef0"
	minute         = "1 minute"
)

func listenersOf(d config.Deployment) []listener {
	var refreshes []sample
	statuses := statusSamples("a drain", d.StateMachineARN)
	ends, campaignEnds := statuses[:3], statusSamples("a campaign", config.CampaignName(d.StateMachineARN))[:3]
	changes := []string{"Started", "Succeeded", "Failed", "Cancelled", "Rollback Started", "Rollback Succeeded", "Rollback Failed"}
	for _, change := range changes {
		refreshes = append(refreshes, sample{
			"an instance refresh's " + change, "aws.autoscaling", "EC2 Auto Scaling Instance Refresh " + change,
			object{"InstanceRefreshId": "sample", "AutoScalingGroupName": "sample"},
		})
	}
	function := func(name string) string {
		return fmt.Sprintf("arn:%s:lambda:%s:%s:function:%s", d.Partition, d.Region, d.Account, config.FunctionName(d.Name, name))
	}
	restore := listener{arn: function("restore"), every: minute}
	if !d.Observes() {
		restore.samples = ends
	}
	return []listener{
		{function("dispatch"), triggerSamples(d), ""}, {config.NoticeName(d.StateMachineARN), noticeSamples(), ""},
		{function("notify"), slices.Concat(ends, campaignEnds), ""}, {function("announce"), statuses, ""}, restore,
		{function("refresh"), refreshes, minute}, {function("sweep"), nil, minute}, {function("campaign"), campaignEnds, "5 minutes"},
	}
}

// statusSamples begins with the three ways to fail.
func statusSamples(what, machine string) (samples []sample) {
	for _, status := range []string{"FAILED", "TIMED_OUT", "ABORTED", cloud.Running, cloud.Succeeded} {
		samples = append(samples, sample{what + " that is " + status, "aws.states", "Step Functions Execution Status Change", object{
			"stateMachineArn": machine, "executionArn": cloud.ExecutionARN(machine, "sample"), "status": status,
		}})
	}
	return samples
}

func noticeSamples() []sample {
	notice := object{"instance-id": sampleInstance, "instance-action": "terminate"}
	return []sample{
		{"a spot notice", "aws.ec2", "EC2 Spot Instance Interruption Warning", notice},
		{"a capacity reservation's notice", "aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", notice},
		{"an interruptible reservation's notice", "aws.ec2", "EC2 Interruptible Capacity Reservation Instance Interruption Warning", notice},
	}
}

func triggerSamples(d config.Deployment) []sample {
	hook := func(name, transition string) object {
		return object{
			"LifecycleHookName": name, "LifecycleTransition": "autoscaling:EC2_INSTANCE_" + transition,
			"AutoScalingGroupName": "sample", "EC2InstanceId": sampleInstance,
		}
	}
	samples := []sample{
		{"the termination hook", "aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", hook(d.HookName(), "TERMINATING")},
		{"a rebalance recommendation", "aws.ec2", "EC2 Instance Rebalance Recommendation", object{"instance-id": sampleInstance}},
		{"scheduled maintenance", "aws.health", "AWS Health Event", object{
			"eventArn": "arn:" + d.Partition + ":health:" + d.Region + "::event/EC2/sample", "service": "EC2",
			"eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED", "eventTypeCategory": "scheduledChange",
			"affectedEntities": []object{{"entityValue": sampleInstance}},
		}},
	}
	for state := range strings.FieldsSeq("stopping stopped shutting-down terminated") {
		detail := object{"instance-id": sampleInstance, "state": state}
		samples = append(samples, sample{"an instance that is " + state, "aws.ec2", "EC2 Instance State-change Notification", detail})
	}
	if d.Launch.Enabled {
		detail := hook(config.LaunchName(d.Name), "LAUNCHING")
		samples = append(samples, sample{"the launch hook", "aws.autoscaling", "EC2 Instance-launch Lifecycle Action", detail})
	}
	return append(noticeSamples(), samples...)
}

// in returns the event as it would come in a deployment's account.
func (s sample) in(d config.Deployment) string {
	text, _ := json.Marshal(object{ // Text always has a JSON form.
		"version": "0", "id": "00000000-0000-4000-8000-000000000000", "account": d.Account, "region": d.Region, "time": "2026-01-01T00:00:00Z",
		"resources": []string{}, "source": s.source, "detail-type": s.detailType, "detail": s.detail,
	})
	return string(text)
}
