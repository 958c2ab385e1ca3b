package complete

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/steptest"
)

// verified returns a drain that Verify has just found clean.
func verified(t *testing.T) *steptest.World {
	w := steptest.New(t)
	w.Doc.Node.Name, w.Doc.Outcome = steptest.NodeName, drain.Drained
	w.Doc.Verified = drain.Verified{At: w.Clock.Now(), Emptied: true}
	return w
}

func TestItTagsTheInstanceAndThenReleasesIt(t *testing.T) {
	w := verified(t)
	w.AWS.Answer(&ec2.CreateTagsOutput{}, &autoscaling.CompleteLifecycleActionOutput{})
	w.Clock.Advance(15 * time.Second)
	w.Handle(complete, stage.Complete)
	w.Expect(stage.Done, "drained worker-1 in 15s")
	want := []string{"CreateTags", "CompleteLifecycleAction"}
	if got := w.AWS.Order(want...); !slices.Equal(got, want) {
		t.Errorf("the calls are %q, want %q", got, want)
	}
	if receipt := w.Doc.Receipt; receipt.Outcome != drain.Drained || receipt.HookResult != asg.Continue {
		t.Errorf("the receipt is %+v", receipt)
	}
}

// No call is scripted, so a release or a tag would fail the test.
func TestItRefusesAStaleOrMissingLook(t *testing.T) {
	for name, spoil := range map[string]func(*steptest.World){
		"stale":      func(w *steptest.World) { w.Clock.Advance(16 * time.Second) },
		"missing":    func(w *steptest.World) { w.Doc.Verified = drain.Verified{} },
		"no outcome": func(w *steptest.World) { w.Doc.Verified, w.Doc.Outcome = drain.Verified{}, "" },
	} {
		t.Run(name, func(t *testing.T) {
			w := verified(t)
			spoil(w)
			w.Handle(complete, stage.Complete)
			w.Expect(stage.ResolveNode, "too old to release")
			if w.Doc.Outcome != "" || w.Doc.Receipt != nil {
				t.Errorf("the outcome %q stands, with the receipt %+v", w.Doc.Outcome, w.Doc.Receipt)
			}
		})
	}
}

func TestAnAbandonedDrainAbandonsItsHookAndLeavesNoTag(t *testing.T) {
	w := steptest.New(t)
	w.Doc.End(drain.Abandoned, "1 pod is blocked")
	w.AWS.Answer(&autoscaling.CompleteLifecycleActionOutput{})
	w.Handle(complete, stage.Complete)
	w.Expect(stage.Done, "ended as abandoned")
	if result := *steptest.OnlyCall[autoscaling.CompleteLifecycleActionInput](w).LifecycleActionResult; result != asg.Abandon {
		t.Errorf("the hook got %s", result)
	}
}

func TestARefusedTagAndAnEndedHookAreOnlyNoted(t *testing.T) {
	w := verified(t)
	w.AWS.Refuse("CreateTags", "UnauthorizedOperation", "not allowed")
	w.HookHasEnded("CompleteLifecycleAction")
	w.GroupIs(steptest.Cluster, "Terminating:Proceed")
	w.Handle(complete, stage.Complete)
	w.Expect(stage.Done, "drained worker-1")
	steptest.Contains(t, strings.Join(w.Doc.Notes, "\n"), "was not tagged", "already been completed")
	if result := w.Doc.Receipt.HookResult; result != "" {
		t.Errorf("the receipt claims that the hook got %s", result)
	}
}

func TestACompletionWhoseGroupIsGoneIsOnlyNoted(t *testing.T) {
	for code, message := range map[string]string{"AccessDenied": "not authorized", "ValidationError": "AutoScalingGroup name not found"} {
		w := verified(t)
		w.AWS.Answer(&ec2.CreateTagsOutput{}, &autoscaling.DescribeAutoScalingInstancesOutput{})
		w.AWS.Refuse("CompleteLifecycleAction", code, message)
		w.Handle(complete, stage.Complete)
		w.Expect(stage.Done, "drained worker-1")
	}
}

func TestADeniedCompletionIsRepeatedWhileTheInstanceWaits(t *testing.T) {
	w := verified(t)
	w.Doc.Hook.BeatAt = w.Clock.Now().Add(-steptest.HookTimeout / 2)
	w.AWS.Answer(&ec2.CreateTagsOutput{})
	w.HookHasEnded("CompleteLifecycleAction")
	w.GroupIs(steptest.Cluster, "Terminating:Wait")
	w.Handle(complete, stage.Complete)
	w.Expect("WaitForAutoScaling", "still waits")
	if w.Doc.WaitSeconds == 0 {
		t.Error("the heartbeat that is due makes the step spin")
	}

	w.Wait()
	w.AWS.Answer(&autoscaling.CompleteLifecycleActionOutput{})
	w.Handle(complete, stage.Complete)
	w.Expect(stage.Done, "hook completed with CONTINUE")
}

func TestAnotherPartysHookDoesNotKeepADrainFromEnding(t *testing.T) {
	w := steptest.New(t)
	w.Doc.End(drain.Cordoned, "the action is cordon")
	w.HookHasEnded("CompleteLifecycleAction")
	w.GroupIs(steptest.Cluster, "Terminating:Wait")
	if waited := w.HandleWhile(complete, stage.Complete, "WaitForAutoScaling"); waited != 30*time.Second {
		t.Errorf("it tried for %s", waited)
	}
	w.Expect(stage.Done, "ended as cordoned")
}
