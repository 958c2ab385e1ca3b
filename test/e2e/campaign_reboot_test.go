package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// A group replaces an instance that is down for as long as these reboots take.
var slowReboots = scene.Tuned(func(o *sandbox.Options) { o.Account.RebootTime, o.Account.UnhealthyAfter = 3*time.Second, time.Second })

func TestTwelveNodesInThreeZonesRebootAndNobodyNotices(t *testing.T) {
	s := scene.New(t, campaigning, booting, slowReboots)
	var nodes []scene.Node
	for i := range 12 {
		nodes = append(nodes, s.Node(fmt.Sprintf("n%02d", i), scene.InZone(zones[i%3])))
	}
	expectNoHarm := addMixedWorkloads(t, s)

	operator{t: t, s: s}.exits(0, "drain", "--group", workers, "--then", "reboot", "--parallel", "25%", "--yes").says(
		"12 nodes in 3 zones to be drained and rebooted", "1 first, and then up to 3 of one zone", "rebooted 12 of 12 nodes", "0 forced; 0 outages")

	expectNoHarm()
	expectNoMarks(t, s, nodes...)
	for _, node := range nodes {
		instance, drained := s.Account.Instance(node.InstanceID), s.Drain(node).Now()
		if len(instance.Reboots) != 1 || instance.LifecycleState != "InService" || instance.Reboots[0].Before(drained.Stopped) {
			t.Fatalf("node %s was not rebooted once, after its drain, and kept: %+v", node.Name, instance)
		}
		together := slices.DeleteFunc(slices.Clone(nodes), func(other scene.Node) bool {
			began := s.Drain(other).Now().Started
			return began.Before(drained.Started) || began.After(instance.Reboots[0])
		})
		otherZone := slices.ContainsFunc(together, func(n scene.Node) bool { return s.Account.Instance(n.InstanceID).Zone != instance.Zone })
		expect(t, len(together) <= 3 && !otherZone, "node %s went with %v", node.Name, together)
	}
}

func TestADocumentRunsOnTheDrainedNodeAndItsFailureIsRedriven(t *testing.T) {
	s := scene.New(t, campaigning, slowReboots)
	ctl, nodes := operator{t: t, s: s}, addNodes(s, 2)
	// It stays through the reboot, as it would through AWS's own.
	s.Pod("bare", nodes[1])
	s.Account.PutDocument(account.Document{Name: account.PatchDocument, Fails: true})

	ctl.exits(1, "drain", "--group", workers, "--then", "reboot", "--run", account.PatchDocument, "--yes").says(
		"DocumentFailed", "which stays cordoned", "list-command-invocations", "rebooted 0 of 2 nodes")
	expect(t, len(s.Account.Instance(nodes[0].InstanceID).Reboots) == 0 && s.NodeObject(nodes[0]).Spec.Unschedulable, "the node went on regardless")

	s.Account.PutDocument(account.Document{Name: account.PatchDocument})
	expect(t, tallyOf(t, s.Campaigns(1)[0].Redrive()).Done == 2, "not all were rebooted")

	for i, node := range nodes {
		commands, reboots := s.Account.Commands(node.InstanceID), s.Account.Instance(node.InstanceID).Reboots
		last := commands[len(commands)-1]
		expect(t, len(commands) == 2-i && len(reboots) == 1 && last.Ended.Before(reboots[0]), "%s had %+v and reboots at %v", node.Name, commands, reboots)
		expectText(t, fmt.Sprint(last.Parameters), "Operation:[Install]", "RebootOption:[NoReboot]")
	}
	expect(t, len(stops(s, "bare")) == 0, "the pod with no controller was destroyed")
	expectNoMarks(t, s, nodes...)
}

func TestANodeThatDoesNotComeBackStopsTheCampaign(t *testing.T) {
	s := discovering(t)
	nodes := addNodes(s, 2)
	s.Check(s.Account.SetBootFails(nodes[0].InstanceID, true))

	c := s.StartCampaign(`{"cluster": %q, "groups": ["workers"], "then": "reboot"}`, sandbox.ClusterName)
	expectText(t, c.Fails("NodeNotBack"), nodes[0].Name+" is not back 30s after its reboot", "get-console-output")
	awaitTidying(s, nodes...)
	expect(t, len(s.Executions(nodes[1])) == 0 && s.NodeObject(nodes[0]).Spec.Unschedulable, "the campaign went on, or uncordoned the dead node")

	s.Check(s.Account.SetBootFails(nodes[0].InstanceID, false))
	expect(t, tallyOf(t, c.Redrive()).Done == 2, "not all were rebooted")
	expect(t, len(s.Account.Instance(nodes[0].InstanceID).Reboots) == 1, "the node that had come back was rebooted again")
	expectNoMarks(t, s, nodes...)
}

