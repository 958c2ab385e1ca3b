package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestDrainctlPlanForeseesAndChangesNothing(t *testing.T) {
	s := scene.New(t, scene.Settings(ctlShortTimeout))
	paced, blocked := s.Node("paced"), s.Node("blocked")
	s.Deployment("web", 2, scene.On(paced))
	s.Budget("web", 1)
	s.Pod("dns", paced, scene.Critical())
	s.DaemonSet("agent")
	s.StatefulSet("db", 1, scene.On(blocked))
	s.Budget("db", 0)

	// An identity whose requests show in the audit log.
	dir, in := t.TempDir(), s.Namespace+"/"
	kubeconfig, settings := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "drainer.yaml")
	s.Check(os.WriteFile(kubeconfig, cluster.Kubeconfig(s.Cluster.URL, s.Cluster.CA, s.Token("operator")), 0o600))
	ctl := operator{t: t, s: s}.with("KUBECONFIG=" + kubeconfig)

	var plans []struct {
		Node    string
		Blocked []struct{ Pod string }
	}
	ctl.exits(1, "plan", "--all", "-o", "json").decode(&plans)
	blockers := map[string]int{}
	for _, plan := range plans {
		blockers[plan.Node] = len(plan.Blocked)
	}
	if count, listed := blockers[paced.Name]; !listed || count != 0 || blockers[blocked.Name] != 1 {
		t.Errorf("blockers by node: %v", blockers)
	}
	s.Eventually("the audit log has the last request", func() bool { return len(s.Requests("list", "nodes")) > 0 })
	if lists := len(s.Requests("list", "poddisruptionbudgets")); lists != 1 {
		t.Errorf("plan --all listed the budgets %d times, want once", lists)
	}
	ctl.exits(1, "plan", "--all").says(blocked.Name+" BLOCKED 1 no", paced.Name+" paced 3 yes", in+"db-0 is blocked by budget")

	ctl.exits(0, "plan", paced.Name, "--cluster", "sandbox").says(
		"1 0 "+in+"web-", "2 0 "+in+"web-", "3 1000 "+in+"dns", "nothing replaces it",
		"budget "+in+"web paces 2 pods, 1 at a time", in+"agent-", "belongs to a DaemonSet", "Fits a spot notice,",
	).omits("Blocked")
	ctl.exits(1, "plan", blocked.InstanceID).says(
		"After 5s the drain would fail", in+"db-0 is blocked by budget "+in+"db", "help: the budget leaves no room", "Does not fit a spot notice",
	)

	s.Check(os.WriteFile(settings, []byte("drain: {timeout: 10m, onTimeout: force}"), 0o600))
	ctl.with("-u", "AWS_ACCESS_KEY_ID", "-u", "AWS_SECRET_ACCESS_KEY").
		exits(1, "plan", blocked.Name, "--config", settings, "--kubeconfig", kubeconfig).says("After 10m they would be deleted")

	for _, request := range s.Audit() {
		if !slices.Contains([]string{"get", "list"}, request.Verb) && request.Resource != "selfsubjectaccessreviews" {
			t.Errorf("plan sent %s %s", request.Verb, request.Resource)
		}
	}
}
