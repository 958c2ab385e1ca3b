package evict

import (
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/rotation"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const oldIP, otherIP = "10.0.0.1", "10.0.0.2"

// behindNLB returns a drain whose pod old is one of two IP targets, under a budget that has room for it.
func behindNLB(t *testing.T, kind trigger.Trigger) (*steptest.World, *steptest.Targets) {
	w := ready(t, kind)
	w.ExecutionIs(cloud.Running)
	w.AddNamedNode("worker-2", "i-0ffffffffffffffff")
	workload := w.AddDeployment("web")
	w.SetReplicaSet("web", 2, 2, "")
	w.AddPod("old", workload, steptest.Serving(oldIP))
	w.AddPod("other", workload, steptest.Serving(otherIP, "worker-2"))
	w.AddFullBudget()
	w.SetBudgetRoom(1)
	w.AddService(corev1.ServiceExternalTrafficPolicyCluster)
	w.BindByIP()
	return w, w.TargetsAre("TCP", oldIP, otherIP)
}

// stepUntilUnready returns how long that took. All the while the pod must have its reservation, and its place in the marks.
func stepUntilUnready(t *testing.T, w *steptest.World) time.Duration {
	t.Helper()
	start := w.Clock.Now()
	for range 50 {
		w.Step(noteAndEvict, stage.EvictBatch)
		w.Expect(stage.WaitForRotation, "default/old")
		w.Wait()
		status, now := w.BudgetStatus(), w.Clock.Now()
		if status.DisruptionsAllowed != 0 || now.Sub(status.DisruptedPods["old"].Time) > 90*time.Second {
			t.Fatalf("after %s the budget is %+v", now.Sub(start), status)
		}
		if listed := w.Marks().Withdrawals[steptest.ExecutionARN]; !listed.Holds(now) || len(listed.Pods) != 1 {
			t.Fatalf("after %s the marks have %+v", now.Sub(start), listed)
		}
		if pod, ready := w.Pod("old"); !ready {
			return pod.Status.Conditions[0].LastTransitionTime.Sub(start)
		}
	}
	t.Fatalf("the pod is never made unready: %s", w.Doc.Summary)
	return 0
}

// evictOnceSeen shows the pod's condition in its endpoints, and returns once it has been told to stop.
func evictOnceSeen(w *steptest.World) {
	w.ExpectStopping()
	w.SyncEndpoints()
	w.StepWhile(noteAndEvict, stage.EvictBatch, func() {
		w.ExpectStopping()
		w.Clock.Advance(2 * time.Second)
		w.AwaitStopping("old")
	})
}

func TestAPodBehindAnNLBKeepsItsRoomThroughTheLagAndThenGoes(t *testing.T) {
	w, targets := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	if took := stepUntilUnready(t, w); took < 150*time.Second || took > 152*time.Second {
		t.Errorf("it was made unready after %s", took)
	}
	if w.TryEviction("other") == nil || targets.States()[oldIP] != "draining" {
		t.Errorf("a rival may evict, or the targets are %v", targets.States())
	}
	if pod, _ := w.Pod("old"); pod.Annotations[corev1.PodDeletionCost] != marks.LeastCost {
		t.Errorf("a scale-down could remove the other pod: %v", pod.Annotations)
	}
	evictOnceSeen(w)
	steptest.OnlyCall[elbv2.DeregisterTargetsInput](w)
	if d := w.Doc; d.Pods.Evicted != 1 || len(d.Rotation.InRotation) > 0 || d.Steps > 16 {
		t.Errorf("the document is %s", w.JSON(d))
	}
}

func TestASpotNoticeCutsTheLagShortAndTheReceiptSaysSo(t *testing.T) {
	w, _ := behindNLB(t, trigger.Spot)
	w.GrantReplaceFirst()
	w.Env.Deployment.LoadBalancers.NLBLag = config.Duration(time.Minute)
	if took := stepUntilUnready(t, w); took < 39*time.Second || took > 42*time.Second {
		t.Errorf("it was made unready after %s", took)
	}
	evictOnceSeen(w)
	steptest.Contains(t, string(w.JSON(w.Doc.SoFar(w.Clock.Now()))), "stoppedInRotation", "default/old: the deadline cut the wait")
}

func TestWithoutTheSecondManifestNoTargetIsTouchedAndTheReceiptSaysWhy(t *testing.T) {
	w, targets := behindNLB(t, trigger.Termination)
	w.Clock.Hold()
	w.Step(noteAndEvict, stage.EvictBatch)
	w.ExpectStopping("old")
	steptest.Contains(t, string(w.JSON(w.Doc.Rotation)), "default/old: we may not take pods out of rotation")
	if targets.States()[oldIP] != "healthy" || len(w.Marks().Withdrawals) > 0 {
		t.Errorf("the targets are %v, and the marks %+v", targets.States(), w.Marks())
	}
}

func TestAPodIsPutBackOnceItMayNoLongerGo(t *testing.T) {
	for name, change := range map[string]func(*steptest.World, *steptest.Targets){
		"the other target fails": func(_ *steptest.World, targets *steptest.Targets) { targets.Set(otherIP, "unhealthy") },
		"the other pod is gone":  func(w *steptest.World, _ *steptest.Targets) { w.RemovePod("other") },
		"its budget falls short": func(w *steptest.World, _ *steptest.Targets) {
			w.PatchStatus("poddisruptionbudgets", "all", `{"status": {"currentHealthy": 1}}`)
		},
		"someone protects it": func(w *steptest.World, _ *steptest.Targets) { w.Annotate("old", "node-drainer/drain", "wait") },
	} {
		t.Run(name, func(t *testing.T) {
			w, targets := behindNLB(t, trigger.Termination)
			w.GrantReplaceFirst()
			w.GroupIs(steptest.Cluster, "Terminating:Wait")
			w.Env.Deployment.Drain.ReplaceFirst = false
			w.Env.Deployment.LoadBalancers.NLBLag = 0
			stepUntilUnready(t, w)
			change(w, targets)
			w.Step(noteAndEvict, stage.EvictBatch)
			waits := map[string]stage.Name{"its budget falls short": stage.WaitForBudget, "someone protects it": stage.WaitForPods}
			w.Expect(cmp.Or(waits[name], stage.WaitForReplicas), "default/old")
			w.ExpectStopping()
			pod, ready := w.Pod("old")
			if !ready || pod.Annotations[corev1.PodDeletionCost] != "" || targets.States()[oldIP] != "initial" || len(w.Marks().Withdrawals) > 0 {
				t.Errorf("the pod is %s, the targets are %v, and the marks %+v", w.JSON(pod), targets.States(), w.Marks())
			}
		})
	}
}

func TestATargetThatIsHealthyAgainBeginsANewLag(t *testing.T) {
	w, targets := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	w.StepFor(time.Minute, noteAndEvict, stage.EvictBatch, stage.WaitForRotation, "may send it requests until")
	targets.Set(oldIP, "healthy")
	if took := stepUntilUnready(t, w); took < 150*time.Second {
		t.Errorf("it was made unready %s after it was put back", took)
	}
}

// The watch would show the change a moment later. Only the API server can refuse in time.
func TestAPodThatTheKubeletHasJustMadeReadyIsNotEvicted(t *testing.T) {
	w, _ := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	w.Env.Deployment.LoadBalancers.NLBLag = 0
	stepUntilUnready(t, w)
	w.SetBudgetRoom(1)
	w.Step(func(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
		if err := run.Attach(ctx); err != nil {
			return stage.Result{}, err
		}
		plan, err := run.Plan(ctx)
		w.PatchStatus("pods", "old", `{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`)
		if answer, _ := run.Kube.Evict(ctx, plan[0].Pod, nil); !answer.Changed {
			t.Errorf("the answer is %+v", answer)
		}
		return stage.GoOn("asked"), err
	}, stage.EvictBatch)
	w.ExpectStopping()
}

func TestOnASpotNoticeAReadThatMayYetWorkIsTriedAgainForAWhile(t *testing.T) {
	for _, c := range []struct {
		code         string
		lasts        time.Duration
		deregistered bool
	}{
		{"Throttling", 15 * time.Second, true},
		{"InternalFailure", 15 * time.Second, true},
		{"Throttling", time.Hour, false},
		{"AccessDenied", 15 * time.Second, false},
	} {
		t.Run(c.code+" for "+c.lasts.String(), func(t *testing.T) {
			w, targets := behindNLB(t, trigger.Spot)
			w.GrantReplaceFirst()
			// A workload's last pod would wait on, since it may be the last healthy target.
			w.Env.Deployment.Drain.KeepServing = 0
			start := w.Clock.Now()
			w.AWS.Refuse("DescribeTargetHealth", c.code, "not now")
			for ready := true; ready; _, ready = w.Pod("old") {
				if w.Clock.Now().Sub(start) > 30*time.Second {
					t.Fatalf("the pod is still in rotation: %s", w.Doc.Summary)
				}
				if w.Clock.Now().Sub(start) >= c.lasts-timing.WatchFor {
					targets = w.TargetsAre("TCP", oldIP, otherIP)
				}
				w.Step(noteAndEvict, stage.EvictBatch)
				w.Wait()
			}
			if (targets.States()[oldIP] == "draining") != c.deregistered {
				t.Errorf("the targets are %v", targets.States())
			}
		})
	}
}

// Each of two drains of the node leaves the pod's return to the other, unless it sees that the other has done the same.
func TestOfTwoDrainsThatLetGoOfAPodTheLaterPutsItBack(t *testing.T) {
	w, targets := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	w.Step(noteAndEvict, stage.EvictBatch)
	alone := w.Marks()
	w.SetMarks(alone.WithWithdrawal(steptest.OtherExecutionARN, alone.Withdrawals[steptest.ExecutionARN]))
	w.Step(func(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
		err := run.Attach(ctx)
		w.SetMarks(alone)
		return stage.GoOn("put back"), errors.Join(err, run.PutAllBack(ctx))
	}, stage.EvictBatch)
	if targets.States()[oldIP] != "initial" || len(w.Marks().Withdrawals) > 0 {
		t.Errorf("the targets are %v, and the marks %+v", targets.States(), w.Marks())
	}
}

func TestAPodThatAnotherDrainHasListedIsLeftToItWhileThatListHolds(t *testing.T) {
	w, targets := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	w.Env.Deployment.LoadBalancers.NLBLag = 0
	pod, _ := w.Pod("old")
	listed := marks.Withdrawal{Until: w.Clock.Now().Add(marks.WithdrawalLife), Pods: map[string]rotation.Listing{string(pod.UID): {}}}
	w.SetMarks(w.Marks().WithWithdrawal(steptest.OtherExecutionARN, listed))
	w.StepFor(time.Minute, noteAndEvict, stage.EvictBatch, stage.WaitForRotation, "by another drain")
	if _, ready := w.Pod("old"); !ready || targets.States()[oldIP] != "healthy" {
		t.Fatalf("the pod was touched: it is Ready %t, and the targets are %v", ready, targets.States())
	}
	w.Clock.Advance(marks.WithdrawalLife)
	stepUntilUnready(t, w)
	evictOnceSeen(w)
}

func TestTheLastStepOfAStoppedDrainLeavesAPodThatRestoreHasPutBack(t *testing.T) {
	w, targets := behindNLB(t, trigger.Spot)
	w.GrantReplaceFirst()
	w.Env.Deployment.LoadBalancers.NLBLag = config.Duration(3 * time.Second)
	w.Step(noteAndEvict, stage.EvictBatch)
	w.StepWhile(noteAndEvict, stage.EvictBatch, func() {
		targets.Set(oldIP, "initial")
		w.SetMarks(w.Marks().WithWithdrawal(steptest.ExecutionARN, marks.Withdrawal{}))
		w.Clock.Advance(3 * time.Second)
	})
	w.Expect(stage.ResolveNode, "put back in rotation")
	if _, ready := w.Pod("old"); !ready {
		t.Error("the pod was made unready, although its target is back")
	}
}

func TestOnASpotNoticeADeregistrationThatFailsIsTriedAgainForAWhile(t *testing.T) {
	for failsFor, deregistered := range map[time.Duration]bool{10 * time.Second: true, time.Hour: false} {
		t.Run(failsFor.String(), func(t *testing.T) {
			w, targets := behindNLB(t, trigger.Spot)
			w.GrantReplaceFirst()
			start := w.Clock.Now()
			w.AWS.Refuse("DeregisterTargets", "Throttling", "Rate exceeded")
			for ready := true; ready; _, ready = w.Pod("old") {
				if w.Clock.Now().Sub(start) > 30*time.Second {
					t.Fatalf("the pod is still in rotation: %s", w.Doc.Summary)
				}
				if w.Clock.Now().Sub(start) >= failsFor {
					targets = w.TargetsAre("TCP", oldIP, otherIP)
				}
				w.Step(noteAndEvict, stage.EvictBatch)
				w.Wait()
			}
			if (targets.States()[oldIP] == "draining") != deregistered || (w.Doc.Rotation.Patience() > 0) != deregistered {
				t.Errorf("the targets are %v, and the next pod would wait %s", targets.States(), w.Doc.Rotation.Patience())
			}
		})
	}
}

func TestOnASpotNoticeAnEvictionGivesTheNextPodItsOwnPatience(t *testing.T) {
	w := ready(t, trigger.Spot)
	w.AddPod("plain")
	w.Clock.Hold()
	w.Doc.Trouble = &drain.Trouble{Step: stage.EvictBatch, Since: w.Clock.Now().Add(-25 * time.Second), LastAt: w.Clock.Now()}
	w.Step(func(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
		result, err := noteAndEvict(ctx, run)
		if run.OutOfPatience(20 * time.Second) {
			t.Error("the drain is still out of patience")
		}
		return result, err
	}, stage.EvictBatch)
	w.ExpectStopping("plain")
}

func TestAPodThatAnotherHasJustEvictedIsNotPutBack(t *testing.T) {
	w, targets := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	w.Step(noteAndEvict, stage.EvictBatch)
	w.Step(func(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
		if err := run.Attach(ctx); err != nil {
			return stage.Result{}, err
		}
		plan, err := run.Plan(ctx)
		w.StopPod("old")
		return stage.GoOn("put back"), errors.Join(err, run.PutBack(ctx, []eviction.Pod{plan[0].Pod}))
	}, stage.EvictBatch)
	if targets.States()[oldIP] != "draining" || len(w.Marks().Withdrawals) > 0 {
		t.Errorf("the targets are %v, and the marks %+v", targets.States(), w.Marks())
	}
}

func TestAPodIsNotKeptOutOfRotationByOtherDrainsCalls(t *testing.T) {
	w, _ := behindNLB(t, trigger.Termination)
	w.GrantReplaceFirst()
	stepUntilUnready(t, w)
	w.SyncEndpoints()
	w.CallsAreBookedFor(time.Minute)

	for range 2 {
		w.Step(noteAndEvict, stage.EvictBatch)
		w.Wait()
	}
	w.ExpectStopping("old")
}