func TestANodeThatWasUncordonedForAWhileIsDrainedAgainBeforeItsReboot(t *testing.T) {
	s := scene.New(t, campaigning)
	node, _ := s.Node("a"), s.Node("b")
	s.Account.PutDocument(account.Document{Name: account.PatchDocument, Takes: aWhile})
	c := s.StartCampaign(`{"nodes": [%q], "then": "reboot", "run": "AWS-RunPatchBaseline"}`, node.Name)
	c.Says("to end")

	patchNode(t, s, node, `{"spec": {"unschedulable": false}}`)
	s.StatefulSet("db", 1, scene.On(node))
	patchNode(t, s, node, `{"spec": {"unschedulable": true}}`)

	c.Succeeds()
	reboots := s.Account.Instance(node.InstanceID).Reboots
	expect(t, len(reboots) == 1 && stoppedAt(s, "db").Before(reboots[0]), "the node was rebooted under a pod")
	expect(t, len(s.Account.Commands(node.InstanceID)) == 1, "the document ran again")
}

func TestOnlyTheActionsRoleMayRebootAndOnlyTheClustersInstances(t *testing.T) {
	s := scene.New(t, campaigning)
	for _, granted := range s.Account.Grants() {
		if slices.Contains([]string{"ec2:RebootInstances", "ssm:SendCommand", "autoscaling:StartInstanceRefresh"}, granted.Action) {
			expectText(t, granted.Role, "campaignaction")
		}
	}
	untagged, err := s.Account.AddInstance(account.InstanceSpec{})
	s.Check(err)
	node := s.Join(untagged, "a")
	expectText(t, s.StartCampaign(`{"nodes": [%q], "then": "reboot"}`, node.Name).Fails("CampaignRefused"), "has no cluster tag")
	expectUntouched(t, s, node)
}

func TestARebootUndoesNoEvacuationAndBreaksNoBarePodsBudget(t *testing.T) {
	s := discovering(t)
	ctl, away, budgeted := operator{t: t, s: s}, s.Node("a"), s.Node("b")
	ctl.exits(0, "drain", away.Name)
	s.Pod("bare", budgeted)
	s.Apply(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: bare, namespace: %s},
  spec: {minAvailable: 1, selector: {matchLabels: {app: bare}}}}`, s.Namespace)

	ctl.exits(1, "drain", "--group", workers, "--then", "reboot", "--cluster", sandbox.ClusterName, "--yes").says(
		away.Name+" is passed by: it was drained by hand", "DrainFailed", "/bare has no controller")

	reboots := slices.Concat(s.Account.Instance(away.InstanceID).Reboots, s.Account.Instance(budgeted.InstanceID).Reboots)
	expect(t, len(reboots) == 0 && s.NodeObject(away).Spec.Unschedulable, "a node was rebooted, or the drained one is back in service")
}

// The Node's new boot ID may be of the first reboot, with the second still to come.
func TestANodeWhoseRebootMayHaveBeenAskedForTwiceStaysCordonedForAWhile(t *testing.T) {
	s := scene.New(t, campaigning)
	node := s.Node("a")
	s.Account.SetFaults(func(call account.Call) (fault account.Fault) {
		if call.Action == "ec2:RebootInstances" {
			fault = account.Fault{Fail: account.ServerError, AfterEffect: true}
		}
		return fault
	})
	c := s.StartCampaign(`{"nodes": [%q], "then": "reboot"}`, node.Name)
	c.Says("RebootInstances")
	s.Account.SetFaults(nil)

	c.Says("whether it is rebooted a second time")

	expect(t, s.NodeObject(node).Spec.Unschedulable && slices.Contains(suspended(s, workers), "HealthCheck"),
		"the node is back in service, or its group could replace it")
}
