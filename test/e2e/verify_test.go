package e2e

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// Each of these happens when every other stage is done, and only Verify's look can find it.
func TestWhatComesBackBeforeTheReleaseIsDealtWith(t *testing.T) {
	t.Parallel()
	for name, comeBack := range map[string]func(*testing.T, *scene.Scene, scene.Node){
		"a pod with a volume": func(_ *testing.T, s *scene.Scene, node scene.Node) {
			s.Pod("late", node, scene.Mounting("data"))
		},
		"a volume whose pod has left again": func(t *testing.T, s *scene.Scene, node scene.Node) {
			s.Pod("late", node, scene.Mounting("data"))
			s.Check(s.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), "late", *metav1.NewDeleteOptions(0)))
		},
		"a target": func(_ *testing.T, s *scene.Scene, node scene.Node) {
			s.Check(s.Account.RegisterWithClassic("legacy", node.InstanceID))
		},
		"a target in a new balancer": func(_ *testing.T, s *scene.Scene, node scene.Node) {
			addTargetGroup(s, "new", 2*time.Second)
			s.Check(s.Account.RegisterTarget("new", node.InstanceID))
		},
		"a schedulable Node": func(t *testing.T, s *scene.Scene, node scene.Node) { patchNode(t, s, node, uncordon) },
		"a Node that registered again": func(t *testing.T, s *scene.Scene, node scene.Node) {
			s.Check(s.RemoveNode(t.Context(), node))
			s.Pod("late", s.Join(s.Account.Instance(node.InstanceID), "a"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := scene.New(t)
			node := s.Node("a", scene.InClassicBalancers("legacy"))
			s.Volume("data", 6*time.Second)
			dropEvents(s, "State-change")
			left, verify := leftAtRelease(t, s, node), gateBefore(t, s, "verify")

			s.ScaleIn(node)
			verify.meanwhile(s, func() { comeBack(t, s, node) })
			endsAs(t, s.Drain(node), drain.Drained)

			expectLeft(t, left)
			expect(t, s.NodeObject(node).Spec.Unschedulable, "the Node was schedulable at the release")
		})
	}
}

func TestALatePodsVolumeThatStaysAttachedIsNamed(t *testing.T) {
	s := scene.New(t, bounded)
	node := s.Node("a")
	s.Volume("data", time.Hour)
	verify := gateBefore(t, s, "verify")

	s.ScaleIn(node)
	verify.meanwhile(s, func() { s.Pod("late", node, scene.Mounting("data")) })

	expectText(t, endsAs(t, s.Drain(node), drain.Incomplete).Skipped[0], "volumes.maxWait (4s) was reached while "+s.Name+"-data")
}

func TestPodsThatLandDuringAnUncordonAllMoveWithinTheirBudget(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	left, verify := leftAtRelease(t, s, node), gateBefore(t, s, "verify")
	var lowest func() int

	s.ScaleIn(node)
	verify.meanwhile(s, func() {
		time.Sleep(3 * time.Second) // So that the pods count as made after the cordon.
		patchNode(t, s, node, uncordon)
		s.Deployment("web", 6, scene.ReadyAfter(6*time.Second))
		s.Budget("web", 1)
		patchNode(t, s, node, cordon)
		s.Node("b")
		lowest = s.LowestReady("web")
	})
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectLeft(t, left)
	expect(t, receipt.Evicted == 6 && lowest() == 5, "%d pods were evicted, and as few as %d were ready", receipt.Evicted, lowest())
}

func TestAnInstanceWithNoNodeIsHeldUntilItsTargetsAreGone(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.InTargetGroups("web"), scene.InClassicBalancers("legacy"))
	s.Check(s.RemoveNode(t.Context(), node))
	left := leftAtRelease(t, s, node)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.NoNode)

	expectLeft(t, left)
}

func TestAYoungInstanceGetsTimeToRegisterItsNode(t *testing.T) {
	s := scene.New(t)
	instance, joining := launchInstance(s, account.InstanceSpec{Group: sandbox.GroupName})
	s.Eventually("the instance is in service", func() bool { return s.Account.Instance(instance.ID).LifecycleState == "InService" })
	s.ScaleIn(joining)

	s.Drain(joining).Says("has only just started")
	joined := s.Join(instance, "a")

	expect(t, endsAs(t, s.Drain(joining), drain.Drained).Node == joined.Name, "the Node that came late was not drained")
}

func TestASpotDrainWhoseTargetOutlastsTheNoticeIsNotCalledDrained(t *testing.T) {
	s := scene.New(t)
	addTargetGroup(s, "web", 5*time.Minute)
	node := s.Node("a", scene.Spot(), scene.InTargetGroups("web"))
	s.Pod("web", node)

	s.Send(spotEvent(node, time.Now()))
	receipt := endsAs(t, s.Drain(node), drain.Incomplete)

	expectText(t, receipt.Skipped[0], "outlasts the notice", "web still had the instance")
	expect(t, len(stillRegistered(s, node)) == 0, "the instance was left to get new requests")
	expect(t, s.Account.Instance(node.InstanceID).Tags[marks.TagDrained] != "", "the state changes of an empty node would start more drains")
}

func TestAnEarlierDrainsOutputIsOnlyARequest(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	output := s.Start(`{"instanceId": %q}`, node.InstanceID).Succeeds().Output
	patchNode(t, s, node, uncordon)
	s.Pod("web", node, givenUp)

	receipt := endsAs(t, s.Start("%s", output), drain.Drained)

	expect(t, receipt.Evicted == 1 && s.NodeObject(node).Spec.Unschedulable, "nothing was drained: %+v", receipt)
}

func TestANodeThatRegistersAgainIsLabelledAndNotFoughtOver(t *testing.T) {
	s := scene.New(t, scene.Tuned(func(o *sandbox.Options) { o.DeregistrationDelay = aWhile }))
	s.RunBalancerController()
	node := s.Node("a", scene.InTargetGroups("web"))
	g := gateBefore(t, s, "deregister")
	s.ScaleIn(node)
	g.meanwhile(s, func() { s.Check(s.Kube.CoreV1().Nodes().Delete(t.Context(), node.Name, metav1.DeleteOptions{})) })
	s.Drain(node).Says("web is draining")

	s.Check(s.Cluster.StartKubelet(t.Context(), node.Name))

	s.Drain(node).Says("has registered node " + node.Name)
	endsAs(t, s.Drain(node), drain.Drained)
}
