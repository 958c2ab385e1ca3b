package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// shareABudget runs a workload, named for its key, on each node. They share a budget that has no room
// until the returned function is called.
func shareABudget(t *testing.T, s *scene.Scene, nodes map[string]scene.Node) (open func()) {
	shared := scene.Labelled("budget", "shared")
	spare := s.Node("spare")
	for app, node := range nodes {
		s.Deployment(app, 1, scene.On(node), shared)
	}
	s.Deployment("starting", 1, scene.On(spare), shared, scene.ReadyAfter(time.Hour))
	s.Apply(`apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: shared, namespace: %s}
spec: {maxUnavailable: 1, selector: {matchLabels: {budget: shared}}}`, s.Namespace)
	// Deleting the Deployment would break the budget for a while.
	return func() { patchDeployment(t, s, "starting", `{"spec":{"replicas":0}}`) }
}

// awaitFirstProbe returns when the next one is ten seconds away. A probe that is under way would take room that opens.
func awaitFirstProbe(s *scene.Scene, app string) {
	s.Eventually("the eviction of "+app+" has been refused", func() bool {
		return slices.ContainsFunc(s.Requests("create", "pods/eviction"), func(e cluster.AuditEntry) bool { return strings.HasPrefix(e.Name, app) })
	})
}

func TestABudgetsRoomGoesToTheDrainThatCameFirst(t *testing.T) {
	s := scene.New(t)
	first, second, third := s.Node("a"), s.Node("b"), s.Node("c")
	open := shareABudget(t, s, map[string]scene.Node{"first": first, "second": second, "third": third})
	s.ScaleIn(first)
	s.Drain(first).Says("0 disruptions allowed")
	// By now the first has given up its slot and looks seldom, and the others will watch the budget.
	s.Eventually("the first has stood still", func() bool { return time.Since(s.Hook(first).Started) > timing.Standstill+3*time.Second })
	for _, node := range []scene.Node{second, third} {
		s.ScaleIn(node)
	}
	awaitFirstProbe(s, "second")
	awaitFirstProbe(s, "third")

	open()

	for _, node := range []scene.Node{first, second, third} {
		endsAs(t, s.Drain(node), drain.Drained)
	}
	// The room that opens after that may meet the next probe of either, so their own order is not certain.
	for _, app := range []string{"second", "third"} {
		expect(t, stoppedAt(s, "first").Before(stoppedAt(s, app)), "the %s drain overtook the first", app)
	}
}

func TestRoomThatIsKeptForAStoppedDrainHoldsUpNoSpotDrainAndOthersNotForLong(t *testing.T) {
	s := scene.New(t)
	stopped, next, spot := s.Node("a"), s.Node("b"), s.Node("c", scene.Spot())
	open := shareABudget(t, s, map[string]scene.Node{"stopped": stopped, "next": next, "spot": spot})
	dead := s.Start(`{"instanceId": %q}`, stopped.InstanceID)
	dead.Says("0 disruptions allowed")
	dead.Stop()
	s.ScaleIn(next)
	awaitFirstProbe(s, "next")

	open()
	s.Drain(next).Says("whose room goes to node " + stopped.Name + " first")
	s.Send(spotEvent(spot, time.Now()))

	expect(t, endsAs(t, s.Drain(spot), drain.Drained).Forced == 0, "the spot drain overrode the budget")
	endsAs(t, s.Drain(next), drain.Drained)
	expect(t, !strings.Contains(fmt.Sprint(s.Drain(spot).Now().States), "waits its turn"), "the spot drain waited its turn")
}
