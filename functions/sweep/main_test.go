package main

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	sfntypes "github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// held returns an instance that went onto our hook ten minutes ago, and has no execution.
func held(t *testing.T) *steptest.World {
	w := steptest.New(t)
	w.GroupIs(steptest.Cluster, "Terminating:Wait")
	w.HooksAre(steptest.Stack)
	activity := astypes.Activity{Description: new("Terminating EC2 instance: " + steptest.InstanceID), StartTime: new(w.Clock.Now().Add(-10 * time.Minute))}
	w.AWS.Answer(&autoscaling.DescribeScalingActivitiesOutput{Activities: []astypes.Activity{activity}},
		&autoscaling.RecordLifecycleActionHeartbeatOutput{}, &sfn.ListExecutionsOutput{})
	return w
}

// listing returns a list of one drain of the instance. Unless it runs, it has ended just now.
func listing(w *steptest.World, kind trigger.Trigger, status sfntypes.ExecutionStatus) *sfn.ListExecutionsOutput {
	item := sfntypes.ExecutionListItem{Name: new(w.Request(kind).ExecutionName()), Status: status, StartDate: new(w.Clock.Now())}
	if status != sfntypes.ExecutionStatusRunning {
		item.StopDate = item.StartDate
	}
	return &sfn.ListExecutionsOutput{Executions: []sfntypes.ExecutionListItem{item}}
}

func runSweep(t *testing.T, w *steptest.World) {
	t.Helper()
	if _, err := sweep(t.Context(), w.Env); err != nil {
		t.Fatal(err)
	}
}

func TestANewGroupIsHooked(t *testing.T) {
	w := steptest.New(t)
	w.GroupIs(steptest.Cluster, cloud.InService)
	w.HooksAre()
	w.AWS.Answer(&autoscaling.PutLifecycleHookOutput{})
	runSweep(t, w)
	if call := steptest.OnlyCall[autoscaling.PutLifecycleHookInput](w); *call.AutoScalingGroupName != steptest.Group || *call.LifecycleHookName != steptest.Stack {
		t.Errorf("the call is %s", w.JSON(call))
	}
}

func TestALostEventGetsItsDrain(t *testing.T) {
	w := held(t)
	w.AWS.Answer(&sfn.StartExecutionOutput{})
	since := w.Clock.Now().Add(-10 * time.Minute)
	runSweep(t, w)
	if _, d := w.Started(); d.Request.Trigger != trigger.Termination || d.Request.Hook != steptest.Stack || !d.Request.Time.Equal(since) {
		t.Errorf("the request is %+v", d.Request)
	}
}

// StartExecution is not scripted, so a start would fail the test.
func TestNoDrainIsStartedThatIsNotNeeded(t *testing.T) {
	t.Run("the event was only on its way", func(t *testing.T) {
		w := held(t)
		arrivesAt := w.Clock.Now().Add(time.Second)
		w.AWS.On("ListExecutions", func() (any, error) {
			if w.Clock.Now().Before(arrivesAt) {
				return &sfn.ListExecutionsOutput{}, nil
			}
			return listing(w, trigger.Termination, sfntypes.ExecutionStatusRunning), nil
		})
		runSweep(t, w)
	})
	t.Run("another party's hook holds the instance", func(t *testing.T) {
		w := held(t)
		w.HookHasEnded("RecordLifecycleActionHeartbeat")
		runSweep(t, w)
	})
}

func TestAFailedDrainIsHeldThenDrainedOnceMoreThenReleased(t *testing.T) {
	w := held(t)
	w.AWS.Answer(listing(w, trigger.Termination, sfntypes.ExecutionStatusFailed))
	w.Clock.Advance(w.Env.Deployment.Drain.HoldFor.Std() - time.Second)
	runSweep(t, w)
	steptest.OnlyCall[autoscaling.RecordLifecycleActionHeartbeatInput](w)

	w.Clock.Advance(time.Second)
	w.AWS.Answer(&sfn.StartExecutionOutput{})
	runSweep(t, w)
	if _, d := w.Started(); d.Request.Trigger != trigger.Final {
		t.Errorf("the request is %+v", d.Request)
	}

	w.AWS.Answer(listing(w, trigger.Final, sfntypes.ExecutionStatusFailed), &autoscaling.CompleteLifecycleActionOutput{})
	runSweep(t, w)
	steptest.OnlyCall[autoscaling.CompleteLifecycleActionInput](w)
}
