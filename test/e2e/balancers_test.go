package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// balancerZoo registers a node with one balancer of each kind that a drain must tell apart.
func balancerZoo(s *scene.Scene, options ...scene.NodeOption) scene.Node {
	const delay = 2 * time.Second
	ours := sandbox.ClusterTags(sandbox.ClusterName)
	groups := []account.TargetGroup{
		{Name: "tagged", Tags: ours, DeregistrationDelay: delay},
		{Name: "controller", Tags: map[string]string{"elbv2.k8s.aws/cluster": sandbox.ClusterName}, DeregistrationDelay: delay},
		{Name: "attached", DeregistrationDelay: delay},
		{Name: "listed", DeregistrationDelay: delay},
		{Name: "foreign", Tags: sandbox.ClusterTags("other")},
		{Name: "untagged"},
	}
	for _, group := range append(groups, account.TargetGroup{Name: "by-ip", TargetType: "ip", Tags: ours}, account.TargetGroup{Name: "elsewhere", VPC: "vpc-0fff", Tags: ours}) {
		s.Account.PutTargetGroup(group)
	}
	s.Account.PutClassicBalancer(account.ClassicBalancer{Name: "tagged-classic", Tags: ours, DrainingTimeout: delay})
	s.Account.PutClassicBalancer(account.ClassicBalancer{Name: "listed-classic", DrainingTimeout: delay})
	s.Check(s.Account.PutGroup(account.Group{Name: sandbox.GroupName, Tags: ours, TargetGroups: []string{"attached"}}))
	node := s.Node("a", append(options, scene.InClassicBalancers("tagged-classic", "listed-classic"))...)
	for _, group := range groups {
		s.Check(s.Account.RegisterTarget(group.Name, node.InstanceID, 30080, 30043))
	}
	return node
}

