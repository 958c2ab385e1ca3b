package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

const (
	nodeRole       = "arn:aws:iam::" + account.ID + ":role/node"
	campaignRights = "campaigns: {allow: [reboot, run, terminate], nodeRoles: ['" + nodeRole + "']}\n"
)

var (
	// It is days away, whenever the tests run.
	farWindow   = fmt.Sprintf("[{days: [%s], from: 22:00, to: 05:00}]", time.Now().AddDate(0, 0, 4).Weekday())
	campaigning = scene.Settings(campaignRights + "launch: {enabled: true}\npolicies: [{match: {group: db}, drain: {windows: " + farWindow + "}}]")
	// With no cluster named, the rights go by another tag.
	briefCampaigns = scene.Settings(campaignRights + "discoverClusters: true\nlaunch: {timeout: 30s}\ndrain: {keepServing: 10s, timeout: 5s}")
	zones          = []string{account.Region + "a", account.Region + "b", account.Region + "c"}
)

// discovering returns a scene with briefCampaigns, whose cluster has opted in.
func discovering(t *testing.T, options ...scene.Option) *scene.Scene {
	s := scene.New(t, append(options, briefCampaigns)...)
	s.Check(s.Account.CreateAccessEntry(sandbox.ClusterName, s.Stack.Outputs()["ClusterRoleArn"], account.Identity{Groups: []string{"node-drainer"}}))
	sweepUntil(s, "the group is hooked", func() bool { return len(hookNames(s, workers)) == 1 })
	return s
}

func tallyOf(t *testing.T, c scene.Drain) campaign.Tally {
	t.Helper()
	var document campaign.Document
	if err := json.Unmarshal([]byte(c.Succeeds().Output), &document); err != nil {
		t.Fatal(err)
	}
	return document.Tally
}

func isToGo(s *scene.Scene, node scene.Node) bool {
	return strings.Contains(fmt.Sprint(s.NodeObject(node).Spec.Taints), marks.TaintToGo)
}

// expectNoMarks is for a campaign that has succeeded, or been tidied up after.
func expectNoMarks(t *testing.T, s *scene.Scene, nodes ...scene.Node) {
	t.Helper()
	for _, node := range nodes {
		expectUntouched(t, s, node)
		expect(t, !isToGo(s, node) && !keptFromScaleDown(s, node), "node %s has the campaign's marks", node.Name)
	}
	groups := s.AWS("autoscaling", "describe-auto-scaling-groups", "--output=text", "--query=AutoScalingGroups[].[Tags[].Key,SuspendedProcesses]")
	expect(t, !strings.Contains(groups, marks.TagCampaign) && !strings.Contains(groups, "Health") && !strings.Contains(groups, "InstanceRefresh"),
		"a group is still held: %s", groups)
}

func awaitTidying(s *scene.Scene, nodes ...scene.Node) {
	s.Eventually("the campaign's marks are off", func() bool {
		return !slices.ContainsFunc(nodes, func(n scene.Node) bool { return s.NodeObject(n).Annotations[marks.AnnotationCampaign] != "" })
	})
}

func awaitNotice(s *scene.Scene, subject, text string) {
	s.Eventually("a notification "+subject+" says "+text, func() bool {
		return slices.ContainsFunc(notifications(s), func(n account.Notification) bool {
			return strings.Contains(n.Subject, subject) && strings.Contains(n.Message, text)
		})
	})
}

// addMixedWorkloads returns a check that none of them has suffered.
func addMixedWorkloads(t *testing.T, s *scene.Scene) (expectNoHarm func()) {
	s.GrantReplaceFirst()
	s.Deployment("single", 1)
	s.Deployment("web", 8)
	s.Budget("web", 2)
	s.Deployment("unbudgeted", 4)
	s.StatefulSet("db", 3)
	s.DaemonSet("agent")
	s.Expose("single", "web", "db")
	web, unbudgeted, db := s.LowestReady("web"), s.LowestReady("unbudgeted"), s.LowestReady("db")
	return func() {
		t.Helper()
		expect(t, s.Unserved("single")+s.Unserved("web")+s.Unserved("db") == 0, "a Service went unserved")
		expect(t, web() >= 6 && unbudgeted() >= 3 && db() >= 2, "the fewest Ready were %d of 8, %d of 4 and %d of 3", web(), unbudgeted(), db())
		ready := []int{s.ReadyPods("single"), s.ReadyPods("web"), s.ReadyPods("unbudgeted"), s.ReadyPods("db")}
		expect(t, slices.Equal(ready, []int{1, 8, 4, 3}), "in the end the workloads have %v Ready", ready)
	}
}

