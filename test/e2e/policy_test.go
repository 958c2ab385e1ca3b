package e2e

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestAPolicyOverridesTheStackAndATagOverridesBoth(t *testing.T) {
	s := scene.New(t, stepping)
	ctl := operator{t: t, s: s}
	addGroup(s, "jobs", "team", "batch")
	addGroup(s, "careful", "team", "batch", "node-drainer/events.rebalance", "cordon")
	matched, tagged, other := s.Node("a", scene.InGroup("jobs"), scene.Spot()), s.Node("b", scene.InGroup("careful"), scene.Spot()), s.Node("c", scene.Spot())
	blockedApp(s, "ledger", matched)
	ctl.exits(1, "plan", matched.Name).says("Policy batch applies").omits("consul")
	ctl.exits(0, "plan", other.Name).says("consul", "upload").omits("Policy")

	for _, node := range []scene.Node{other, tagged, matched} {
		s.Check(s.Account.RecommendRebalance(node.InstanceID))
	}

	receipt := endsAs(t, s.Drain(matched), drain.Drained)
	expect(t, receipt.Policy == "batch" && receipt.Forced == 1, "receipt: %+v", receipt)
	s.Drain(matched).Says("under policy batch")
	ctl.exits(0, "show", matched.Name).says("Group jobs", "Policy batch")
	endsAs(t, s.Drain(tagged), drain.Cordoned)
	expect(t, len(s.Executions(other)) == 0, "the stack's own action for a rebalance is ignore")
}

func TestFiftyClustersAndAHundredPoliciesFitAndChangeWithADeploy(t *testing.T) {
	s := scene.New(t, scene.Undeployed())
	settings := func(action string) string {
		var text strings.Builder
		text.WriteString("clusters:\n")
		for i := range 50 {
			fmt.Fprintf(&text, "  - {name: k%d.example.com, endpoint: %q, ca: %q}\n", i, s.Cluster.URL, base64.StdEncoding.EncodeToString(s.Cluster.CA))
		}
		text.WriteString("policies:\n")
		for i := range 100 {
			fmt.Fprintf(&text, "  - {match: {cluster: k%d.example.com, group: pool-%d-*}, drain: {timeout: %dm}, events: {termination: %s}}\n", i%50, i, i+10, action)
		}
		return text.String()
	}
	const last = "k49.example.com"
	s.Check(s.Serve(t.Context(), last, s.Cluster))
	s.Check(s.Account.PutGroup(account.Group{Name: "pool-99-a", Tags: sandbox.ClusterTags(last)}))
	s.Check(s.Sandbox.Deploy(t.Context(), s.Template(settings("cordon")), nil))
	s.Account.MapRole(last, s.Stack.Outputs()["ClusterRoleArn"], account.Identity{Username: "node-drainer", Groups: []string{"node-drainer"}})
	s.Account.PutTargetGroup(account.TargetGroup{Name: "shop", Tags: sandbox.ClusterTags(last), DeregistrationDelay: time.Second})
	first := s.Node("a", scene.InGroup("pool-99-a"), scene.InCluster(last))
	second := s.Node("b", scene.InGroup("pool-99-a"), scene.InCluster(last), scene.InTargetGroups("shop"))

	s.ScaleIn(first)
	endsAs(t, s.Drain(first), drain.Cordoned)
	s.Update(settings("drain"))
	s.ScaleIn(second)

	expectText(t, endsAs(t, s.Drain(second), drain.Drained).Policy, "cluster=k49.example.com,group=pool-99-*")
	expect(t, len(calls(s, "elasticloadbalancing:DeregisterTargets")) == 1, "its share of the balancer calls was too small to find its target group")
	expect(t, len(calls(s, "secretsmanager:"))+len(calls(s, "s3:")) == 0, "a drain made a call for its settings")
}
