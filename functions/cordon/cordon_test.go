package cordon

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

func TestMain(m *testing.M) { steptest.Main(m) }

func TestItCordonsAndRecordsThatOnce(t *testing.T) {
	w := steptest.NewInCluster(t)
	for range 2 {
		w.Step(cordon, stage.Cordon)
		w.Expect(stage.TakeTurn, "cordoned worker-1 because of a termination in group workers")
	}
	if record := w.Marks(); !w.Node().Spec.Unschedulable || w.Excluded() || !record.Cordoned || !record.ClaimedBy(steptest.ExecutionARN) {
		t.Errorf("the Node is %+v", w.Node())
	}
	w.ExpectEvents(steptest.NodeName, "Cordoned")
}

func TestAnotherPartysCordonIsNotRecordedAsOurs(t *testing.T) {
	w := steptest.NewInCluster(t)
	w.SetUnschedulable(true)
	w.Step(cordon, stage.Cordon)
	w.Expect(stage.TakeTurn, "already cordoned by someone else")
	if w.Marks().Cordoned {
		t.Error("the sweep would undo a cordon that is not ours")
	}
}

func TestASpotNoticeGoesStraightToEviction(t *testing.T) {
	w := steptest.NewInCluster(t)
	w.Resolved(trigger.Spot)
	w.Step(cordon, stage.Cordon)
	w.Expect(stage.EvictBatch, "cordoned worker-1 because of a spot interruption notice")
	if !w.Excluded() {
		t.Error("the cordon's patch lacks the label that keeps the node out of balancers")
	}
	w.ExpectEvents(steptest.NodeName)
}

func TestTheActionCordonEndsHere(t *testing.T) {
	w := steptest.NewInCluster(t)
	w.Resolved(trigger.Spot)
	w.Doc.Action = config.ActionCordon
	w.Step(cordon, stage.Cordon)
	w.Expect(stage.Complete, "cordoned worker-1")
	if w.Doc.Outcome != drain.Cordoned || w.Excluded() {
		t.Errorf("the outcome is %q, and the Node has the labels %v", w.Doc.Outcome, w.Node().Labels)
	}
}

func TestANodeThatOnlyHasTheSameNameIsLeftAlone(t *testing.T) {
	w := steptest.NewInCluster(t)
	w.ReplaceNode()
	w.Step(cordon, stage.Cordon)
	w.Expect(stage.ResolveNode, "worker-1 is gone")
	if w.Node().Spec.Unschedulable {
		t.Error("another instance's Node was cordoned")
	}
}

func TestOnASpotNoticeTheLabelWaitsWhereItWouldCutAPodOff(t *testing.T) {
	for policy, excluded := range map[corev1.ServiceExternalTrafficPolicy]bool{"Local": false, "Cluster": true} {
		t.Run(string(policy), func(t *testing.T) {
			w := steptest.NewInCluster(t)
			w.AddPod("web", steptest.Serving("10.0.0.1"))
			w.AddService(policy)
			w.Resolved(trigger.Spot)
			w.Step(cordon, stage.Cordon)
			w.Expect(stage.EvictBatch, "cordoned worker-1 because of a spot interruption notice")
			if w.Excluded() != excluded {
				t.Errorf("the Node is %+v", w.Node())
			}
		})
	}
}

func TestABareCordonIsOursAlthoughItsStepHasDied(t *testing.T) {
	for _, cordonedAgain := range []bool{false, true} {
		t.Run(fmt.Sprint("cordonedAgain=", cordonedAgain), func(t *testing.T) {
			w := steptest.NewInCluster(t)
			w.Resolved(trigger.Spot)
			w.Step(func(ctx context.Context, run *nodestep.Run) (stage.Result, error) {
				err := run.Attach(ctx)
				if err == nil {
					_, err = run.Kube.Cordon(ctx, run.Node)
				}
				return stage.Repeat(run.Now(), "the document knows nothing of that"), err
			}, stage.Cordon)
			if cordonedAgain {
				w.SetUnschedulable(false)
				w.SetUnschedulable(true)
			}

			w.Step(cordon, stage.Cordon)

			if ours := w.Marks().Cordoned; ours == cordonedAgain {
				t.Errorf("the marks say that the cordon is ours: %t", ours)
			}
		})
	}
}
