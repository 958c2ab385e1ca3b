package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func suspended(s *scene.Scene, group string) []string {
	_, processes := s.Account.GroupVersion(group)
	return processes
}

func inService(s *scene.Scene, nodes []scene.Node) []scene.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n scene.Node) bool { return s.Account.Instance(n.InstanceID).LifecycleState != "InService" })
}

func TestThreeGroupsAreRolledInOrderAndNobodyNotices(t *testing.T) {
	s := scene.New(t, campaigning, booting)
	groups := []string{"system", "api", workers}
	var old []scene.Node
	for i := range 6 {
		old = append(old, s.Node(fmt.Sprint("old", i), scene.InGroup(groups[i/2]), scene.InZone(zones[i%3])))
	}
	expectNoHarm := addMixedWorkloads(t, s)
	ctl := operator{t: t, s: s}
	ctl.exits(0, "roll", "--all", "--dry-run").says("group api", "group system", "group workers")
	ctl.exits(1, "roll", "system", "typo", "--yes").says(`no Auto Scaling group "typo"`)

	ctl.exits(0, slices.Concat([]string{"roll"}, groups, []string{"--yes"})...).says("replaced 6 of 6 nodes", "0 forced; 0 outages")

	expectNoHarm()
	for i, node := range old[2:] {
		for _, earlier := range old[:i/2*2+2] {
			expect(t, s.Hook(earlier).Ended.Before(s.Hook(node).Started), "%s did not wait for %s", node.Name, earlier.Name)
		}
	}
	awaitUnmarkedNewNodes(s, 6)
	expectNoMarks(t, s, newNodes(s)...)
}

func TestAClosedGateSuspendsARollWhichThenGoesOnWhereItStood(t *testing.T) {
	s := scene.New(t, campaigning, booting)
	old, setAlarm := addNodes(s, 3), addAlarm(s, "5xx")
	s.DaemonSet("agent")
	for i, node := range old {
		s.Pod(fmt.Sprint("held", i), node, scene.Annotated("node-drainer/drain", "wait"))
	}
	c := s.StartCampaign(`{"groups": ["workers"], "then": "roll", "alarms": ["5xx"], "parallel": 1, "canaryWait": "45s"}`)
	canary, _ := onHook(s, old...)

	setAlarm("ALARM")
	c.Says(`and is paused while alarm "5xx" is firing`)
	expect(t, slices.Equal(suspended(s, workers), []string{"InstanceRefresh"}), "the group has %v suspended", suspended(s, workers))
	for i := range old {
		patchPod(t, s, fmt.Sprint("held", i), `{"metadata":{"annotations":{"node-drainer/drain":"evict"}}}`)
	}
	s.Drain(canary).Succeeds()
	c.Says("replaced 1 of 3 nodes")
	expect(t, len(inService(s, old)) == 2, "another instance was committed to the hook behind a closed gate")

	setAlarm("OK")
	expect(t, tallyOf(t, c).Done == 3 && len(newNodes(s)) == 3, "not each instance was replaced once")
	awaitUnmarkedNewNodes(s, 3)
	expectNoMarks(t, s, newNodes(s)...)
}

func TestCancelStopsARollsRefreshAndARedriveReplacesOnlyTheRest(t *testing.T) {
	s := scene.New(t, campaigning, booting)
	ctl, old := operator{t: t, s: s}, addNodes(s, 2)
	s.Check(s.Account.NewTemplateVersion(workers))
	c := s.StartCampaign(`{"groups": ["workers"], "then": "roll", "canaryWait": "45s"}`)
	c.Says("replaced 1 of 2 nodes")

	ctl.exits(0, "cancel", c.Now().Name).says("is stopped", "replaced 1 of 2 nodes")
	awaitRefresh(t, s, "Cancelled")
	expect(t, len(inService(s, old)) == 1 && !isToGo(s, inService(s, old)[0]), "the other node has gone, or keeps its taint")

	c.Redrive().Says("replaced 2 of 2 nodes")
	expect(t, len(newNodes(s)) == 2, "%d instances were launched for 2", len(newNodes(s)))
}