func TestAZoneIsEvacuatedAndBroughtBackWithNoRights(t *testing.T) {
	s := scene.New(t)
	ctl, stays := operator{t: t, s: s}, s.Node("stays", scene.InZone(zones[1]))
	nodes := []scene.Node{s.Node("a"), s.Node("b"), s.Node("c")}
	for i, node := range nodes {
		s.StatefulSet(fmt.Sprint("db", i), 1, scene.On(node))
	}
	zone := []string{"--group", workers, "--zone", zones[0]}
	drain := func(more ...string) []string { return slices.Concat([]string{"drain"}, zone, more) }
	ctl.exits(1, drain("--then", "reboot", "--yes")...).says("campaigns.allow does not list reboot", "campaigns: {allow: [reboot]}")
	expectText(t, s.StartCampaign(`{"groups": ["workers"], "then": "terminate"}`).Fails("CampaignRefused"), "allow: [terminate]", "Nothing was touched")
	ctl.exits(1, drain()...).says("--yes")
	ctl.exits(0, drain("--dry-run")...).says("3 nodes in 1 zone to be drained and left cordoned", "3 pods")
	expectNoMarks(t, s, nodes...)

	ctl.exits(0, drain("--parallel", "2", "--yes")...).says("started campaign stay-", "drained 3 of 3 nodes", "3 pods moved")

	for i, node := range nodes {
		expect(t, s.NodeObject(node).Spec.Unschedulable && !isToGo(s, node), "node %s should be cordoned, and no longer the campaign's", node.Name)
		app := fmt.Sprint("db", i)
		expect(t, len(s.Pods(app)) == 2 && len(s.PodsOn(stays, app)) == 1, "%s should have moved once, to the node that stays", app)
	}
	canary, second := s.Drain(nodes[0]).Now(), s.Drain(nodes[1]).Now()
	expect(t, canary.Stopped.Before(second.Started), "the second node did not wait for the canary")
	awaitNotice(s, "campaign ended", "drained 3 of 3 nodes")
	name := s.Campaigns(2)[1].Now().Name
	ctl.exits(0, "list").says(name, "campaign")
	ctl.exits(0, "show", name).says("SUCCEEDED", "drained 3 of 3 nodes")
	ctl.exits(0, "report").says(name, "drained 3 of 3 nodes")
	ctl.exits(1, "cancel", name).says("has ended")

	ctl.exits(0, append([]string{"restore"}, zone...)...).says("restored 3 of 3")
	expectNoMarks(t, s, nodes...)
}

func TestBadInputOfACampaignTouchesNothing(t *testing.T) {
	s := scene.New(t, campaigning)
	node := s.Node("a")
	for input, want := range map[string][2]string{
		`[]`:                             {"BadInput", "not a JSON object"},
		`{}`:                             {"BadInput", "no node is chosen"},
		`{"group": "workers"}`:           {"BadInput", `unknown key "group"`},
		`{"all": true, "cluster": "x"}`:  {"BadInput", "nowhere to go"},
		`{"zone": "z", "cluster": "x"}`:  {"BadInput", `does not serve cluster "x"`},
		`{"groups": ["wrokers"]}`:        {"CampaignRefused", `no Auto Scaling group "wrokers"`},
		`{"nodes": ["a", "nope"]}`:       {"CampaignRefused", "has no node"},
		`{"selector": "no=such"}`:        {"CampaignRefused", "no node matches"},
		`{"zone": "z", "alarms": ["x"]}`: {"AlarmMissing", "x"},
	} {
		expectText(t, s.StartCampaign("%s", input).Fails(want[0]), want[1], "Nothing was touched")
	}
	expectNoMarks(t, s, node)
}

func TestAFailedDrainFailsItsCampaignAndARedriveGoesOnWithTheRest(t *testing.T) {
	s := discovering(t)
	ctl, nodes := operator{t: t, s: s}, addNodes(s, 3)
	s.Node("stays", scene.InGroup("other"))
	s.StatefulSet("held", 1, scene.On(nodes[1]), scene.Annotated("node-drainer/drain", "wait"))
	expectText(t, s.StartCampaign(`{"groups": ["workers"]}`).Fails("BadInput"), `add "cluster": one of `+sandbox.ClusterName)

	c := s.StartCampaign(`{"cluster": %q, "groups": ["workers"]}`, sandbox.ClusterName)
	expectText(t, c.Fails("DrainFailed"), nodes[1].Name, "held-0", "redrive this execution", "drained 1 of 3 nodes")
	awaitNotice(s, "campaign failed", "held-0")
	awaitTidying(s, nodes...)
	expectNoMarks(t, s, nodes[2])
	ctl.exits(0, "list", "--failed").says(c.Now().Name, "DrainFailed")

	patchPod(t, s, "held-0", `{"metadata":{"annotations":{"node-drainer/drain":null}}}`)
	ctl.exits(0, "retry", c.Now().Name)
	tally := tallyOf(t, c)
	expect(t, tally.Done == 3 && len(s.Executions(nodes[0])) == 1, "the tally is %+v, or the first node was drained again", tally)
}

