package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestNoticesDrainInstancesInNoGroup(t *testing.T) {
	s := scene.New(t)
	fleet, reserved := s.Node("fleet", scene.Ungrouped(), scene.Spot()), s.Node("reserved", scene.Ungrouped())
	s.Pod("on-fleet", fleet)
	blockedApp(s, "on-reserved", reserved, scene.Grace(time.Hour))

	// One after the other, or the Deployment's next pod could land on the spot instance.
	interrupt(s, fleet, "terminate", account.Notice)
	drainFor(s, fleet, "spot").Says("cordoned")
	_, err := s.Account.InterruptReservation(reserved.InstanceID, time.Time{})
	s.Check(err)

	expect(t, endsAs(t, drainFor(s, fleet, "spot"), drain.Drained).Evicted == 1, "the spot instance's pod was not evicted")
	expect(t, endsAs(t, drainFor(s, reserved, "capacityReservation"), drain.Drained).Forced == 1, "the reserved instance's pod was not forced")
}

func TestHibernationGivesNoNotice(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.Ungrouped())
	blockedApp(s, "ledger", node, scene.Grace(2*time.Second))

	s.Send(strings.Replace(spotEvent(node, time.Now()), "terminate", "hibernate", 1))

	expect(t, endsAs(t, s.Drain(node), drain.Drained).Forced == 1, "the pod was not forced")
	expect(t, !strings.Contains(fmt.Sprint(s.Drain(node).Now().States), "blocked by budget"), "the pod waited for its budget")
}

func TestATagChoosesEachGroupsAction(t *testing.T) {
	s := scene.New(t)
	addGroup(s, "cordoned", "node-drainer/events.rebalance", "Cordon")
	addGroup(s, "tainted", "node-drainer/events.rebalance", "taint")
	addGroup(s, "ignored", "node-drainer/events.termination", "ignore")
	s.Sweep()
	plain, cordoned := s.Node("plain", scene.Spot()), s.Node("cordoned", scene.InGroup("cordoned"), scene.Spot())
	tainted, ignored := s.Node("tainted", scene.InGroup("tainted"), scene.Spot()), s.Node("ignored", scene.InGroup("ignored"))
	s.Pod("calm", cordoned)
	blockedApp(s, "ledger", tainted)
	s.Pod("tolerant", tainted, scene.Tolerant())
	dropEvents(s, "State-change")

	s.Send(rawEvent("aws.ec2", "EC2 Instance Rebalance Recommendation", time.Now(), `{"instance-id":%q}`, plain.InstanceID))
	s.Check(s.Account.RecommendRebalance(cordoned.InstanceID))
	s.Check(s.Account.RecommendRebalance(tainted.InstanceID))

	endsAs(t, s.Drain(cordoned), drain.Cordoned)
	endsAs(t, s.Drain(tainted), drain.Drained)
	// Any sooner, and the moved pod could land on this node as it dies.
	s.ScaleIn(ignored)
	endsAs(t, s.Drain(ignored), drain.Ignored)
	s.Gone(tainted, "ledger")
	expect(t, len(s.Executions(plain)) == 0, "advice is ignored by default")
	expect(t, s.NodeObject(cordoned).Spec.Unschedulable && len(s.Requests("create", "pods/eviction")) == 0, "cordon and taint evict nothing")
	expectReleased(t, s, ignored, account.Continue)
	expect(t, !s.NodeObject(ignored).Spec.Unschedulable, "an ignored node was cordoned")
}

