package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// slowStart outlasts a pod's exit, so that a drain which does not wait leaves a gap.
var slowStart = scene.ReadyAfter(5 * time.Second)

func expectServed(t *testing.T, s *scene.Scene, apps ...string) {
	t.Helper()
	for _, app := range apps {
		expect(t, s.Unserved(app) == 0, "%s went unserved for %s", app, s.Unserved(app))
	}
}

// replace has the group terminate an instance and keep its desired capacity.
func replace(t *testing.T, s *scene.Scene, node scene.Node) {
	_, err := autoscaling.NewFromConfig(s.AWSConfig()).TerminateInstanceInAutoScalingGroup(t.Context(),
		&autoscaling.TerminateInstanceInAutoScalingGroupInput{InstanceId: &node.InstanceID, ShouldDecrementDesiredCapacity: new(false)})
	s.Check(err)
}

func patchDeployment(t *testing.T, s *scene.Scene, name, patch string) {
	t.Helper()
	_, err := s.Kube.AppsV1().Deployments(s.Namespace).Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	s.Check(err)
	s.Eventually("Deployment "+name+" has seen its change", func() bool {
		deployment, err := s.Kube.AppsV1().Deployments(s.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		return err == nil && deployment.Status.ObservedGeneration == deployment.Generation
	})
}

func TestTheLastReplicaStaysUntilAnotherIsReadyAndASingleOneIsNamed(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Deployment("web", 2, slowStart)
	s.StatefulSet("db", 2, slowStart)
	s.Deployment("single", 1, slowStart, scene.Annotated("node-drainer/replace-first", "false"))
	s.Expose("web", "db", "single")
	s.Node("b")

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectServed(t, s, "web", "db")
	expect(t, s.Unserved("single") > 0, "the witness saw no gap where there must be one")
	expect(t, fmt.Sprint(receipt.Outages) == "[Deployment "+s.Namespace+"/single: it has one replica]", "the receipt names the outages %q", receipt.Outages)
	expect(t, receipt.Seconds.KeepServing > 0 && receipt.StoppedWaiting == "", "receipt: %+v", receipt)
}

func TestWithKeepServingOffAllReplicasGoAtOnceAndTheReceiptSaysSo(t *testing.T) {
	s := scene.New(t, heedless, scene.Booting(time.Hour))
	node := s.Node("a")
	s.Deployment("web", 2)
	s.Expose("web")

	replace(t, s, node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expect(t, s.Unserved("web") > 0, "the witness saw no gap where there must be one")
	expectText(t, fmt.Sprint(receipt.Outages), "web: drain.keepServing is 0s")
	expectText(t, receipt.NoRoom, "no room for "+s.Namespace+"/web-", "nodes are available")
}

func TestNodesThatDrainTogetherLeaveEachWorkloadAReplica(t *testing.T) {
	s := scene.New(t)
	nodes, apps := []scene.Node{s.Node("a"), s.Node("b"), s.Node("c")}, []string{"api", "web", "auth"}
	for _, app := range apps {
		s.Deployment(app, 3, slowStart, func(p *corev1.PodTemplateSpec) {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule,
				LabelSelector: &metav1.LabelSelector{MatchLabels: p.Labels}, NodeTaintsPolicy: new(corev1.NodeInclusionPolicyHonor),
			}}
		})
	}
	s.Expose(apps...)
	s.Node("spare")

	for _, node := range nodes {
		s.Check(s.Account.ScaleIn(node.InstanceID))
	}
	for _, node := range nodes {
		receipt := endsAs(t, s.Drain(node), drain.Drained)
		expect(t, receipt.Evicted == len(apps) && len(receipt.Outages) == 0, "receipt: %+v", receipt)
	}
	expectServed(t, s, apps...)
}

