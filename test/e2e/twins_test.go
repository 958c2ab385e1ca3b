package e2e

import (
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// The maintenance drain is stopped once it has marked the Node, so only the hook's can meet the window.
func TestAMaintenanceWindowIsTheDeadlineOfAHooksDrainToo(t *testing.T) {
	s := scene.New(t, impatient)
	node := s.Node("a")
	blockedApp(s, "ledger", node, scene.Grace(5*time.Second))
	planMaintenance(s, node, 2*aWhile)
	s.Drain(node).Says("blocked by budget")
	s.Drain(node).Stop()

	s.ScaleIn(node)
	receipt := endsAs(t, drainFor(s, node, "termination"), drain.Drained)

	expect(t, receipt.Forced == 1, "the hook's drain did not act on the window: %+v", receipt)
	expectReleased(t, s, node, account.Continue)
}

func TestTwoDrainsOfANodeKeepItsSlotUntilBothAreDone(t *testing.T) {
	s := scene.New(t, shortHook)
	twin, next := s.Node("a"), s.Node("b")
	s.Pod("slow", twin, scene.ExitAfter(time.Hour), scene.Grace(time.Hour))
	s.Pod("next", next)
	byHand := s.Start(`{"instanceId": %q, "force": true}`, twin.InstanceID)
	byHand.Says("slow is stopping")
	s.ScaleIn(twin)
	drainFor(s, twin, "termination").Says("slow is stopping")
	s.ScaleIn(next)
	s.Drain(next).Says("evicting: " + twin.Name)

	byHand.Stop()
	stopped := time.Now()
	s.Eventually("the stopped drain's place has lapsed, and the queued one has looked again", func() bool {
		states := s.Drain(next).Now().States
		return len(stops(s, "next")) > 0 || states[len(states)-1].Entered.After(documentIn(t, lastInput(byHand)).Turn.SlotUntil)
	})
	expect(t, len(stops(s, "next")) == 0, "the slot was free %s after one of its two drains ended", time.Since(stopped))

	removePod(t, s, "slow")
	endsAs(t, s.Drain(next), drain.Drained)
}