func TestABadVersionIsRolledBack(t *testing.T) {
	s := discovering(t, booting)
	changeWorkers(s, account.Group{NodeRole: nodeRole + "-of-another"})
	ctl, old := operator{t: t, s: s}, addNodes(s, 2)
	s.StatefulSet("db", 2)
	s.Check(s.Account.NewTemplateVersion(workers))
	roll := []string{"roll", workers, "--to", "2", "--rollback", "--yes", "--cluster", sandbox.ClusterName}
	ctl.exits(1, "roll", workers, "--to", "7", "--yes").says("has no version 7")
	ctl.exits(1, roll...).says("campaigns.nodeRoles")
	changeWorkers(s, account.Group{NodeRole: nodeRole})
	awaitTidying(s, old...)
	crashFromNowOn(t, s, "db")

	term := onTerminal(t, s, roll...)
	term.shows("rolling group workers back to version 1")
	s.Check(s.Kube.AppsV1().StatefulSets(s.Namespace).Delete(t.Context(), "db", metav1.DeleteOptions{}))

	expect(t, term.exitCode() == 1, "drainctl did not fail")
	expectText(t, term.text(), "RollStopped", "was rolled back to version 1", "CrashLoopBackOff")
	version, _ := s.Account.GroupVersion(workers)
	left := inService(s, s.Nodes())
	expect(t, version == "1" && len(left) == 2 && len(inService(s, old)) == 1, "the group has version %s and the nodes %v", version, left)
	for _, node := range left {
		expect(t, s.Account.Instance(node.InstanceID).TemplateVersion == 1, "node %s runs the bad version", node.Name)
	}
}

func TestARefreshThatAutoScalingFailsStopsItsCampaign(t *testing.T) {
	s := scene.New(t, campaigning, booting, scene.Tuned(func(o *sandbox.Options) {
		o.Account.Refresh.Patience, o.Account.Refresh.HookCanFail = 10*time.Second, true
	}))
	old := addNodes(s, 2)
	for i, node := range old {
		s.Pod(fmt.Sprint("held", i), node, scene.Annotated("node-drainer/drain", "wait"))
	}

	c := s.StartCampaign(`{"groups": ["workers"], "then": "roll"}`)

	expectText(t, c.Fails("RollStopped"), "Auto Scaling failed its refresh")
	expect(t, len(calls(s, "autoscaling:StartInstanceRefresh")) == 1, "another refresh was started")
}

func TestADeployThatTakesACampaignsRightsAwayEndsItsRefresh(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"no rights": "", "observe mode": observeMode} {
		t.Run(name, func(t *testing.T) {
			s := scene.New(t, campaigning, booting)
			addNodes(s, 2)
			setAlarm := addAlarm(s, "5xx")
			c := s.StartCampaign(`{"groups": ["workers"], "then": "roll", "alarms": ["5xx"], "canaryWait": "1h"}`)
			c.Says("replaced 1 of 2 nodes")
			setAlarm("ALARM")
			c.Says("is firing")

			s.Update(settings)

			awaitRefresh(t, s, "Cancelled")
			s.Eventually("the group's processes are resumed", func() bool { return len(suspended(s, workers)) == 0 })
			expect(t, c.Ends().Status != "SUCCEEDED", "the campaign went on")
		})
	}
}

func TestAWindowThatClosesSuspendsARoll(t *testing.T) {
	s := scene.New(t, campaigning, booting)
	old := addNodes(s, 2)
	c := s.StartCampaign(`{"groups": ["workers"], "then": "roll", "canaryWait": "1h"}`)
	c.Says("replaced 1 of 2 nodes")

	s.Update(campaignRights + "drain: {windows: " + farWindow + "}")

	c.Says("and is paused outside drain.windows, until")
	expect(t, slices.Equal(suspended(s, workers), []string{"InstanceRefresh"}) && len(inService(s, old)) == 1, "the refresh can go on")
}
