package e2e

import (
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestDrainsBeyondTheLimitQueue(t *testing.T) {
	s := scene.New(t, shortHook)
	first, second, spot := s.Node("a"), s.Node("b", scene.InTargetGroups("web")), s.Node("c", scene.Spot())
	s.Pod("hog", first, scene.Annotated("node-drainer/drain", "wait"))
	s.Pod("next", second)
	s.Pod("urgent", spot)
	s.ScaleIn(first)
	s.Drain(first).Says("hog is held")

	s.ScaleIn(second)
	s.Drain(second).Says("queued")
	s.Send(spotEvent(spot, time.Now()))
	endsAs(t, s.Drain(spot), drain.Drained)
	s.Eventually("the queued drain has outlasted its hook's timeout", func() bool { return time.Since(s.Hook(second).Started) > 32*time.Second })

	expectHeld(t, s, second)
	object, states := s.NodeObject(second), s.Drain(second).Now().States
	expect(t, object.Spec.Unschedulable && object.Labels[excludeLabel] == "" && len(stillRegistered(s, second)) == 1, "a queued node is cordoned, and stays in its balancers")
	expect(t, len(stops(s, "next")) == 0, "a queued drain evicted")
	expect(t, documentIn(t, states[len(states)-1].Input).TimeoutAt.IsZero(), "a queued drain's timeout is running")

	patchPod(t, s, "hog", unhold)
	receipt := endsAs(t, s.Drain(second), drain.Drained)
	expect(t, receipt.Seconds.Queue > 0 && stoppedAt(s, "next").Sub(stoppedAt(s, "hog")) >= 3*time.Second, "the second drain did not wait for the first one's pod")
}

func TestASlotWhoseHolderDiedFreesItself(t *testing.T) {
	s := scene.New(t, shortHook)
	first, second := s.Node("a"), s.Node("b")
	s.Pod("hog", first, scene.Annotated("node-drainer/drain", "wait"))
	dead := s.Start(`{"instanceId": %q}`, first.InstanceID)
	dead.Says("no load balancer")
	dead.Stop()

	s.ScaleIn(second)
	s.Drain(second).Says("queued")

	endsAs(t, s.Drain(second), drain.Drained)
}
