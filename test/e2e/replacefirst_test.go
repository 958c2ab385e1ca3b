package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

var replaceFirst = scene.Annotated("node-drainer/replace-first", "true")

func loosePods(s *scene.Scene) []cluster.PodLife {
	return slices.DeleteFunc(s.Pods(""), func(pod cluster.PodLife) bool { return pod.Labels[marks.LabelDetached] == "" || !pod.Stopped.IsZero() })
}

// awaitAsBefore waits until a single replica is its ReplicaSet's again, and the replacement is gone.
func awaitAsBefore(s *scene.Scene, app string, node scene.Node) {
	s.Eventually("only the first pod of "+app+" is left", func() bool {
		live := slices.DeleteFunc(s.Pods(app), func(pod cluster.PodLife) bool { return !pod.Stopped.IsZero() })
		return len(loosePods(s)) == 0 && len(live) == 1 && live[0].Node == node.Name
	})
}

// fullNode adds a node that takes no pod. With no schedulable Node at all, a termination would wait for nothing.
func fullNode(s *scene.Scene) {
	kubectl(s, "taint", "node", s.Node("full").Name, "example.com/full:NoSchedule")
}

func budgetOf(s *scene.Scene, app, rule string) {
	s.Apply(`apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s, namespace: %[2]s}
spec: {%[3]s, selector: {matchLabels: {app: %[1]s}}}`, app, s.Namespace, rule)
}

func TestReplacementsStartFirstUnderEveryBudget(t *testing.T) {
	s := scene.New(t)
	s.GrantReplaceFirst()
	node := s.Node("a")
	budgets := map[string]string{"one": "minAvailable: 1", "all": "minAvailable: 100%", "none": "maxUnavailable: 0"}
	for app, rule := range budgets {
		budgetOf(s, app, rule)
	}
	apps := map[string]int{"free": 1, "one": 1, "all": 1, "none": 2}
	for app, replicas := range apps {
		s.Deployment(app, replicas)
		s.Expose(app)
	}
	s.Node("b")
	lowest := s.LowestReady("none")

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectServed(t, s, "free", "one", "all", "none")
	expect(t, receipt.Evicted == 5 && receipt.ReplacedFirst >= 4 && receipt.Forced == 0 && len(receipt.Outages) == 0 && lowest() == 2, "lowest %d, receipt: %+v", lowest(), receipt)
	for app, replicas := range apps {
		expect(t, len(s.Pods(app)) == 2*replicas, "%s has had %d pods", app, len(s.Pods(app)))
	}
}

func TestReplacingFirstIsRefusedWhereTwoPodsWouldDoHarm(t *testing.T) {
	s := scene.New(t, replacing)
	node := s.Node("a")
	s.GrantReplaceFirst()
	s.Volume("data", time.Second)
	quick := scene.ReadyAfter(0)
	s.Deployment("disk", 1, quick, scene.Mounting("data"))
	s.Deployment("declines", 1, quick, scene.Annotated("node-drainer/replace-first", "false"))
	for app, spec := range map[string]string{
		"recreate": `"strategy":{"type":"Recreate","rollingUpdate":null}`,
		"nosurge":  `"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}`,
		"paused":   `"paused":true`,
		"pinned":   "",
		"budgeted": "",
	} {
		s.Deployment(app, 1, quick)
		patchDeployment(t, s, app, `{"spec":{`+spec+`}}`)
	}
	hashOf := func(app string) string { return s.Pods(app)[0].Labels["pod-template-hash"] }
	s.Apply(`apiVersion: v1
kind: Service
metadata: {name: pinned, namespace: %[1]s}
spec: {selector: {pod-template-hash: %[2]q}, ports: [{port: 80}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budgeted, namespace: %[1]s}
spec: {maxUnavailable: 1, selector: {matchLabels: {pod-template-hash: %[3]q}}}`, s.Namespace, hashOf("pinned"), hashOf("budgeted"))
	s.Node("b")

	s.ScaleIn(node)
	outages := strings.Join(endsAs(t, s.Drain(node), drain.Drained).Outages, "\n") + "\n"

	for app, reason := range map[string]string{
		"disk": "its claim data allows a single writer", "recreate": "its strategy is Recreate", "nosurge": "its maxSurge is 0",
		"paused": "its rollout is paused", "pinned": "service " + s.Namespace + "/pinned selects on", "budgeted": "budget " + s.Namespace + "/budgeted selects on",
	} {
		expectText(t, outages, app+": it has one replica, which cannot be replaced first: "+reason)
	}
	expectText(t, outages, "declines: it has one replica\n")
	expect(t, len(s.Requests("patch", "pods")) == 0, "a pod was detached")
}

