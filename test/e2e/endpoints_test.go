package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// The slice is written once, as by a controller that has fallen behind and stays so.
func TestALastReplicaWaitsAWhileForItsSuccessorToBeAnEndpoint(t *testing.T) {
	s := scene.New(t)
	node, _ := s.Node("a"), s.Node("b")
	s.Deployment("web", 2, scene.On(node))
	pods := s.PodsOn(node, "web")
	s.Apply(`apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, namespace: %[1]s, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
endpoints:
- {addresses: [10.0.0.1], nodeName: %[2]s, targetRef: {kind: Pod, uid: %[3]s}}
- {addresses: [10.0.0.2], nodeName: %[2]s, targetRef: {kind: Pod, uid: %[4]s}}`, s.Namespace, node.Name, pods[0].UID, pods[1].UID)

	s.ScaleIn(node)

	endsAs(t, s.Drain(node), drain.Drained)
	var sent []time.Time
	for _, request := range s.Requests("create", "pods/eviction") {
		sent = append(sent, request.Time)
	}
	gap := slices.MaxFunc(sent, time.Time.Compare).Sub(slices.MinFunc(sent, time.Time.Compare))
	expect(t, gap > 14*time.Second, "the last replica went %s after the first", gap)
}
