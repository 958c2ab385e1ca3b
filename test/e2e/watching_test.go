package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// watchingStep starts a drain whose first EvictBatch goes on watching: one pod is slow to exit, and
// the pod "held" may go as soon as its annotation does.
func watchingStep(t *testing.T) (*scene.Scene, scene.Node, scene.Drain) {
	s := scene.New(t)
	node := s.Node("a")
	s.Pod("slow", node, scene.ExitAfter(8*time.Second))
	s.Pod("held", node, scene.Annotated("node-drainer/drain", "wait"))
	d := s.Start(`{"instanceId": %q}`, node.InstanceID)
	stoppedAt(s, "slow")
	return s, node, d
}

func evictStepEnds(s *scene.Scene) {
	s.Eventually("the evict function has answered", func() bool {
		return slices.ContainsFunc(s.Lambda.Records(), func(r lambda.Record) bool { return r.Function == s.Name+"-evict" })
	})
}

func TestAStoppedDrainEvictsNothingMore(t *testing.T) {
	s, _, d := watchingStep(t)

	d.Stop()
	time.Sleep(2 * time.Second)
	patchPod(t, s, "held", unhold)
	evictStepEnds(s)

	expect(t, len(stops(s, "held")) == 0, "a pod was evicted two seconds after the stop")
}

func TestADrainThatCannotAskForItsStatusGoesOnInShortSteps(t *testing.T) {
	s, _, d := watchingStep(t)
	s.Account.SetFaults(func(call account.Call) account.Fault {
		if call.Action == "states:DescribeExecution" {
			return account.Fault{Fail: account.Throttle}
		}
		return account.Fault{}
	})

	time.Sleep(2 * time.Second)
	patchPod(t, s, "held", unhold)
	endsAs(t, d, drain.Drained)

	visits := slices.DeleteFunc(d.Now().States, func(v stepfunctions.Visit) bool { return v.Name != string(stage.EvictBatch) })
	expect(t, len(visits) > 1 && stoppedAt(s, "held").After(visits[0].Exited), "the first step evicted without knowing that its execution ran")
}

func TestAnUncordonedNodeIsCordonedAgainBeforeTheNextEviction(t *testing.T) {
	s, node, d := watchingStep(t)

	patchNode(t, s, node, uncordon)
	uncordoned := time.Now()
	time.Sleep(200 * time.Millisecond)
	patchPod(t, s, "held", unhold)
	endsAs(t, d, drain.Drained)

	expect(t, slices.ContainsFunc(s.Requests("patch", "nodes"), func(e cluster.AuditEntry) bool {
		return e.Time.After(uncordoned) && e.Time.Before(stoppedAt(s, "held")) && strings.Contains(string(e.Body), `"unschedulable":true`)
	}), "a pod was evicted from a schedulable Node, where its replacement could land")
}

func TestNoPodOfANodesSuccessorIsEvicted(t *testing.T) {
	s, old, d := watchingStep(t)

	s.Check(s.RemoveNode(t.Context(), old))
	successor := s.Node("a")
	time.Sleep(200 * time.Millisecond)
	s.Pod("fresh", successor)
	receipt := endsAs(t, d, drain.Incomplete)

	expectText(t, receipt.Skipped[0], "the Node was deleted in mid-drain")
	expect(t, len(stops(s, "fresh")) == 0, "a pod of another instance was evicted")
	expectUntouched(t, s, successor)
}
