package dispatch

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sfn"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/event"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

func send(t *testing.T, w *steptest.World, kind string, detail map[string]string) error {
	_, err := dispatch(t.Context(), w.Env, w.JSON(map[string]any{"detail-type": kind, "time": "2027-02-03T08:15:00Z", "detail": detail}))
	return err
}

var spot = map[string]string{"instance-id": steptest.InstanceID, "instance-action": "terminate"}

func TestAnEventAndItsDuplicateAskForTheSameExecution(t *testing.T) {
	w := steptest.New(t)
	w.InstanceIs("running", time.Hour)
	w.GroupIs(steptest.Cluster, asg.InService)
	w.AWS.Answer(&sfn.StartExecutionOutput{})
	if err := send(t, w, event.TypeSpot, spot); err != nil {
		t.Fatal(err)
	}
	name, d := w.Started()
	if name != steptest.InstanceID+"-spot-20270203T081500Z" || d.Request.Deadline.Sub(d.Request.Time) != timing.SpotNotice {
		t.Errorf("it started %s with %+v", name, d.Request)
	}

	w.Clock.Advance(time.Minute)
	w.AWS.Refuse("StartExecution", "ExecutionAlreadyExists", "it exists")
	if err := send(t, w, event.TypeSpot, spot); err != nil || *steptest.Calls[sfn.StartExecutionInput](w)[1].Name != name {
		t.Errorf("the duplicate did not collapse (error: %v)", err)
	}
}

func TestASecondDeliveryStartsOnlyADrainThatMayBeMissing(t *testing.T) {
	for name, c := range map[string]struct {
		refusal string
		calls   int
	}{"it exists": {"", 0}, "it does not": {"ExecutionDoesNotExist", 1}, "nobody knows": {"ThrottlingException", 1}} {
		t.Run(name, func(t *testing.T) {
			w := steptest.New(t)
			w.InstanceIs("running", time.Hour)
			w.GroupIs(steptest.Cluster, asg.InService)
			w.AWS.Answer(&sfn.StartExecutionOutput{})
			w.AWS.Answer(&sfn.DescribeExecutionOutput{Status: "FAILED"})
			if c.refusal != "" {
				w.AWS.Refuse("DescribeExecution", c.refusal, "no")
			}
			notice := map[string]any{"detail-type": event.TypeSpot, "time": "2027-02-03T08:15:00Z", "detail": spot}
			_, err := dispatch(t.Context(), w.Env, w.JSON(map[string]any{"again": notice}))
			reads, starts := len(steptest.Calls[ec2.DescribeInstancesInput](w)), len(steptest.Calls[sfn.StartExecutionInput](w))
			if err != nil || reads != c.calls || starts != c.calls {
				t.Errorf("%d reads of EC2 and %d starts, want %d of each (error: %v)", reads, starts, c.calls, err)
			}
		})
	}
}

// StartExecution is not scripted, so a start would fail the test.
func TestWhatIsNotOursStartsNothing(t *testing.T) {
	w := steptest.New(t)
	w.InstanceIs("running", time.Hour)
	w.GroupIs("staging", asg.InService)
	if err := send(t, w, event.TypeSpot, spot); err != nil {
		t.Errorf("another cluster's instance: %v", err)
	}

	w.GroupIs(steptest.Cluster, "Terminating:Wait")
	hook := map[string]string{"EC2InstanceId": steptest.InstanceID, "AutoScalingGroupName": steptest.Group, "LifecycleHookName": "backup"}
	if err := send(t, w, event.TypeTerminate, hook); err != nil {
		t.Errorf("another party's hook: %v", err)
	}

	w.Env.Deployment.Hooks.Name, w.Env.Deployment.Events.Termination = "backup", config.ActionIgnore
	if err := send(t, w, event.TypeTerminate, hook); err != nil {
		t.Errorf("the user's hook, with termination ignored: %v", err)
	}
}

func TestAnInstanceThatCannotBeReadIsLeftToItsExecution(t *testing.T) {
	w := steptest.New(t)
	w.AWS.Refuse("DescribeInstances", "RequestLimitExceeded", "slow down")
	w.AWS.Answer(&sfn.StartExecutionOutput{})
	if err := send(t, w, event.TypeSpot, spot); err != nil {
		t.Fatal(err)
	}
	w.Started()
}

func TestALaunchGoesToItsOwnStateMachine(t *testing.T) {
	w := steptest.New(t)
	w.Env.Deployment.Launch.Enabled = true
	w.AWS.Answer(&sfn.StartExecutionOutput{})
	hook := map[string]string{"EC2InstanceId": steptest.InstanceID, "AutoScalingGroupName": steptest.Group, "LifecycleHookName": "node-drainer-launch"}
	if err := send(t, w, event.TypeLaunch, hook); err != nil {
		t.Fatal(err)
	}
	if arn := *steptest.OnlyCall[sfn.StartExecutionInput](w).StateMachineArn; arn != steptest.StateMachineARN+"-launch" {
		t.Errorf("it started %s", arn)
	}
}

func TestAnUnreadableEventIsAnErrorSoThatItIsKept(t *testing.T) {
	err := send(t, steptest.New(t), event.TypeSpot, map[string]string{"instance-id": "web"})
	if err == nil || failure.Of(err).Name != failure.BadInput {
		t.Errorf("got %v, want BadInput", err)
	}
}

func TestAHealthEventStartsOneDrainForEachWindow(t *testing.T) {
	first := time.Date(2999, 1, 2, 3, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		windows []time.Time
		want    string
	}{
		"two windows, one of two events": {[]time.Time{first.Add(time.Hour), first, first}, "29990102T030000Z 29990102T040000Z"},
		"not listed yet":                 {nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := steptest.New(t)
			w.InstanceIs("running", time.Hour)
			w.GroupIs(steptest.Cluster, asg.InService)
			w.ScheduleIs(c.windows...)
			w.AWS.Answer(&sfn.StartExecutionOutput{})
			if _, err := dispatch(t.Context(), w.Env, w.JSON(map[string]any{"detail-type": event.TypeHealth, "time": first, "detail": map[string]any{
				"eventArn": "arn:event/1", "service": "EC2", "eventTypeCategory": "scheduledChange",
				"affectedEntities": []map[string]string{{"entityValue": steptest.InstanceID}},
			}})); err != nil {
				t.Fatal(err)
			}
			var stamps []string
			for _, call := range steptest.Calls[sfn.StartExecutionInput](w) {
				stamps = append(stamps, strings.TrimPrefix(*call.Name, steptest.InstanceID+"-maintenance-"))
			}
			if got := strings.Join(stamps, " "); got != c.want {
				t.Errorf("it started %q, want %q", got, c.want)
			}
		})
	}
}
