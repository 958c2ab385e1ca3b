package e2e

import (
	"testing"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestTheDrainWaitsForTheVolumesOfEvictedPodsOnly(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Volume("data", aWhile)
	s.Volume("cache", 0)
	s.Pod("db", node, scene.Mounting("data"))
	s.DaemonSet("agent", scene.Mounting("cache"))
	left := leftAtRelease(t, s, node)

	s.ScaleIn(node)
	s.Drain(node).Says("waiting for 1 volume: " + s.Name + "-data is still attached")
	endsAs(t, s.Drain(node), drain.Drained)

	expectLeft(t, left, "agent", "volume cache")
}
