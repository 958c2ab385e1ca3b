package e2e

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestAnInstanceBackFromTheWarmPoolReturnsToService(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.InTargetGroups("web"), scene.InClassicBalancers("legacy"))
	s.Pod("web", node)
	s.Check(s.Account.ReturnToWarmPool(node.InstanceID))
	endsAs(t, s.Drain(node), drain.Drained)
	s.Eventually("the instance has stopped", func() bool { return s.Account.Instance(node.InstanceID).State == account.Stopped })
	s.Sweep()
	expect(t, s.NodeObject(node).Spec.Unschedulable, "a node in the warm pool was made schedulable")

	s.Check(s.Account.LeaveWarmPool(node.InstanceID))
	sweepUntil(s, "the node is schedulable", func() bool { return !s.NodeObject(node).Spec.Unschedulable })

	expectUntouched(t, s, node)
	expect(t, len(stillRegistered(s, node)) == 2, "it is back in %v only", stillRegistered(s, node))
	expect(t, s.Account.Instance(node.InstanceID).Tags["node-drainer/drained"] == "", "our tag is still on the instance")
}

func TestAnInstanceWithANewRootVolumeReturnsToService(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Pod("web", node)

	s.Check(s.Account.ReplaceRootVolume(node.InstanceID))
	expect(t, endsAs(t, s.Drain(node), drain.Drained).Evicted == 1, "the pod was not evicted")

	sweepUntil(s, "the node is schedulable", func() bool { return !s.NodeObject(node).Spec.Unschedulable })
	expectUntouched(t, s, node)
}

func TestAStoppedSpotInstanceReturnsToServiceOnceStarted(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.Ungrouped(), scene.Spot())
	interrupt(s, node, "stop", 2*aWhile)
	endsAs(t, s.Drain(node), drain.Drained)
	s.Sweep()
	expect(t, s.NodeObject(node).Spec.Unschedulable, "the node came back before its interruption")
	s.Eventually("the instance has stopped", func() bool { return s.Account.Instance(node.InstanceID).State == account.Stopped })

	s.Check(s.Account.Start(node.InstanceID))

	sweepUntil(s, "the node is schedulable", func() bool { return !s.NodeObject(node).Spec.Unschedulable })
	expectUntouched(t, s, node)
}

func TestOnlyOurOwnMarksAreUndone(t *testing.T) {
	s := scene.New(t, bounded)
	addGroup(s, "eager", "node-drainer/events.rebalance", "taint")
	node := s.Node("a", scene.InGroup("eager"), scene.Spot(), scene.NodeLabel(excludeLabel, "theirs"))
	patchNode(t, s, node, `{"spec":{"unschedulable":true,"taints":[{"key":"theirs","effect":"NoSchedule"}]}}`)
	s.Check(s.Account.RecommendRebalance(node.InstanceID))
	endsAs(t, s.Drain(node), drain.Drained)

	sweepUntil(s, "our marks are gone", func() bool { return s.NodeObject(node).Labels["node-drainer/draining"] == "" })

	object := s.NodeObject(node)
	taints := fmt.Sprint(object.Spec.Taints)
	expect(t, object.Spec.Unschedulable && object.Labels[excludeLabel] == "theirs" && strings.Contains(taints, "theirs"), "another's mark was undone")
	expect(t, !strings.Contains(taints, "node-drainer"), "our taint is still there")
}

func TestANodeDrainedByHandStaysOutUntilItIsUncordoned(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.InTargetGroups("web"))
	endsAs(t, s.Start(`{"instanceId": %q}`, node.InstanceID), drain.Drained)
	s.Sweep()
	expect(t, s.NodeObject(node).Spec.Unschedulable, "the sweep undid a drain that a person asked for")

	patchNode(t, s, node, uncordon)
	sweepUntil(s, "our marks are gone", func() bool { return s.NodeObject(node).Labels["node-drainer/draining"] == "" })

	expectUntouched(t, s, node)
	expect(t, len(stillRegistered(s, node)) == 1, "the node is not back in its target group")
}

// The sweep has read the Node when the new drain begins, or is already putting its target back.
func TestTheSweepNeverUndoesADrainThatHasJustBegun(t *testing.T) {
	t.Parallel()
	for action, says := range map[string]string{
		"autoscaling:DescribeAutoScalingInstances": "no load balancer has",
		"elasticloadbalancing:RegisterTargets":     "waiting for the sweep",
	} {
		t.Run(action, func(t *testing.T) {
			s := scene.New(t, bounded)
			addGroup(s, "eager", "node-drainer/events.rebalance", "drain")
			node := s.Node("a", scene.InGroup("eager"), scene.Spot(), scene.InTargetGroups("web"))
			s.Check(s.Account.RecommendRebalance(node.InstanceID))
			endsAs(t, s.Drain(node), drain.Drained)
			s.Pod("held", node, scene.Annotated("node-drainer/drain", "wait"))
			restoring := newGate()
			s.Account.SetFaults(func(call account.Call) account.Fault {
				if call.Action == action && call.Role == roleOf(s, "restore") {
					restoring.pass(t)
				}
				return account.Fault{}
			})

			var sweep errgroup.Group
			sweep.Go(func() error { return s.Bus.FireSchedules(t.Context()) })
			var second scene.Drain
			restoring.meanwhile(s, func() {
				second = s.Start(`{"instanceId": %q, "force": true}`, node.InstanceID)
				second.Says(says)
			})
			s.Check(sweep.Wait())
			expect(t, s.NodeObject(node).Spec.Unschedulable, "the sweep made the Node schedulable")
			patchPod(t, s, "held", unhold)
			endsAs(t, second, drain.Drained)

			for _, target := range s.Account.Targets(node.InstanceID) {
				expect(t, target.State == account.Deregistered, "%+v", target)
			}
			expect(t, !strings.Contains(fmt.Sprint(second.Now().States), "starting over"), "the drain had to start over")
		})
	}
}