func stillRegistered(s *scene.Scene, node scene.Node) []string {
	var names []string
	for _, target := range s.Account.Targets(node.InstanceID) {
		if target.State == account.Registered {
			names = append(names, target.Balancer)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func TestEveryBalancerOfTheClusterIsLeftOnEveryPort(t *testing.T) {
	s := scene.New(t, bounded)
	node := balancerZoo(s)
	s.Check(s.Account.SetTargetHealth(node.InstanceID, "unhealthy.draining"))

	endsAs(t, s.Start(`{"instanceId": %q}`, node.InstanceID), drain.Drained)

	for _, target := range s.Account.Targets(node.InstanceID) {
		theirs := target.Balancer == "foreign" || target.Balancer == "untagged"
		expect(t, theirs && target.State == account.Registered || !theirs && target.State == account.Deregistered, "%+v", target)
	}
	asked := fmt.Sprint(calls(s, "DescribeTargetHealth"), calls(s, "DescribeTags"))
	expect(t, !strings.Contains(asked, "by-ip") && !strings.Contains(asked, "elsewhere"), "a group of another type or VPC was asked")
	patches := s.Requests("patch", "nodes")
	label := patches[slices.IndexFunc(patches, func(e cluster.AuditEntry) bool { return strings.Contains(string(e.Body), excludeLabel) })]
	expect(t, label.Time.Before(calls(s, ":Deregister")[0].Time), "the instance was deregistered before its Node was labelled")
}

func TestAnInvoluntaryDrainEvictsFirstAndThenLeavesEveryBalancer(t *testing.T) {
	s := scene.New(t, bounded)
	node := balancerZoo(s, scene.Spot())
	s.Pod("web", node)

	s.Send(spotEvent(node, time.Now()))
	endsAs(t, s.Drain(node), drain.Drained)

	for _, target := range s.Account.Targets(node.InstanceID) {
		theirs := target.Balancer == "foreign" || target.Balancer == "untagged"
		expect(t, theirs && target.State == account.Registered || !theirs && target.State == account.Deregistered, "%+v", target)
	}
	evicted := stoppedAt(s, "web")
	expect(t, evicted.Before(calls(s, "elasticloadbalancing")[0].Time), "balancers came before the first eviction")
	expect(t, evicted.Before(s.Requests("create", "events")[0].Time), "an Event came before the first eviction")
	expect(t, s.NodeObject(node).Labels[excludeLabel] == "true", "the Node is not labelled")
	expectText(t, reasons(t, s, "default", node.Name), "Cordoned")
}

func TestBalancersDrainWhileThePodsMove(t *testing.T) {
	s := scene.New(t)
	addTargetGroup(s, "web", 25*time.Second)
	node := s.Node("a", scene.InTargetGroups("web"))
	s.Pod("web", node)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	target, evicted := s.Account.Targets(node.InstanceID)[0], stoppedAt(s, "web")
	expect(t, target.DrainBegan.Before(evicted) && evicted.Before(target.DrainEnded), "evicted at %s, outside the draining: %+v", evicted, target)
	expect(t, len(calls(s, "DescribeTargetHealth")) == 3, "a known delay takes one look before, one after and Verify's, not %d", len(calls(s, "DescribeTargetHealth")))
}

func TestALeadTimePutsDeregistrationFirst(t *testing.T) {
	s := scene.New(t, leading)
	node := s.Node("a", scene.InTargetGroups("web"))
	s.Pod("web", node)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	lead := stoppedAt(s, "web").Sub(s.Account.Targets(node.InstanceID)[0].DrainBegan)
	expect(t, lead >= 6*time.Second, "the pod was evicted %s after deregistration", lead)
}

func TestASpotDrainWithTimeToSpareHonoursTheLeadTime(t *testing.T) {
	s := scene.New(t, leading)
	roomy, late := s.Node("a", scene.Spot(), scene.InTargetGroups("web")), s.Node("b", scene.Spot(), scene.InTargetGroups("web"))
	s.Pod("roomy", roomy)
	s.Pod("late", late)

	interrupt(s, roomy, "terminate", account.Notice)
	interrupt(s, late, "terminate", 45*time.Second)
	drainFor(s, roomy, "spot").Succeeds()
	drainFor(s, late, "spot").Succeeds()

	lead := stoppedAt(s, "roomy").Sub(s.Account.Targets(roomy.InstanceID)[0].DrainBegan)
	expect(t, lead >= 6*time.Second, "the pod was evicted %s after deregistration", lead)
	expect(t, stoppedAt(s, "late").Before(s.Account.Targets(late.InstanceID)[0].DrainBegan), "a pod with no time to spare waited for the balancer")
}

func TestTheOnlyNodeOfALocalNodePortStaysInItsTargetGroup(t *testing.T) {
	s := scene.New(t)
	node, _ := s.Node("a", scene.InTargetGroups("web")), s.Node("b", scene.InTargetGroups("web"))
	blockedApp(s, "gateway", node)
	s.Service("gateway", corev1.ServiceExternalTrafficPolicyLocal)
	_, err := s.Kube.CoreV1().Services(s.Namespace).Patch(t.Context(), "gateway", types.MergePatchType,
		[]byte(`{"spec":{"type":"NodePort"}}`), metav1.PatchOptions{})
	s.Check(err)

	s.ScaleIn(node)
	s.Drain(node).Says("blocked by budget")
	expect(t, len(stillRegistered(s, node)) == 1, "the node left its target group while it had the last pod")

	s.Budget("gateway", 1)
	endsAs(t, s.Drain(node), drain.Drained)
}

func TestAnExclusionLabelOfFalseIsOverriddenAndPutBack(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.InTargetGroups("web"), scene.NodeLabel(excludeLabel, "false"))

	endsAs(t, s.Start(`{"instanceId": %q}`, node.InstanceID), drain.Drained)
	expect(t, s.NodeObject(node).Labels[excludeLabel] == "true", "the cloud provider would register the node again")

	patchNode(t, s, node, uncordon)
	sweepUntil(s, "our marks are gone", func() bool { return s.NodeObject(node).Labels["node-drainer/draining"] == "" })
	expect(t, s.NodeObject(node).Labels[excludeLabel] == "false" && len(stillRegistered(s, node)) == 1, "the node is not as it was")
}

func TestATargetThatTheControllerDeregistersIsNotPolled(t *testing.T) {
	s := scene.New(t, heedless, scene.Tuned(func(o *sandbox.Options) { o.DeregistrationDelay = 40 * time.Second }))
	s.RunBalancerController()
	node := s.Node("a", scene.InTargetGroups("web"))
	firstLook := newGate()
	left := leftAtRelease(t, s, node, func(call account.Call) account.Fault {
		if call.Action == "elasticloadbalancing:DescribeTargetHealth" {
			firstLook.pass(t)
		}
		return account.Fault{}
	})

	s.ScaleIn(node)
	firstLook.meanwhile(s, func() {
		s.Eventually("the controller has got there first", func() bool { return len(stillRegistered(s, node)) == 0 })
	})
	endsAs(t, s.Drain(node), drain.Drained)

	expectLeft(t, left)
	looks := strings.Count(fmt.Sprint(tasksOf(s.Drain(node).Now())), "CheckELB")
	expect(t, len(calls(s, "DeregisterTargets")) == 0 && looks <= 3, "we deregistered %d times, and looked %d times", len(calls(s, "DeregisterTargets")), looks)
}

func TestTheLastLocalEndpointsMoveBeforeTheNodeLeavesItsBalancers(t *testing.T) {
	lastLocalEndpointsStory(t, scene.New(t))
}

// Kubernetes 1.29 cannot select Services by their type.
func TestTheLastLocalEndpointsMoveFirstOnTheOldestKubernetes(t *testing.T) {
	lastLocalEndpointsStory(t, scene.New(t, scene.OwnCluster(scene.Checkout().OldestKubernetes())))
}

func lastLocalEndpointsStory(t *testing.T, s *scene.Scene) {
	node, alsoLeaving, _ := s.Node("a", scene.InTargetGroups("ingress")), s.Node("b"), s.Node("spare")
	s.Pod("twin", alsoLeaving)
	patchPod(t, s, "twin", `{"metadata":{"labels":{"app":"ingress"}}}`)
	patchNode(t, s, alsoLeaving, cordon)
	s.Deployment("ingress", 1, scene.On(node), scene.Annotated("node-drainer/drain", "wait"))
	s.Service("ingress", corev1.ServiceExternalTrafficPolicyLocal)
	s.Eventually("both pods are endpoints", func() bool {
		list, err := s.Kube.DiscoveryV1().EndpointSlices(s.Namespace).List(t.Context(), metav1.ListOptions{})
		text, _ := json.Marshal(list)
		return err == nil && strings.Count(string(text), `"ready":true`) == 2
	})

	s.ScaleIn(node)
	s.Drain(node).Says("the node has the last ready endpoints of service " + s.Namespace + "/ingress")
	s.Drain(node).Says("is protected by")
	_, labelled := s.NodeObject(node).Labels[excludeLabel]
	expect(t, !labelled && len(stillRegistered(s, node)) == 1, "the node left its balancer while only a cordoned node had another endpoint")

	patchPod(t, s, s.PodsOn(node, "ingress")[0].Name, unhold)
	endsAs(t, s.Drain(node), drain.Drained)
	expect(t, s.Account.Targets(node.InstanceID)[0].DrainBegan.After(stoppedAt(s, "ingress")), "the node left its balancer before the pod moved")
}

func TestLocalEndpointsOnAnotherNodeLetItLeaveAtOnce(t *testing.T) {
	s := scene.New(t)
	node, _ := s.Node("a", scene.InTargetGroups("ingress")), s.Node("b", scene.InTargetGroups("ingress"))
	s.DaemonSet("ingress")
	s.Service("ingress", corev1.ServiceExternalTrafficPolicyLocal)
	s.Pod("web", node)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	expect(t, s.Account.Targets(node.InstanceID)[0].DrainBegan.Before(stoppedAt(s, "web")), "deregistration waited for no reason")
}

func TestAnInstanceThatIsRegisteredAgainIsDeregisteredAgain(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.InTargetGroups("web"), scene.InClassicBalancers("legacy"))
	s.Pod("held", node, scene.Annotated("node-drainer/drain", "wait"))
	// So late in its step, CheckELB must ask whether the execution still runs before it deregisters.
	left := leftAtRelease(t, s, node, func(call account.Call) account.Fault {
		if strings.Contains(call.Role, "checkelb") && strings.HasSuffix(call.Action, "DescribeInstanceHealth") {
			return account.Fault{Delay: 2 * time.Second}
		}
		return account.Fault{}
	})
	s.ScaleIn(node)
	s.Drain(node).Says("deregistered from 2")

	s.Check(s.Account.RegisterTarget("web", node.InstanceID))
	s.Check(s.Account.RegisterWithClassic("legacy", node.InstanceID))
	patchPod(t, s, "held", unhold)
	endsAs(t, s.Drain(node), drain.Drained)

	expectLeft(t, left)
}

func TestAThrottledCallIsNeverReadAsDeregistered(t *testing.T) {
	s := scene.New(t, bounded)
	node := s.Node("a", scene.InTargetGroups("web"))
	s.Account.SetFaults(func(call account.Call) account.Fault {
		if strings.HasSuffix(call.Action, "DescribeTargetHealth") && !strings.Contains(call.Role, "deregister") {
			return account.Fault{Fail: account.Throttle}
		}
		return account.Fault{}
	})

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Incomplete)

	expectText(t, receipt.Skipped[0], "loadBalancers.maxWait (30s) was reached while web still had the instance")
}

