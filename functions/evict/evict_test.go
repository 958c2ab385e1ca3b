package evict

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestMain(m *testing.M) { steptest.Main(m) }

// ready returns a drain that has nothing left to do before it evicts.
func ready(t *testing.T, kind trigger.Trigger) *steptest.World {
	w := steptest.NewInCluster(t)
	w.Resolved(kind)
	w.Cordoned()
	w.Doc.Turn.Take(w.Clock.Now())
	w.Deregistered()
	return w
}

// noteAndEvict first does what the step before EvictBatch ends with.
func noteAndEvict(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
	if !run.Doc.Pods.Checked() {
		run.NotePods(ctx)
	}
	return evict(ctx, run)
}

func TestAPodThatTheDocumentDoesNotKnowIsEvictedByTheNextStep(t *testing.T) {
	for name, trait := range map[string]steptest.Trait{
		"a workload's": func(*corev1.Pod) {},
		"a bare one":   func(p *corev1.Pod) { p.OwnerReferences = nil },
	} {
		t.Run(name, func(t *testing.T) {
			w := ready(t, trigger.Termination)
			w.AddPod("late", trait)
			w.Clock.Hold()
			w.Step(evict, stage.EvictBatch)
			if w.ExpectStopping(); w.Doc.WaitSeconds != 0 {
				t.Errorf("the drain waits %d s", w.Doc.WaitSeconds)
			}
			w.Step(evict, stage.EvictBatch)
			w.ExpectStopping("late")
		})
	}
}

func TestAPodThatTheDocumentDoesNotKnowIsNotProbed(t *testing.T) {
	w := ready(t, trigger.Termination)
	w.AddPod("late")
	w.AddFullBudget()
	w.Step(evict, stage.EvictBatch)
	if w.Doc.Pods.Probed != 0 || w.Doc.WaitSeconds != 0 {
		t.Errorf("it has probed %d pods, and waits %d s", w.Doc.Pods.Probed, w.Doc.WaitSeconds)
	}
	if w.Step(evict, stage.EvictBatch); w.Doc.Pods.Probed != 1 {
		t.Errorf("the next step has probed %d pods", w.Doc.Pods.Probed)
	}
}

func TestItEvictsThePodsThatAreOursToMove(t *testing.T) {
	w := ready(t, trigger.Termination)
	w.AddPod("api")
	w.AddPod("web")
	w.AddPod("agent", steptest.Daemon)
	w.Clock.Hold()
	w.Step(noteAndEvict, stage.EvictBatch)
	w.Expect(stage.CheckPods, "waiting for 2 pods")
	w.ExpectStopping("api", "web")
	w.ExpectEvents("web", "DrainEvicted")
}

func TestAPodGoesTheMomentThatItsBudgetAllows(t *testing.T) {
	w := ready(t, trigger.Termination)
	w.AddPod("web")
	w.AddFullBudget()
	w.StepWhile(noteAndEvict, stage.EvictBatch, func() {
		w.ExpectStopping()
		w.SetBudgetRoom(1)
	})
	w.Expect(stage.CheckPods, "default/web is stopping")
	w.ExpectStopping("web")
}

func TestPodsThatTakeTurnsUnderABudgetAreNeverRefused(t *testing.T) {
	w := ready(t, trigger.Termination)
	w.AddPod("a")
	w.AddPod("b")
	w.AddFullBudget()
	w.SetBudgetRoom(1)
	// The API server stamps an eviction with the real time, and a budget is expected to move only for a while after that.
	w.Clock.Advance(time.Since(w.Clock.Now()))
	expectRefused := w.CountRefusedEvictions()
	w.StepWhile(noteAndEvict, stage.EvictBatch, func() {
		w.AwaitStopping("a")
		w.ExpectStopping("a")
		w.SetBudgetRoom(1)
	})
	w.ExpectStopping("a", "b")
	expectRefused(0)
}

// Some operators move a pod only when they see its eviction.
func TestAPodWhoseBudgetStandsStillIsSentAnEvictionAllTheSame(t *testing.T) {
	w := ready(t, trigger.Termination)
	w.AddPod("web")
	w.AddFullBudget()
	expectRefused := w.CountRefusedEvictions()
	w.StepWhile(noteAndEvict, stage.EvictBatch, func() { w.Clock.Advance(timing.WatchFor) })
	w.ExpectStopping()
	expectRefused(1)
}

func TestADeadlineOverridesABudgetOnlyWhenThePodNeedsItsGrace(t *testing.T) {
	w := ready(t, trigger.Spot)
	w.AddPod("web")
	w.AddFullBudget()
	w.Clock.Hold()
	w.Step(noteAndEvict, stage.EvictBatch)
	w.Expect("WaitForBudget", "blocked by budget default/all")
	w.ExpectStopping()

	w.Clock.Advance(timing.ForceAt(w.Doc.Deadline, 30*time.Second).Sub(w.Clock.Now()))
	w.Step(noteAndEvict, stage.EvictBatch)
	w.ExpectStopping("web")
	w.ExpectEvents("web", "DrainForced")
}

