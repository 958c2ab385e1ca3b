package e2e

import (
	"slices"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestNodesAreReplacedOnlyOnceTheyAreDrained(t *testing.T) {
	s := scene.New(t, campaigning, booting)
	old := addNodes(s, 3)
	s.Deployment("web", 3)
	s.Budget("web", 1)
	s.StatefulSet("held", 1, scene.On(old[0]), scene.Annotated("node-drainer/drain", "wait"))
	lowest := s.LowestReady("web")
	c := s.StartCampaign(`{"groups": ["workers"], "then": "terminate", "parallel": 2}`)
	s.Drain(old[0]).Says("is protected")
	expect(t, len(s.Account.LifecycleActions(old[0].InstanceID)) == 0, "the instance is on the hook, although its drain is blocked")

	s.Check(s.Kube.AppsV1().StatefulSets(s.Namespace).Delete(t.Context(), "held", metav1.DeleteOptions{}))

	expect(t, tallyOf(t, c).Done == 3 && lowest() >= 2, "not all were replaced, or the budget was broken")
	for _, node := range old {
		expect(t, s.Drain(node).Now().Stopped.Before(s.Hook(node).Started), "%s was on the hook before its drain had ended", node.Name)
	}
	expect(t, len(newNodes(s)) == 3, "%d new nodes", len(newNodes(s)))
	expectNoMarks(t, s, newNodes(s)...)
}

func TestAnOldGroupIsRemovedDownToItsMinimum(t *testing.T) {
	s := scene.New(t, campaigning, booting)
	ctl, old, _ := operator{t: t, s: s}, addNodes(s, 2), s.Node("new", scene.InGroup("new"))
	s.Deployment("web", 2, scene.On(old[0]))
	remove := []string{"drain", "--group", workers, "--then", "terminate", "--decrement", "--yes"}
	changeWorkers(s, account.Group{Min: 1})
	ctl.exits(1, remove...).says("below its minimum size of 1")
	changeWorkers(s, account.Group{})

	ctl.exits(0, remove...).says("removed 2 of 2 nodes", "2 pods moved")

	held := calls(s, "autoscaling:SuspendProcesses")
	expect(t, len(held) == 1 && held[0].Params["ScalingProcesses.member.1"] == "AZRebalance" && len(suspended(s, workers)) == 0,
		"the group should have been kept from rebalancing, from the first node to the last: %+v", held)

	expect(t, len(newNodes(s)) == 0 && s.ReadyPods("web") == 2, "the group has launched replacements, or the pods do not run")
}

// The second has begun before the first gets the group, and the third after.
func TestOnlyOneCampaignAtATimeShrinksAGroup(t *testing.T) {
	s := scene.New(t, campaigning)
	nodes := addNodes(s, 3)
	const remove = `{"nodes": [%q], "then": "terminate", "decrement": true, "soak": %q}`
	s.Pod("held", nodes[1], scene.Annotated("node-drainer/drain", "wait"))
	second := s.StartCampaign(remove, nodes[1].Name, "0s")
	s.Drain(nodes[1]).Says("is protected")
	first := s.StartCampaign(remove, nodes[0].Name, "1h")
	first.Says("soaking")

	expectText(t, s.StartCampaign(remove, nodes[2].Name, "0s").Fails("NodeTaken"), first.Now().Name+" has group workers")
	expectUntouched(t, s, nodes[2])
	patchPod(t, s, "held", `{"metadata":{"annotations":{"node-drainer/drain":"evict"}}}`)

	expectText(t, second.Fails("NodeTaken"), first.Now().Name+" has group workers")
	expect(t, len(inService(s, nodes)) == 2 && slices.Equal(suspended(s, workers), []string{"AZRebalance"}),
		"the second has terminated its node, or ended the hold of the first")

	operator{t: t, s: s}.exits(0, "cancel", first.Now().Name)
	expect(t, tallyOf(t, second.Redrive()).Done == 1 && len(inService(s, nodes)) == 1, "the second did not go on")
	expectNoMarks(t, s, nodes[2])
}

// Both drainctl and the event of the campaign's end have the hold undone.
func TestTheSlowerOfTwoThatUndoAHoldDoesNotFail(t *testing.T) {
	s := scene.New(t, campaigning)
	c := s.StartCampaign(`{"nodes": [%q], "then": "terminate", "decrement": true, "soak": "1h"}`, addNodes(s, 2)[0].Name)
	c.Says("soaking")
	slower, resumes := newGate(), atomic.Int32{}
	s.Account.SetFaults(func(call account.Call) account.Fault {
		if call.Action == "autoscaling:ResumeProcesses" && resumes.Add(1) == 1 {
			slower.pass(t)
			return account.Fault{Fail: account.ServerError} // This attempt has been authorized already, and the next has not.
		}
		return account.Fault{}
	})
	tidyings := func() []lambda.Record {
		return slices.DeleteFunc(s.Lambda.Records(), func(r lambda.Record) bool { return r.Function != s.Name+"-campaign" })
	}
	before := len(tidyings())

	term := onTerminal(t, s, "cancel", c.Now().Name)
	slower.meanwhile(s, func() {
		s.Eventually("the other has taken the tag off", func() bool {
			return slices.ContainsFunc(calls(s, "autoscaling:DeleteTags"), func(call account.Call) bool { return call.Applied })
		})
	})

	expect(t, term.exitCode() == 0, "drainctl failed")
	s.Eventually("both have ended", func() bool { return len(tidyings()) >= before+2 })
	for _, record := range tidyings()[before:] {
		expect(t, record.Error == "", "%s failed: %s", record.Function, record.Error)
	}
	expect(t, len(suspended(s, workers)) == 0, "the group is still held")
}

func TestAReplacementThatNeverJoinsStopsTheCampaign(t *testing.T) {
	s := discovering(t, booting)
	old := addNodes(s, 2)
	s.BrokenImage.Store(true)

	c := s.StartCampaign(`{"cluster": %q, "groups": ["workers"], "then": "terminate"}`, sandbox.ClusterName)

	expectText(t, c.Fails("NodeNotBack"), "has no replacement after 30s", "has not joined the cluster")
	expect(t, len(s.Executions(old[1])) == 0, "the second node was drained")
}

// The test plays Karpenter, which keeps a Node by a finalizer until its instance is gone.
func TestKarpentersDriftedNodesAreDrainedByUsAndThenLeftToIt(t *testing.T) {
	// In a shared cluster, a Node with Karpenter's label would change the plans of other tests.
	s := scene.New(t, campaigning, scene.OwnCluster(scene.Checkout().Kubernetes()))
	nodes := []scene.Node{s.KarpentersNode("a", true), s.KarpentersNode("b", true), s.KarpentersNode("c", false)}
	for _, node := range nodes[:2] {
		patchNode(t, s, node, `{"metadata": {"finalizers": ["karpenter.sh/termination"]}}`)
	}
	s.GrantReplaceFirst()
	s.Deployment("single", 1, scene.On(nodes[0]))
	s.Expose("single")

	c := s.StartCampaign(`{"drifted": true}`)
	c.Says("draining")
	expect(t, s.NodeObject(nodes[1]).Annotations[marks.AnnotationDoNotDisrupt] == "true", "Karpenter could choose the node that is next")
	for _, node := range nodes[:2] {
		s.Eventually("the Node is deleted", func() bool { return s.NodeObject(node).DeletionTimestamp != nil })
		left := slices.DeleteFunc(s.PodsOn(node, "single"), func(p cluster.PodLife) bool { return !p.Gone.IsZero() })
		expect(t, len(left) == 0 && c.Now().Status == "RUNNING", "the Node was deleted under a pod, or the campaign did not wait for Karpenter")
		patchNode(t, s, node, `{"metadata": {"finalizers": null}}`)
		s.Check(s.Account.Terminate(node.InstanceID))
	}

	tally := tallyOf(t, c)
	expect(t, tally.Done == 2 && tally.ReplacedFirst == 1 && s.Unserved("single") == 0, "the tally is %+v, or the Service went unserved", tally)
	expectNoMarks(t, s, nodes[2])
}