func TestFiveHundredTargetGroupsAreAskedOnceEach(t *testing.T) {
	s := scene.New(t)
	s.Patience = 6 * time.Minute
	addTargetGroups(s, 500)
	node := s.Node("a", scene.InTargetGroups("group-007", "group-493"))
	s.Pod("web", node)
	left := leftAtRelease(t, s, node)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	expectLeft(t, left)
	asked := map[string]int{}
	for _, call := range calls(s, "DescribeTargetHealth") {
		group := regexp.MustCompile(`group-\d+`).FindString(fmt.Sprint(call.Params))
		if !strings.Contains(call.Role, "deregister") {
			expect(t, group == "group-007" || group == "group-493", "a poll asked %s", group)
		} else if asked[group]++; asked[group] > 1 {
			t.Errorf("discovery asked %s again", group)
		}
	}
	expect(t, len(asked) == 500, "discovery asked %d groups", len(asked))
	health := calls(s, "DescribeTargetHealth")
	expect(t, stoppedAt(s, "web").Before(health[250].Time), "eviction waited for discovery")
	expectHalfOfTheAllowance(t, s)
}

func TestDrainsShareHalfOfTheBalancerAllowance(t *testing.T) {
	s := scene.New(t)
	addTargetGroups(s, 30)
	var nodes []scene.Node
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		nodes = append(nodes, s.Node(name, scene.InTargetGroups("group-029")))
	}

	for _, node := range nodes {
		s.ScaleIn(node)
	}
	for _, node := range nodes {
		endsAs(t, s.Drain(node), drain.Drained)
	}

	expectHalfOfTheAllowance(t, s)
}

// With the load balancer controller's instance mode, every target group holds every node.
func TestMoreBalancersThanTheDocumentListsAreAllWaitedFor(t *testing.T) {
	s := scene.New(t)
	names := addTargetGroups(s, 54)
	addTargetGroup(s, names[53], 35*time.Second)
	node := s.Node("a", scene.InTargetGroups(names...))
	left := leftAtRelease(t, s, node)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	expectLeft(t, left)
}

func addTargetGroups(s *scene.Scene, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprintf("group-%03d", i))
		addTargetGroup(s, names[i], 5*time.Second)
	}
	return names
}

// expectHalfOfTheAllowance runs the calls through a bucket of half the size and rate of ELB's.
func expectHalfOfTheAllowance(t *testing.T, s *scene.Scene) {
	t.Helper()
	describes := calls(s, "elasticloadbalancing:Describe")
	tokens, last := 20.0, describes[0].Time
	for i, call := range describes {
		tokens, last = min(20, tokens+5*call.Time.Sub(last).Seconds())-1, call.Time
		if tokens < 0 || call.ErrorCode == "Throttling" {
			t.Fatalf("call %d of %d went over half of the allowance", i+1, len(describes))
		}
	}
}