// The first drain has found the other replica's node schedulable, and its eviction is still on its way.
func TestADrainDoesNotCountOnAReplicaThatAnEarlierOneIsEvicting(t *testing.T) {
	s := scene.New(t)
	first := s.Node("a")
	s.Deployment("web", 1, slowStart)
	patchNode(t, s, first, cordon)
	second := s.Node("b")
	patchDeployment(t, s, "web", `{"spec":{"replicas":2}}`)
	s.Eventually("both replicas are Ready", func() bool { return s.ReadyPods("web") == 2 })
	s.Expose("web")
	s.Node("spare")
	g := holdFirstEviction(t, s, "web")

	s.ScaleIn(first)
	g.meanwhile(s, func() {
		s.ScaleIn(second)
		s.Drain(second).Says("is the last Ready replica")
	})

	endsAs(t, s.Drain(first), drain.Drained)
	endsAs(t, s.Drain(second), drain.Drained)
	expectServed(t, s, "web")
}

func TestAnOldRevisionsLastPodStaysThroughARollout(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Deployment("web", 2, scene.Labelled("version", "1"))
	s.Expose("web")
	patchNode(t, s, node, cordon)
	s.Node("b")
	patchDeployment(t, s, "web", `{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":1,"maxSurge":0}},
		"template":{"metadata":{"labels":{"version":"2"},"annotations":{"sandbox/ready-after":"1h"}}}}}`)
	s.Eventually("one old pod is left", func() bool { return s.ReadyPods("web") == 1 })

	s.ScaleIn(node)
	s.Drain(node).Says("is the last Ready replica of its Deployment")
	patchDeployment(t, s, "web", `{"spec":{"template":{"metadata":{"annotations":{"sandbox/ready-after":"1s"}}}}}`)

	endsAs(t, s.Drain(node), drain.Drained)
	expectServed(t, s, "web")
}

// useless keeps the cluster from looking as if it were being shut down, and takes none of the scene's pods.
func useless(s *scene.Scene) { s.Node("useless", scene.NodeLabel("sandbox/scene", "none")) }

func TestNoTimerTakesALastReplica(t *testing.T) {
	s := scene.New(t, briefKeep)
	node := s.Node("a")
	s.StatefulSet("db", 2)
	s.Expose("db")
	useless(s)

	s.ScaleIn(node)

	expectText(t, s.Drain(node).Fails("DrainBlocked"), "is the last Ready replica of its StatefulSet", "no room for")
	expect(t, time.Since(stops(s, "db")[0].Time) > 10*time.Second, "the drain did not wait for drain.keepServing and the timeout")
	expectServed(t, s, "db")
}

func TestAClusterCanBeShutDownForTheNight(t *testing.T) {
	s := scene.New(t, scene.OwnCluster(scene.Checkout().Kubernetes()))
	nodes := []scene.Node{s.Node("a"), s.Node("b")}
	s.StatefulSet("db", 4)

	for _, node := range nodes {
		s.ScaleIn(node)
	}

	var outages []string
	for _, node := range nodes {
		outages = append(outages, endsAs(t, s.Drain(node), drain.Drained).Outages...)
	}
	expectText(t, fmt.Sprint(outages), "StatefulSet "+s.Namespace+"/db")
}

func TestASpotDrainWaitsForAnotherReplica(t *testing.T) {
	s := scene.New(t)
	nodes := []scene.Node{s.Node("a", scene.Spot()), s.Node("b", scene.Spot())}
	s.StatefulSet("db", 2, slowStart)
	s.Expose("db")
	s.Node("spare")

	for _, node := range nodes {
		_, err := s.Account.InterruptSpot(node.InstanceID, account.Interruption{Action: "terminate"})
		s.Check(err)
	}

	for _, node := range nodes {
		expect(t, len(endsAs(t, s.Drain(node), drain.Drained).Outages) == 0, "a receipt names an outage")
	}
	expectServed(t, s, "db")
}