func TestTerminationFromTheConsoleFreesPodsVolumesAndTheNode(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Volume("data", time.Second)
	s.StatefulSet("db", 1, scene.Mounting("data"), scene.Grace(time.Hour))
	s.Budget("db", 0)
	other := s.Node("b")

	s.AWS("ec2", "terminate-instances", "--instance-ids", node.InstanceID)

	s.Eventually("the Node is deleted", func() bool {
		_, err := s.Kube.CoreV1().Nodes().Get(t.Context(), node.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	s.Eventually("the volume has moved", func() bool { return s.Attached("data", other) && !s.Attached("data", node) })
	for _, kind := range []string{"shutting-down", "terminated", "termination"} {
		drainFor(s, node, kind).Succeeds()
	}
	expectReleased(t, s, node, account.Continue)
}

func TestOnlyAFreshReadOfTerminatedFreesANode(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.Ungrouped())
	s.Pod("db", node)
	dropEvents(s, `"stopping"`, `"stopped"`)
	s.Check(s.Account.Stop(node.InstanceID))
	s.Eventually("the instance has stopped", func() bool { return s.Account.Instance(node.InstanceID).State == account.Stopped })

	s.Send(rawEvent("aws.ec2", "EC2 Instance State-change Notification", time.Now().Add(-25*time.Second), `{"instance-id":%q,"state":"terminated"}`, node.InstanceID))
	endsAs(t, s.Drain(node), drain.Incomplete)

	expect(t, !strings.Contains(fmt.Sprint(s.NodeObject(node).Spec.Taints), corev1.TaintNodeOutOfService), "a stopped machine was declared out of service")
	expect(t, len(stops(s, "db")) == 1 && !strings.Contains(string(stops(s, "db")[0].Body), `"gracePeriodSeconds":0`), "the pod should be stopped once, with grace")
}

func TestDeletingTheNodeIsASetting(t *testing.T) {
	s := scene.New(t, bounded)
	node := s.Node("a", scene.Ungrouped())
	s.Pod("db", node)

	s.Check(s.Account.Terminate(node.InstanceID))
	endsAs(t, drainFor(s, node, "terminated"), drain.Drained)

	s.Gone(node, "db")
	expectText(t, fmt.Sprint(s.NodeObject(node).Spec.Taints), corev1.TaintNodeOutOfService)
}

func TestMaintenanceDrainsAtItsLeadTimeUnlessWithdrawn(t *testing.T) {
	s := scene.New(t)
	first, second, spared := s.Node("a"), s.Node("b"), s.Node("c")
	s.Pod("web", first)
	leadTime := time.Now().Add(aWhile).Truncate(time.Second)
	schedule := func(instances ...string) string {
		arn, err := s.Account.ScheduleMaintenance(account.Maintenance{Instances: instances, Start: leadTime.Add(time.Hour)})
		s.Check(err)
		return arn
	}

	kept, withdrawn := schedule(first.InstanceID, second.InstanceID), schedule(spared.InstanceID)
	s.Drain(spared).Says("waiting until " + display.Stamp(leadTime))
	s.Check(s.Account.WithdrawMaintenance(withdrawn))
	s.Check(s.Account.RescheduleMaintenance(kept, leadTime.Add(time.Hour)))

	endsAs(t, s.Drain(first), drain.Drained)
	endsAs(t, s.Drain(second), drain.Drained)
	endsAs(t, s.Drain(spared), drain.Withdrawn)
	expect(t, !stoppedAt(s, "web").Before(leadTime), "the drain began before its lead time")
	expect(t, len(s.Executions(first)) == 1 && s.Account.Instance(first.InstanceID).State == account.Running, "one execution, and the instance runs on")
	expectUntouched(t, s, spared)

	s.Sweep()
	expect(t, s.NodeObject(first).Spec.Unschedulable, "the node came back before its maintenance")
	s.Check(s.Account.WithdrawMaintenance(kept))
	s.Sweep()
	expectUntouched(t, s, first)
}

func TestADrainByHand(t *testing.T) {
	s := scene.New(t)
	byID, byName, pasted := s.Node("a"), s.Node("b"), s.Node("c")

	for node, input := range map[scene.Node]string{
		byID:   fmt.Sprintf(`{"instanceId": %q}`, byID.InstanceID),
		byName: fmt.Sprintf(`{"cluster": "sandbox", "node": %q}`, byName.Name),
		pasted: spotEvent(pasted, time.Now()),
	} {
		receipt := endsAs(t, s.Start("%s", input), drain.Drained)
		expect(t, receipt.Node == node.Name && s.Account.Instance(node.InstanceID).State == account.Running, "receipt: %+v", receipt)
	}
	endsAs(t, s.Start(`{"Service": "AWS Auto Scaling", "Event": "autoscaling:TEST_NOTIFICATION"}`), drain.Ignored)
}

func TestDuplicatesCollapseAndLaterEventsDoNot(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	at := time.Now().Add(-5 * time.Second)

	s.Send(spotEvent(node, at))
	s.Send(spotEvent(node, at))
	s.Drain(node).Succeeds()
	s.Send(spotEvent(node, at))
	expect(t, len(s.Executions(node)) == 1, "duplicates started %d executions", len(s.Executions(node)))

	s.Send(spotEvent(node, time.Now()))
	s.Drains(node, 2)[1].Succeeds()
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	// In a shared cluster, a Node with Karpenter's label would change the plans of other tests.
	s := scene.New(t, scene.OwnCluster(scene.Checkout().Kubernetes()))
	s.Check(s.Account.PutGroup(account.Group{Name: "theirs", Tags: sandbox.ClusterTags("other")}))
	karpenterTags := sandbox.ClusterTags(sandbox.ClusterName)
	karpenterTags["karpenter.sh/nodepool"] = "default"
	for _, spec := range []account.InstanceSpec{{Group: "theirs"}, {Tags: karpenterTags}, {}} {
		instance, err := s.Account.AddInstance(spec)
		s.Check(err)
		s.Send(spotEvent(scene.Node{InstanceID: instance.ID}, time.Now()))
	}
	ours := s.Node("a")
	s.Send(hookEvent(ours, sandbox.GroupName, "backup", time.Now()))
	awaitSecondDeliveries(s, 3)
	started := slices.DeleteFunc(s.StepFunctions.Executions(), sandbox.RepeatsNotice)
	expect(t, len(started) == 0, "%d executions were started", len(started))

	labelled := s.Node("b", scene.NodeLabel("karpenter.sh/nodepool", "default"))
	s.Send(spotEvent(labelled, time.Now()))
	endsAs(t, s.Drain(labelled), drain.Ignored)
	s.Send(hookEvent(ours, sandbox.GroupName, s.Name, time.Now()))
	endsAs(t, s.Drain(ours), drain.Withdrawn)

	expectUntouched(t, s, labelled)
	expectUntouched(t, s, ours)
	expect(t, len(deadLetters(s)) == 0, "being left alone is no error")
}

func TestAnEventThatCannotBeReadOrDeliveredIsKept(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	unreadable := rawEvent("aws.ec2", "EC2 Spot Instance Interruption Warning", time.Now(), `{"instance-id":42}`)
	s.Send(unreadable)
	_, err := s.Account.Revoke(roleOf(s, "dispatch"), "states:StartExecution")
	s.Check(err)
	undeliverable := spotEvent(node, time.Now())
	s.Send(undeliverable)

	kept := deadLetters(s)
	if len(kept) != 2 || kept[0].Body != unreadable || kept[1].Body != undeliverable {
		t.Fatalf("the dead-letter queue holds %+v", kept)
	}
	expectText(t, fmt.Sprint(kept[0].Attributes), "instance-id cannot be number")
}

func deadLetters(s *scene.Scene) []account.Message {
	return s.Account.Messages(s.Stack.Resources("AWS::SQS::Queue")[0].ARN())
}

func TestMaintenanceThatIsMovedInMidDrainOverridesNoBudget(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	blockedApp(s, "ledger", node)
	arn, err := s.Account.ScheduleMaintenance(account.Maintenance{Instances: []string{node.InstanceID}, Start: time.Now().Add(10 * time.Minute)})
	s.Check(err)
	s.Drain(node).Says("blocked by budget")

	nextWeek := time.Now().Add(7 * 24 * time.Hour).Truncate(time.Second)
	s.Check(s.Account.RescheduleMaintenance(arn, nextWeek))
	s.Drain(node).Says("the maintenance window opens at " + display.Stamp(nextWeek))
	s.Sweep()

	expectUntouched(t, s, node)
	expect(t, len(stops(s, "ledger")) == 0, "the budget was overridden")
}
