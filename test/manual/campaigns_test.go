package manual

import (
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// campaign returns the plan, the lines of the steps that each run has, and the sum.
func (s story) campaign(steps string, args ...string) string {
	return linesWith(`^\D|^$|^\S+  (`+steps+`) `, s.run(0, append(args, "--yes")...))
}

func reboots(t *testing.T) {
	s := begin(t)
	node, _ := s.Node("node-1"), s.Node("node-2")
	s.Node("node-3", scene.InGroup("system"), scene.InZone(account.Region+"b"))
	s.Deployment("web", 1, scene.On(node))

	sample(t, "campaign-patch", s.campaign("StartBatch|Finish", "drain", "node-2", "--then", "reboot", "--run", account.PatchDocument, "--now"))
	sample(t, "campaign-reboot", s.campaign("StartBatch|Finish", "drain", "--group", "workers", "--then", "reboot"))
}

func evacuations(t *testing.T) {
	s := begin(t)
	first, second := s.Node("node-1"), s.Node("node-2")
	s.Node("node-3", scene.InGroup("workers-v2"), scene.InZone(account.Region+"b"))
	s.Deployment("web", 2, scene.On(first))
	s.Deployment("checkout", 1, scene.On(second))

	sample(t, "campaign-zone", s.campaign("StartBatch", "drain", "--zone", account.Zone))
	sample(t, "campaign-restore", s.run(0, "restore", "--zone", account.Zone))
	s.Deployment("search", 2, scene.On(first))
	sample(t, "campaign-group", s.campaign("StartBatch|Finish", "drain", "--group", "workers", "--then", "terminate", "--decrement"))
}

func severalGroups(t *testing.T) {
	s := begin(t, scene.Booting(2*time.Second))
	first, _ := s.Node("node-1", scene.InGroup("system")), s.Node("node-2")
	s.Deployment("web", 1, scene.On(first))
	sample(t, "campaign-roll", s.campaign("StartRefresh", "roll", "system", "workers"))

	s.Deployment("checkout", 1, scene.On(s.KarpentersNode("node-3", true)))
	sample(t, "campaign-karpenter", s.campaign("StartBatch|DeleteNodes", "drain", "--drifted"))
}