func TestWorkloadsWithNoBudgetKeepThePaceOfTheirRolloutsAcrossDrains(t *testing.T) {
	s := scene.New(t)
	nodes := []scene.Node{s.Node("a"), s.Node("b"), s.Node("c")}
	s.Deployment("web", 9, scene.ReadyAfter(2*time.Second))
	patchDeployment(t, s, "web", `{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":3}}}}`)
	s.StatefulSet("db", 3, scene.ReadyAfter(2*time.Second))
	s.Node("spare")
	web, db := s.LowestReady("web"), s.LowestReady("db")

	for _, node := range nodes {
		s.ScaleIn(node)
	}
	for _, node := range nodes {
		endsAs(t, s.Drain(node), drain.Drained)
	}

	expect(t, web() >= 6 && db() == 2, "at the worst, %d of 9 and %d of 3 pods were Ready", web(), db())
}

func TestAStalledRolloutHoldsNoDrainUp(t *testing.T) {
	s := scene.New(t)
	s.GrantReplaceFirst()
	node := s.Node("a")
	s.Deployment("web", 4)
	patchNode(t, s, node, cordon)
	s.Node("b")
	patchDeployment(t, s, "web", `{"spec":{"progressDeadlineSeconds":3,"template":{"metadata":{"annotations":{"sandbox/crash-loop":"true"}}}}}`)
	s.Eventually("the rollout has given up", func() bool {
		deployment, err := s.Kube.AppsV1().Deployments(s.Namespace).Get(t.Context(), "web", metav1.GetOptions{})
		return err == nil && strings.Contains(fmt.Sprint(deployment.Status.Conditions), "ProgressDeadlineExceeded") && s.ReadyPods("web") == 3
	})
	lowest := s.LowestReady("web")

	s.ScaleIn(node)

	receipt := endsAs(t, s.Drain(node), drain.Drained)
	expect(t, lowest() == 3 && receipt.ReplacedFirst == 3, "at the worst %d pods were Ready, and the receipt is %+v", lowest(), receipt)
}

func TestAPreviewIsNoReplicaOfTheActiveRevision(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	revision := func(app string, replicas int) {
		s.Apply(`apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: shop-%[1]s, namespace: %[2]s}
spec:
  replicas: %[3]d
  selector: {matchLabels: {rollout: shop, rollouts-pod-template-hash: %[1]s}}
  template:
    metadata:
      labels: {rollout: shop, rollouts-pod-template-hash: %[1]s, app: %[1]s}
      annotations: {sandbox/ready-after: 4s}
    spec: {nodeSelector: {sandbox/scene: %[4]s}, containers: [{name: app, image: app}]}`, app, s.Namespace, replicas, s.Name)
		s.Expose(app)
		s.Eventually("all pods of "+app+" are Ready", func() bool { return s.ReadyPods(app) == replicas })
	}
	revision("active", 2)
	patchNode(t, s, node, cordon)
	s.Node("b")
	revision("preview", 3)

	s.ScaleIn(node)

	expect(t, len(endsAs(t, s.Drain(node), drain.Drained).Outages) == 0, "the receipt names an outage")
	expectServed(t, s, "active")
}

func TestAReplicaCountsOnceItHasBeenReadyForMinReadySeconds(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Deployment("web", 2)
	patchDeployment(t, s, "web", `{"spec":{"minReadySeconds":8}}`)
	s.Node("b")

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	evictions := stops(s, "web")
	expect(t, evictions[1].Time.Sub(evictions[0].Time) > 7*time.Second, "the last replica was kept for %s", evictions[1].Time.Sub(evictions[0].Time))
}

func TestNoDrainWaitsForAPodThatLandsOnItsOwnNodeAgain(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Deployment("agent", 2, scene.Tolerant())
	useless(s)

	s.ScaleIn(node)

	receipt := endsAs(t, s.Drain(node), drain.Incomplete)
	expectText(t, fmt.Sprint(receipt.Skipped, receipt.Outages), "keeps being put back", "Deployment "+s.Namespace+"/agent")
}