func TestWorkloadsThatDoNotLandStopACampaignAtItsCanary(t *testing.T) {
	// With no cluster named, drainctl goes by the tags of the first Nodes, which must be this scene's.
	s := discovering(t, scene.OwnCluster(scene.Checkout().Kubernetes()))
	nodes := addNodes(s, 2)
	s.StatefulSet("db", 1, scene.On(nodes[0]))
	crashFromNowOn(t, s, "db")

	operator{t: t, s: s}.exits(1, "drain", nodes[0].Name, nodes[1].Name, "--yes").says("WorkloadsNotLanded", "CrashLoopBackOff", "2 nodes left")

	expect(t, len(s.Executions(nodes[1])) == 0, "the second node was drained")
}

func TestANodeHasOneCampaignAndCancelReturnsItsBatch(t *testing.T) {
	s := scene.New(t, campaigning)
	ctl, nodes := operator{t: t, s: s}, addNodes(s, 3)
	s.Pod("held", nodes[0], scene.Annotated("node-drainer/drain", "wait"))
	first := s.StartCampaign(`{"nodes": [%q, %q]}`, nodes[0].Name, nodes[1].Name)
	s.Drain(nodes[0]).Says("is protected")
	name := first.Now().Name
	expect(t, isToGo(s, nodes[1]) && !isToGo(s, nodes[2]), "only the campaign's nodes should have the soft taint")

	second := s.StartCampaign(`{"nodes": [%q, %q]}`, nodes[1].Name, nodes[2].Name)
	expectText(t, second.Fails("NodeTaken"), "campaign "+name+" has node "+nodes[1].Name)
	ctl.exits(1, "drain", nodes[1].Name, nodes[2].Name, "--yes").says("campaign " + name + " has node")
	ctl.exits(1, "drain", nodes[0].Name).says("campaign " + name + " is draining")
	ctl.exits(0, "show", name).says("RUNNING", nodes[0].Name, "draining", "is protected")
	term := onTerminal(t, s, "drain", nodes[0].Name, nodes[1].Name)
	term.shows("is doing this already: following it")
	expect(t, isToGo(s, nodes[1]), "the second campaign's end took off the first one's marks")

	ctl.exits(0, "cancel", name).says("is stopped", "drained 0 of 2 nodes")

	expect(t, term.exitCode() == 1, "the drainctl that followed the campaign did not fail")
	expectNoMarks(t, s, nodes...)
}

func TestACampaignHeedsThePauseItsAlarmAndTheWindows(t *testing.T) {
	s := scene.New(t, campaigning)
	addGroups(s, "db")
	ctl, waits, goes := operator{t: t, s: s}, s.Node("a", scene.InGroup("db")), addNodes(s, 2)
	setAlarm := addAlarm(s, "5xx")
	ctl.exits(0, "pause", "--reason", "freeze", "--group", workers)

	c := s.StartCampaign(`{"groups": ["db", "workers"], "alarms": ["5xx"], "soak": "3s"}`)
	c.Says("freeze")
	setAlarm("ALARM")
	ctl.exits(0, "resume", "--group", workers)
	c.Says(`paused while alarm "5xx" is firing`)
	expect(t, len(s.Executions(goes[0])) == 0, "a drain was started behind a closed gate")
	setAlarm("OK")

	// The node that comes first holds up none whose window is open.
	c.Says("drained 2 of 3 nodes; paused outside drain.windows, until")
	soaked := s.Drain(goes[1]).Now().Started.Sub(s.Drain(goes[0]).Now().Stopped)
	expect(t, soaked >= 3*time.Second && len(s.Executions(waits)) == 0, "the soak took %s, or a drain began outside its window", soaked)

	s.Destroy()
	expectNoMarks(t, s, waits)
}

func addAlarm(s *scene.Scene, name string) (set func(state string)) {
	s.AWS("cloudwatch", "put-metric-alarm", "--alarm-name", name, "--evaluation-periods", "1", "--comparison-operator", "GreaterThanThreshold")
	return func(state string) {
		s.AWS("cloudwatch", "set-alarm-state", "--alarm-name", name, "--state-value", state, "--state-reason", "a test")
	}
}

