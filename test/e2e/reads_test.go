package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// Each drain of a batch makes these reads, so none should grow with the cluster without need.

func TestADrainWithNoBalancerDoesNotListEveryService(t *testing.T) {
	s := scene.New(t)
	s.GrantReplaceFirst()
	node := s.Node("a")
	s.Deployment("web", 1, replaceFirst)
	s.Expose("web")
	s.Node("b")

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	lists := s.Requests("list", "services")
	expect(t, receipt.ReplacedFirst == 1 && len(lists) >= 2, "%d lists of Services, and the receipt %+v", len(lists), receipt)
	for _, list := range lists {
		expect(t, list.Namespace == s.Namespace || strings.Contains(list.URI, "fieldSelector=spec.type"), "%s was read", list.URI)
	}
}

func TestCordonedNodesAreNotListedForPodsThatAreAlreadyStopping(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Deployment("web", 2, scene.ExitAfter(6*time.Second))
	s.Pod("last", node, scene.Annotated("node-drainer/order", "1"))
	s.Node("b")

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	evicted := s.Requests("create", "pods/eviction")[1]
	expect(t, strings.HasPrefix(evicted.Name, "web-"), "%s went second", evicted.Name)
	for _, list := range s.Requests("list", "nodes") {
		expect(t, list.Time.Before(evicted.Time) || !strings.Contains(list.URI, "unschedulable"), "%s was read after both evictions", list.URI)
	}
}