func TestTheWorldIsConfirmedBeforeEachEviction(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*steptest.World)
		next     stage.Name
		summary  string
		stopping []string
	}{
		"nothing changes":          {func(*steptest.World) {}, stage.CheckPods, "default/second is stopping", []string{"second"}},
		"the Node is uncordoned":   {func(w *steptest.World) { w.SetUnschedulable(false) }, stage.ResolveNode, "made node worker-1 schedulable", nil},
		"the Node is replaced":     {(*steptest.World).ReplaceNode, stage.ResolveNode, "node worker-1 is gone", nil},
		"the execution is stopped": {func(w *steptest.World) { w.ExecutionIs("ABORTED") }, stage.ResolveNode, "the execution was stopped", nil},
		"the status cannot be read": {
			func(w *steptest.World) { w.AWS.Refuse("DescribeExecution", "ThrottlingException", "slow down") }, stage.WaitForPods, "default/second", nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := ready(t, trigger.Termination)
			w.ExecutionIs(cloud.Running)
			w.AddPod("first")
			w.AddPod("second", steptest.Order(1))
			w.StepWhile(noteAndEvict, stage.EvictBatch, func() {
				w.AwaitStopping("first")
				c.change(w)
				// This outlasts the step's trust in its last reads, but comes before its next poll of the Node.
				w.Clock.Advance(nodestep.RunningFor)
				w.RemovePod("first")
			})
			w.Expect(c.next, c.summary)
			w.ExpectStopping(c.stopping...)
			if w.Doc.WaitSeconds != 0 || w.Doc.Trouble != nil {
				t.Errorf("the drain waits %d s, with the trouble %+v", w.Doc.WaitSeconds, w.Doc.Trouble)
			}
		})
	}
}

func TestWithdrawnMaintenanceEvictsNothing(t *testing.T) {
	w := ready(t, trigger.Maintenance)
	w.Doc.Deadline = w.Clock.Now().Add(time.Hour)
	w.AddPod("web")
	w.AWS.Answer(&ec2.DescribeInstanceStatusOutput{})
	w.Step(noteAndEvict, stage.EvictBatch)
	w.Expect(stage.ResolveNode, "moved or withdrawn the maintenance")
	w.ExpectStopping()
}

func TestADrainThatGaveUpItsSlotEvictsOnlyOnceItHasOneAgain(t *testing.T) {
	for _, taken := range []bool{false, true} {
		w := ready(t, trigger.Termination)
		w.Env.Deployment.Drain.MaxConcurrent, w.Doc.Turn.Idle = 1, true
		w.AddPod("web")
		w.Clock.Hold()
		if now := w.Clock.Now(); taken {
			w.SetQueue(queue.Entry{Execution: "other", Instance: "i-0fffffffffffffff0", ArrivedAt: now, Until: now.Add(time.Minute), Holds: true})
		}
		w.Step(noteAndEvict, stage.EvictBatch)
		if taken {
			w.Expect(stage.ResolveNode, "the slot that was given up is taken")
			w.ExpectStopping()
		} else {
			w.ExpectStopping("web")
		}
		if turn := w.Doc.Turn; turn.Done() == taken || (turn.Slot == "") != taken {
			t.Errorf("with the slot taken being %t, the turn is %+v", taken, turn)
		}
	}
}

func TestAnotherDrainsMaintenanceWindowCountsOnlyWhileEC2ListsIt(t *testing.T) {
	for name, c := range map[string]struct {
		opensIn  []time.Duration
		stopping []string
	}{
		"as claimed": {[]time.Duration{20 * time.Second}, []string{"web"}},
		"postponed":  {[]time.Duration{72 * time.Hour}, nil},
		"withdrawn":  {nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			w := ready(t, trigger.Termination)
			w.AddPod("web")
			w.AddFullBudget()
			now, record := w.Clock.Now(), w.Marks()
			record.Claims = append(record.Claims, marks.Claim{Execution: steptest.OtherExecutionARN, Trigger: trigger.Maintenance, Deadline: now.Add(20 * time.Second)})
			w.SetMarks(record)
			var starts []time.Time
			for _, wait := range c.opensIn {
				starts = append(starts, now.Add(wait))
			}
			w.ScheduleIs(starts...)
			// Nothing has moved for a while, so the step does not watch.
			w.Doc.Pods.MovedAt = now.Add(-timing.WatchFor)
			w.Clock.Hold()
			w.Step(noteAndEvict, stage.EvictBatch)
			w.ExpectStopping(c.stopping...)
		})
	}
}