func TestAPodInMidRolloutIsKeptAndNotDetached(t *testing.T) {
	s := scene.New(t, replacing)
	node := s.Node("a")
	s.GrantReplaceFirst()
	s.Deployment("web", 1)
	// The new revision's pod lands on the same node, and is evicted first.
	patchDeployment(t, s, "web", `{"spec":{"template":{"metadata":{"annotations":{"sandbox/ready-after":"1h"}}}}}`)
	s.Eventually("the rollout has begun", func() bool { return len(s.PodsOn(node, "web")) == 2 })
	s.Node("b")

	s.ScaleIn(node)
	s.Drain(node).Says("is the last Ready replica")

	expectText(t, fmt.Sprint(documentIn(t, lastInput(s.Drain(node))).Notes), "cannot be replaced first: its rollout is not finished")
	expect(t, len(s.Requests("patch", "pods")) == 0, "a pod was detached")
	s.Drain(node).Stop()
}

func TestAReplacementThatFindsNoRoomIsTakenBackAtTheTimeout(t *testing.T) {
	s := scene.New(t, replacing)
	node := s.Node("a")
	s.GrantReplaceFirst()
	s.Deployment("web", 1)
	s.Expose("web")
	fullNode(s)

	s.ScaleIn(node)
	expectText(t, s.Drain(node).Fails("DrainBlocked"), "waits for its replacement", "no room for "+s.Namespace+"/web-")
	awaitAsBefore(s, "web", node)

	// As the cluster-autoscaler would, this adds a node only once there is a Pending pod.
	s.Drain(node).Redrive()
	s.Eventually("the pod is detached again", func() bool { return len(loosePods(s)) == 1 })
	s.Node("b")
	endsAs(t, s.Drain(node), drain.Drained)
	expectServed(t, s, "web")
}

func TestTheSweepTakesBackWhatAStoppedDrainHasDetached(t *testing.T) {
	s := scene.New(t, scene.OwnCluster(scene.Checkout().Kubernetes()))
	node := s.Node("a")
	s.GrantReplaceFirst()
	s.Deployment("web", 1, replaceFirst)
	s.Expose("web")
	d := s.Start(`{"instanceId": %q}`, node.InstanceID)
	s.Eventually("the pod is detached", func() bool { return len(loosePods(s)) == 1 })

	s.Sweep()
	expect(t, len(s.Requests("patch", "pods")) == 1, "the sweep has undone the work of a drain that runs")
	twin := s.Start(`{"instanceId": %q}`, node.InstanceID)
	twin.Says("waits for its replacement")
	d.Stop()
	s.Sweep()
	expect(t, len(s.Requests("patch", "pods")) == 1, "the sweep has undone what a second drain counts on")
	twin.Stop()
	sweepUntil(s, "no pod is detached", func() bool { return len(loosePods(s)) == 0 })

	awaitAsBefore(s, "web", node)
	expectServed(t, s, "web")
}

func TestASpotDrainReplacesFirstWhileTheNoticeLeavesTheOldPodItsGrace(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.Spot())
	s.GrantReplaceFirst()
	s.Deployment("web", 1, replaceFirst, scene.Grace(5*time.Second))
	// This grace is also what the drain's last steps have before the instance goes.
	const wanted = 20 * time.Second
	s.Deployment("pinned", 1, replaceFirst, scene.Grace(wanted), func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector[corev1.LabelHostname] = node.Name })
	s.Expose("web")
	s.Node("b")

	deadline := interrupt(s, node, "terminate", account.Notice/2+wanted)
	receipt := endsAs(t, drainFor(s, node, "spot"), drain.Drained)

	expectServed(t, s, "web")
	left := deadline.Sub(stoppedAt(s, "pinned"))
	expect(t, left < wanted+12*time.Second, "the pod with nowhere to go was stopped %s before the deadline", left)
	expectNoDelay(t, s, drainFor(s, node, "spot"), "pinned", deadline.Add(-wanted-10*time.Second))
	grace := s.Gone(node, "pinned")[0].Grace
	expect(t, grace >= min(wanted, left-time.Second), "it got %s of grace, with %s left", grace, left)
	expect(t, len(receipt.Outages) == 1 && strings.Contains(receipt.Outages[0], "pinned"), "the receipt names the outages %q", receipt.Outages)
}

