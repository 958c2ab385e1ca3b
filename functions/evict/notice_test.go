package evict

import (
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/steptest"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// sharingRoom returns a drain whose Deployment can spare one of three pods, which the drain of worker-2 has said it will take.
func sharingRoom(t *testing.T, kind trigger.Trigger) *steptest.World {
	w := ready(t, kind)
	w.ExecutionIs(cloud.Running)
	w.AddNamedNode("worker-2", "i-0ffffffffffffffff")
	w.AddNamedNode("worker-3", "i-0eeeeeeeeeeeeeeee")
	w.CordonOther("worker-2")
	workload := w.AddDeployment("web")
	w.ChangeController("Deployment", "web", map[string]any{"spec": map[string]any{"replicas": 3}})
	w.SetReplicaSet("web", 3, 3, "")
	w.AddPod("ours", workload, steptest.Serving("10.0.0.1"))
	w.AddPod("theirs", workload, steptest.Serving("10.0.0.2", "worker-2"))
	w.AddPod("stays", workload, steptest.Serving("10.0.0.3", "worker-3"))
	w.NoticeGiven("worker-2", "theirs")
	return w
}

func TestRoomThatAnotherDrainHasGivenNoticeOfIsNotTaken(t *testing.T) {
	w := sharingRoom(t, trigger.Termination)
	w.Step(noteAndEvict, stage.EvictBatch)
	w.ExpectStopping()
	if w.HasNotice("ours") {
		t.Error("the drain that came second has given notice too, so each would wait for the other")
	}

	// The other drain has died before its eviction.
	w.Clock.Advance(15 * time.Second)
	w.Step(noteAndEvict, stage.EvictBatch)
	w.ExpectStopping("ours")
	if !w.HasNotice("ours") || w.HasNotice("theirs") {
		t.Error("the Lease should have our notice, and not the one that is over")
	}
}

func TestADeadlineAsksForNoNotices(t *testing.T) {
	w := sharingRoom(t, trigger.Spot)
	w.Step(noteAndEvict, stage.EvictBatch)
	w.ExpectStopping("ours")
}

func TestADrainThatMustQueueGivesNoNotice(t *testing.T) {
	w := sharingRoom(t, trigger.Termination)
	w.Env.Deployment.Drain.MaxConcurrent = 1
	w.Doc.Turn.Idle = true
	w.SetQueue(queue.Entry{Execution: "other", Instance: "i-other", Node: "worker-2", Until: w.Clock.Now().Add(10 * time.Minute), Holds: true})
	w.NoticeGiven("worker-9", "theirs")

	w.Step(noteAndEvict, stage.EvictBatch)

	w.Expect(stage.ResolveNode, "the slot that was given up is taken")
	if w.HasNotice("ours") {
		t.Error("its notice keeps the room from the drain that has the slot")
	}
}