func TestAnOperatorsWorkloadsShareOneListOfTheirNamespace(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	const owners = 20
	for i := range owners {
		s.Pod(fmt.Sprint("db", i), node, func(p *corev1.PodTemplateSpec) {
			p.OwnerReferences = []metav1.OwnerReference{{
				APIVersion: "example.com/v1", Kind: "Database", Name: fmt.Sprint("db", i), UID: types.UID(fmt.Sprint(i)), Controller: new(true),
			}}
		})
	}

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	lists := slices.DeleteFunc(s.Requests("list", "pods"), func(e cluster.AuditEntry) bool { return e.Namespace == "" })
	expect(t, receipt.Evicted == owners && len(lists) > 0 && len(lists) < owners, "%d pods took %d lists of their namespace", receipt.Evicted, len(lists))
}

func TestNoRoomIsInTheSummaryTheNotificationAndTheCause(t *testing.T) {
	s := scene.New(t, scene.Settings("{drain: {timeout: 15s}, notify: {blockedAfter: 2s}}"))
	node := s.Node("a")
	s.Deployment("web", 2)
	s.Budget("web", 1)
	useless(s)

	s.ScaleIn(node)

	noRoom := []string{"no room for " + s.Namespace + "/web-", "nodes are available"}
	expectText(t, s.Drain(node).Says("no room"), noRoom...)
	expectText(t, s.Drain(node).Fails("DrainBlocked"), noRoom...)
	expectText(t, fmt.Sprint(notifications(s)[0]), append(noRoom, "drain blocked")...)
}

func TestADeadlineDoesNotWaitForAnotherReplica(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.Deployment("web", 2, scene.Grace(5*time.Second))

	window := time.Now().Add(2 * aWhile)
	planMaintenance(s, node, time.Until(window))
	s.Drain(node).Says("is the last Ready replica")
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expect(t, stops(s, "web")[1].Time.Before(window.Add(-5*time.Second)), "the last replica did not get its grace")
	expectText(t, fmt.Sprint(receipt.Outages), "Deployment "+s.Namespace+"/web: ")
}

func TestPodsWaitForTheReplacementNodeAndAScaleInDoesNot(t *testing.T) {
	s := scene.New(t, scene.Booting(aWhile))
	node := s.Node("a")
	s.Deployment("web", 2)
	s.Expose("web")

	replace(t, s, node)
	s.Drain(node).Says("to be a Ready Node")
	expect(t, len(stops(s, "web")) == 0 || len(s.Nodes()) == 2, "a pod was evicted before it had somewhere to go")
	endsAs(t, s.Drain(node), drain.Drained)
	expectServed(t, s, "web")

	surplus := s.Node("b")
	s.Pod("batch", surplus)
	s.ScaleIn(surplus)
	expect(t, endsAs(t, s.Drain(surplus), drain.Drained).Seconds.KeepServing == 0, "a scale-in waited for a replacement")
}