func TestABlockerSaysWhatReplacingFirstNeeds(t *testing.T) {
	s := scene.New(t)
	node, _ := s.Node("a"), s.Node("b")
	blockedApp(s, "ungranted", node)
	blockedApp(s, "recreate", node)
	patchDeployment(t, s, "recreate", `{"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}`)

	s.ScaleIn(node)
	blockers := strings.Split(blockersOf(t, s, s.Drain(node), 2), "\n")

	expectText(t, blockers[0], "recreate-", "cannot be replaced first: its strategy is Recreate")
	expect(t, !strings.Contains(blockers[0], "drainctl rbac"), "it would not help here: %s", blockers[0])
	expectText(t, blockers[1], "ungranted-", "cannot be replaced first: patching pods is not granted", "drainctl rbac --replace-first")
	s.Drain(node).Stop()
}

func TestTheAdmissionPolicyAllowsDetachingAndNothingElse(t *testing.T) {
	s := scene.New(t)
	s.Node("a")
	s.GrantReplaceFirst()
	s.Deployment("web", 1, scene.Annotated("kept", "yes"))
	pod, err := s.Kube.CoreV1().Pods(s.Namespace).Get(t.Context(), s.Pods("web")[0].Name, metav1.GetOptions{})
	s.Check(err)
	drainer, err := kubernetes.NewForConfig(s.Cluster.Config(s.Token("drainer")))
	s.Check(err)
	try := func(namespace, metadata, rest string) error {
		patch := fmt.Appendf(nil, `{"metadata":{%s}%s}`, metadata, rest)
		_, err := drainer.CoreV1().Pods(namespace).Patch(t.Context(), pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	const newImage = `,"spec":{"containers":[{"name":"app","image":"other"}]}`
	swap := fmt.Sprintf(`"pod-template-hash":null,"node-drainer/detached":%q`, pod.Labels["pod-template-hash"])
	detach, owner := `"labels":{`+swap+`}`, fmt.Sprintf(`,"ownerReferences":[{"uid":%q,`, pod.OwnerReferences[0].UID)
	s.Eventually("the policy is in force", func() bool { return try(s.Namespace, "", newImage) != nil })

	s.Check(try(s.Namespace, detach+owner+`"controller":false}]`, ""))
	expectText(t, fmt.Sprint(try("default", detach, "")), "cannot patch")
	for name, err := range map[string]error{
		"a new image":               try(s.Namespace, "", newImage),
		"a new image with a detach": try(s.Namespace, detach, newImage),
		"a label alone":             try(s.Namespace, `"labels":{"role":"admin"}`, ""),
		"a label with a detach":     try(s.Namespace, `"labels":{"role":"admin",`+swap+`}`, ""),
		"a label less":              try(s.Namespace, `"labels":{"app":null,`+swap+`}`, ""),
		"another hash":              try(s.Namespace, `"labels":{"pod-template-hash":null,"node-drainer/detached":"other"}`, ""),
		"an annotation":             try(s.Namespace, detach+`,"annotations":{"kept":"no"}`, ""),
		"a finalizer":               try(s.Namespace, detach+`,"finalizers":["example.com/keep"]`, ""),
		"another owner":             try(s.Namespace, detach+owner+`"name":"other"}]`, ""),
		"no owner":                  try(s.Namespace, detach+`,"ownerReferences":null`, ""),
	} {
		expect(t, strings.Contains(fmt.Sprint(err), "node-drainer may"), "%s: got %v, want the policy's refusal", name, err)
	}
}

func TestADetachedPodObeysItsDeploymentWhileItsDrainIsPaused(t *testing.T) {
	s := scene.New(t, scene.OwnCluster(scene.Checkout().Kubernetes()))
	node, other := s.Node("a"), s.Node("b")
	s.GrantReplaceFirst()
	// Only the pods that are made before the drain find a node.
	s.Deployment("fewer", 1, scene.ReadyAfter(0), scene.On(other))
	kubectl(s, "cordon", other.Name)
	patchDeployment(t, s, "fewer", `{"spec":{"replicas":2}}`)
	budgetOf(s, "fewer", "minAvailable: 2")
	for _, app := range []string{"zero", "rolled", "kept"} {
		s.Deployment(app, 1, scene.ReadyAfter(0))
	}
	fullNode(s)
	s.ScaleIn(node)
	s.Eventually("a pod of each is detached", func() bool { return len(loosePods(s)) == 4 })
	s.Drainctl("pause", "--reason", "incident")
	s.Drain(node).Says("paused")

	patchDeployment(t, s, "zero", `{"spec":{"replicas":0}}`)
	patchDeployment(t, s, "fewer", `{"spec":{"replicas":1}}`)
	patchDeployment(t, s, "rolled", `{"spec":{"template":{"metadata":{"annotations":{"release":"2"}}}}}`)
	s.Node("c")
	s.Eventually("the replacement of kept is Ready", func() bool {
		return len(slices.DeleteFunc(s.Pods("kept"), func(pod cluster.PodLife) bool { return !pod.Ready })) == 2
	})
	sweepUntil(s, "three detached pods are gone", func() bool { return len(loosePods(s)) <= 1 })
	s.Sweep()

	left := loosePods(s)
	expect(t, len(left) == 1 && left[0].Labels["app"] == "kept", "still detached: %+v", left)
	expect(t, len(s.Requests("create", "pods/eviction")) == 0, "a pod was evicted in the pause")
	s.Drain(node).Stop()
}

func TestAnAbandonedInstanceLeavesItsReplacementToStart(t *testing.T) {
	s := scene.New(t, leading)
	node := s.Node("a")
	s.GrantReplaceFirst()
	s.Deployment("web", 1, scene.ReadyAfter(0))
	fullNode(s)

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Abandoned)
	s.Sweep()

	expect(t, len(s.Requests("patch", "pods")) == 1, "the pod was reattached")
	s.Node("b")
	s.Eventually("the first replacement is Ready", func() bool {
		pods := s.Pods("web")
		return len(pods) == 2 && slices.ContainsFunc(pods, func(pod cluster.PodLife) bool { return pod.Ready && pod.Node != node.Name })
	})
}

func TestWorkloadsTakeTurnsAtTheSpareRoomOfAQuota(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.GrantReplaceFirst()
	apps := []string{"one", "two", "three"}
	for _, app := range apps {
		s.Deployment(app, 1, scene.ReadyAfter(2*time.Second))
	}
	s.Expose(apps...)
	s.Apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: team, namespace: %s}, spec: {hard: {pods: '4'}}}", s.Namespace)
	s.Eventually("the quota is counted", func() bool {
		quota, err := s.Kube.CoreV1().ResourceQuotas(s.Namespace).Get(t.Context(), "team", metav1.GetOptions{})
		return err == nil && quota.Status.Used.Pods().Value() == 3
	})
	s.Node("b")

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectServed(t, s, apps...)
	expect(t, receipt.ReplacedFirst == 3 && len(receipt.Outages) == 0, "receipt: %+v", receipt)
	expectText(t, fmt.Sprint(documentIn(t, s.Drain(node).Now().Output).Notes), "exceeded quota: team")
}

func TestAPodThatCouldNotBeMadeAgainStaysAndNamesTheCause(t *testing.T) {
	s := scene.New(t, impatient)
	node := s.Node("a")
	s.GrantReplaceFirst()
	s.Deployment("web", 1, scene.ReadyAfter(0))
	s.Expose("web")
	s.Node("b")
	kubectl(s, "label", "namespace", s.Namespace, "pod-security.kubernetes.io/enforce=restricted")

	s.ScaleIn(node)
	expectText(t, s.Drain(node).Fails("DrainBlocked"), "waits for its replacement, which cannot be made", "violates PodSecurity")

	awaitAsBefore(s, "web", node)
	expectServed(t, s, "web")
}