func TestNodesThatGoOrAreSkippedBeforeTheirTurnArePassedBy(t *testing.T) {
	s := scene.New(t, campaigning)
	first, spot, skipped, last := s.Node("a"), s.Node("b", scene.Spot()), s.Node("c"), s.Node("d")
	s.Node("stays", scene.InGroup("other"))
	s.StatefulSet("held", 1, scene.On(first), scene.Annotated("node-drainer/drain", "wait"))
	c := s.StartCampaign(`{"groups": ["workers"], "then": "reboot"}`)
	s.Drain(first).Says("is protected")

	_, err := s.Account.InterruptSpot(spot.InstanceID, account.Interruption{})
	s.Check(err)
	s.Drain(spot).Succeeds()
	patchNode(t, s, skipped, `{"metadata": {"annotations": {"`+marks.AnnotationSkip+`": "true"}}}`)
	patchPod(t, s, "held-0", `{"metadata":{"annotations":{"node-drainer/drain":null}}}`)

	tally := tallyOf(t, c)
	reboots := func(n scene.Node) int { return len(s.Account.Instance(n.InstanceID).Reboots) }
	expect(t, tally.Done == 2 && tally.Passed == 2 && reboots(first) == 1 && reboots(last) == 1 && reboots(spot)+reboots(skipped) == 0, "%+v", tally)
	expect(t, s.NodeObject(spot).Spec.Unschedulable && !isToGo(s, skipped), "the spot node is back in service, or the skipped one marked")
}

func TestTheScheduleTakesOffWhatAStoppedCampaignHasLeft(t *testing.T) {
	s := discovering(t)
	nodes := addNodes(s, 2)
	operator{t: t, s: s}.exits(0, "pause", "--reason", "freeze")
	c := s.StartCampaign(`{"cluster": %q, "groups": ["workers"]}`, sandbox.ClusterName)
	c.Says("freeze")
	c.Stop()
	awaitTidying(s, nodes...)

	// So it would be had the event of its end been lost.
	claim := marks.CampaignClaim{Version: 1, Stack: s.Name, Campaign: c.Now().Name, Turn: marks.ToGo}
	text, err := json.Marshal(claim)
	s.Check(err)
	patchNode(t, s, nodes[0], fmt.Sprintf(`{"metadata": {"annotations": {%q: %q}}}`, marks.AnnotationCampaign, text))
	s.Check(s.Bus.FireSchedules(t.Context()))
	awaitTidying(s, nodes...)
}

// The test makes the first hand-over itself, with a history that is nearly full, so that the stack makes the second.
func TestACampaignGoesOnInANewExecutionUnderItsOldName(t *testing.T) {
	s := scene.New(t, campaigning)
	ctl, nodes := operator{t: t, s: s}, addNodes(s, 2)
	s.Pod("held", nodes[0], scene.Annotated("node-drainer/drain", "wait"))
	first := s.StartCampaign(`{"groups": ["workers"]}`)
	s.Drain(nodes[0]).Says("is protected")
	first.Says("waits for its drain")
	name, document := first.Now().Name, campaign.Document{}
	for _, state := range first.Now().States {
		if state.Name == "StartBatch" {
			s.Check(json.Unmarshal([]byte(state.Output), &document))
		}
	}
	next := document.Successor(name)
	next.Steps = 1997
	input, err := json.Marshal(next)
	s.Check(err)
	_, err = s.StepFunctions.Start(s.CampaignMachineARN(), name+"_continued1", string(input))
	s.Check(err)
	s.Check(s.StepFunctions.Stop(first.ARN, "HandedOver", ""))

	third := s.Campaigns(3)[2]
	third.Says("waits for its drain")
	s.Check(s.Bus.FireSchedules(t.Context()))
	expect(t, isToGo(s, nodes[1]), "a hand-over was taken for the campaign's end")
	expectText(t, s.StartCampaign(`{"nodes": [%q]}`, nodes[1].Name).Fails("NodeTaken"), "campaign "+name+" has")
	ctl.exits(0, "show", name).says("RUNNING")
	patchPod(t, s, "held", `{"metadata":{"annotations":{"node-drainer/drain":"evict"}}}`)

	ctl.exits(0, "show", "--follow", name).says("campaign " + name + ": drained 2 of 2 nodes")
	expect(t, len(s.Executions(nodes[0])) == 1 && !strings.Contains(fmt.Sprint(notifications(s)), "campaign aborted"), "the hand-over was noticed")
}