func TestAReplacementThatNeverJoinsIsWaitedForOnlySoLong(t *testing.T) {
	s := scene.New(t, briefKeep, scene.Booting(time.Hour))
	node := s.Node("a")
	s.Pod("web", node)

	replace(t, s, node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectText(t, receipt.StoppedWaiting, "ran out while the drain waited for the replacement i-")
	expect(t, stoppedAt(s, "web").Sub(s.Hook(node).Started) >= 8*time.Second, "the drain did not wait")
}

func TestTheLastHealthyTargetsStayWhileTheirPodsServe(t *testing.T) {
	s := scene.New(t)
	serving, empty := s.Node("a"), s.Node("b")
	s.Deployment("web", 2, scene.On(serving), scene.Annotated("node-drainer/drain", "wait"))
	sick := s.Node("sick")
	s.ExposeThrough("web", serving, empty, sick)
	s.Check(s.Account.SetTargetHealth(sick.InstanceID, "unhealthy"))

	s.ScaleIn(serving)
	s.ScaleIn(empty)
	s.Drain(serving).Says("web has no other healthy target")
	endsAs(t, s.Drain(empty), drain.Drained)

	// The pods move to a node that the balancer does not reach, so the empty node is still the only way in.
	patchDeployment(t, s, "web", `{"spec":{"template":{"metadata":{"annotations":{"node-drainer/drain":null}}}}}`)
	s.Gone(serving, "web")
	s.Eventually("the drain waits for another target", func() bool {
		return strings.Contains(fmt.Sprint(s.Drain(serving).Now().States), "WaitForBalancers")
	})
	s.Check(s.Account.SetTargetHealth(sick.InstanceID, "healthy"))

	endsAs(t, s.Drain(serving), drain.Drained)
	expectServed(t, s, "web")
}

func TestAClassicBalancerKeepsItsLastInstanceForAPodOnAHostPort(t *testing.T) {
	s := scene.New(t)
	first, second := s.Node("a", scene.InClassicBalancers("legacy")), s.Node("b", scene.InClassicBalancers("legacy"))
	for i, node := range []scene.Node{first, second} {
		s.Pod(fmt.Sprint("ingress", i), node, scene.Annotated("node-drainer/drain", "wait"), func(p *corev1.PodTemplateSpec) {
			p.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
		})
	}

	s.ScaleIn(first)
	s.Drain(first).Says("deregistered from load balancer")
	s.ScaleIn(second)
	s.Drain(second).Says("legacy has no other healthy target")
	expect(t, s.Account.Targets(second.InstanceID)[0].State == account.Registered, "the last instance has left")

	patchPod(t, s, "ingress1", unhold)
	endsAs(t, s.Drain(second), drain.Drained)
}

func TestALastTargetWaitsForTheNextEvenIfOnlyADaemonSetIsBehindIt(t *testing.T) {
	s := scene.New(t)
	old, next := s.Node("a"), s.Node("b")
	s.DaemonSet("ingress")
	s.ExposeThrough("ingress", old)
	_, err := s.Kube.CoreV1().Services(s.Namespace).Patch(t.Context(), "ingress", types.MergePatchType,
		[]byte(`{"spec":{"externalTrafficPolicy":"Local"}}`), metav1.PatchOptions{})
	s.Check(err)

	s.ScaleIn(old)
	s.Eventually("the drain waits for another target", func() bool { return strings.Contains(fmt.Sprint(s.Drain(old).Now().States), "WaitForBalancers") })
	s.Check(s.Account.RegisterTarget("ingress", next.InstanceID))

	endsAs(t, s.Drain(old), drain.Drained)
	expectServed(t, s, "ingress")
}

func TestNoTimerTakesALastTarget(t *testing.T) {
	s := scene.New(t, briefKeep)
	entrance, behind := s.Node("a"), s.Node("b")
	s.Deployment("web", 1, scene.On(behind))
	s.ExposeThrough("web", entrance)

	s.ScaleIn(entrance)

	expectText(t, s.Drain(entrance).Fails("DrainBlocked"), "web has no other healthy target")
	expectServed(t, s, "web")
}

// operated gives a pod a controller that never makes another.
func operated(p *corev1.PodTemplateSpec) {
	p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "BrokerSet", Name: "kafka", UID: "1", Controller: new(true)}}
}

func TestAnOperatorsPodsAreReplicasOfEachOtherWhateverTheirLabels(t *testing.T) {
	s := scene.New(t)
	first, second := s.Node("a"), s.Node("b")
	s.Pod("broker0", first, operated)
	s.Pod("broker1", second, operated)

	s.ScaleIn(first)
	s.Drain(first).Says("broker0 is stopping")
	third := s.Node("c")
	s.Pod("broker2", third, operated, scene.ReadyAfter(time.Hour))
	s.ScaleIn(second)

	s.Drain(second).Says("is the last Ready replica of its BrokerSet")
	removePod(t, s, "broker2")
	s.Pod("broker3", third, operated)
	expect(t, len(endsAs(t, s.Drain(first), drain.Drained).Outages) == 0, "the first drain names an outage that there was not")
	s.Drain(second).Stop()
}
