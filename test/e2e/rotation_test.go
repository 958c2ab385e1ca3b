package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// An ALB's lag is that of the scene's balancers. An NLB's keeps a pod out of rotation for as long as a test needs.
var lagging = scene.Settings("loadBalancers: {albLag: " + scene.Lag.String() + ", nlbLag: 15m}")

var quickExit = scene.ExitAfter(0)

// rotationScene has the second manifest applied, and one node.
func rotationScene(t *testing.T, options ...scene.NodeOption) (*scene.Scene, scene.Node) {
	s := scene.New(t, lagging)
	s.GrantReplaceFirst()
	return s, s.Node("a", options...)
}

func expectNoRequestLost(t *testing.T, s *scene.Scene, apps ...string) {
	t.Helper()
	for _, app := range apps {
		s.AwaitRotation(app)
		expect(t, len(s.Misroutes(app)) == 0, "requests for %s went astray: %v", app, s.Misroutes(app))
	}
	expectServed(t, s, apps...)
}

func livePods(t *testing.T, s *scene.Scene, app string) []corev1.Pod {
	t.Helper()
	list, err := s.Kube.CoreV1().Pods(s.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	s.Check(err)
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// awaitDeregistered returns a pod of the workload whose IP target has been deregistered, and its other pods.
func awaitDeregistered(t *testing.T, s *scene.Scene, app string) (out corev1.Pod, others []corev1.Pod) {
	t.Helper()
	s.Eventually("a pod of "+app+" is deregistered", func() bool {
		pods := livePods(t, s, app)
		i := slices.IndexFunc(pods, func(pod corev1.Pod) bool {
			return pod.Status.PodIP != "" && slices.ContainsFunc(s.Account.Targets(pod.Status.PodIP), func(target account.Target) bool { return target.State != account.Registered })
		})
		if i >= 0 {
			out = pods[i]
			others = slices.Delete(pods, i, i+1)
		}
		return i >= 0
	})
	return out, others
}

// rivalEvicts returns what another drainer would be told.
func rivalEvicts(t *testing.T, s *scene.Scene, pod corev1.Pod) error {
	return s.Kube.CoreV1().Pods(s.Namespace).EvictV1(t.Context(), &policyv1.Eviction{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: s.Namespace}, DeleteOptions: &metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}},
	})
}

// withOneOn runs a Deployment that has one pod on the node, and the others on a new one.
func withOneOn(t *testing.T, s *scene.Scene, node scene.Node, app string, replicas int) {
	s.Deployment(app, 1, quickExit)
	other := s.Node("for-" + app)
	patchNode(t, s, node, cordon)
	patchDeployment(t, s, app, fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas))
	s.Eventually("the other pods run", func() bool { return s.ReadyPods(app) == replicas && len(s.PodsOn(other, app)) == replicas-1 })
	patchNode(t, s, node, uncordon)
}

func TestNoRequestIsLostOnAnyWayIn(t *testing.T) {
	s, node := rotationScene(t)
	for app, replicas := range map[string]int{"budgeted": 2, "single": 1, "auto": 1, "local": 2, "provided": 1, "ported": 2, "inner": 1} {
		s.Deployment(app, replicas, quickExit, scene.ReadyAfter(0))
	}
	s.Node("b")
	s.Budget("budgeted", 1)
	s.ExposeBy("budgeted", scene.IPTargets)
	s.ExposeBy("single", scene.IPTargets)
	s.ExposeBy("auto", scene.IPTargets, scene.OwnedBy(sandbox.AutoMode))
	s.ExposeBy("local", scene.LocalPolicy)
	s.ExposeBy("provided", scene.LocalPolicy, scene.OwnedBy(sandbox.CloudProvider))
	s.ExposeBy("ported", scene.NodePorts)
	s.ExposeBy("inner", scene.ClusterIP)
	s.InjectReadinessGates(sandbox.AutoMode)
	lowest := s.LowestReady("budgeted")

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectNoRequestLost(t, s, "budgeted", "single", "auto", "local", "provided", "ported", "inner")
	expect(t, lowest() >= 1, "the budget was broken")
	expect(t, len(receipt.Damage()) == 0, "the receipt tells of harm: %v", receipt.Damage())
}

func TestADaemonLeavesItsIPTargetsBeforeItsInstanceGoes(t *testing.T) {
	s, node := rotationScene(t)
	s.Node("b")
	s.DaemonSet("ingress")
	s.ExposeBy("ingress", scene.IPTargets)

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)
	s.Eventually("the instance is down", func() bool { return s.Account.Instance(node.InstanceID).State == account.Terminated })

	// kube-proxy sends in-cluster requests to the pod until Kubernetes finds its node dead.
	astray := slices.DeleteFunc(s.Misroutes("ingress"), func(m sandbox.Misroute) bool { return m.Way != sandbox.IPTarget })
	expect(t, len(astray) == 0 && len(receipt.Damage()) == 0, "requests went astray: %v, %v", astray, receipt.Damage())
	expect(t, len(stops(s, "ingress")) == 0, "the pod was evicted")
}

func TestNoRequestIsLostOnASpotNotice(t *testing.T) {
	s, node := rotationScene(t, scene.Spot())
	// The two pods leave one after the other, and a short grace leaves them most of the notice for that.
	s.Deployment("web", 2, quickExit, scene.Grace(5*time.Second))
	s.Deployment("ingress", 1, quickExit)
	s.Node("b")
	s.ExposeBy("web", scene.IPTargets)
	s.ExposeBy("ingress", scene.LocalPolicy)

	interrupt(s, node, "terminate", account.Notice)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expectNoRequestLost(t, s, "web", "ingress")
	expect(t, len(receipt.Damage()) == 0, "the receipt tells of harm: %v", receipt.Damage())
}

func TestPassingFaultsCostNoRequestOnASpotNotice(t *testing.T) {
	t.Parallel()
	for name, fails := range map[string]func(*http.Request) bool{
		"the Services cannot be read": func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/services") },
		"the Node cannot be marked": func(r *http.Request) bool {
			return r.Method == http.MethodPatch && strings.Contains(r.URL.Path, "/nodes/")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := scene.New(t, lagging, scene.Proxied())
			s.GrantReplaceFirst()
			node := s.Node("a", scene.Spot())
			withOneOn(t, s, node, "web", 2)
			s.ExposeBy("web", scene.ClusterIP)
			passesAt := sync.OnceValue(func() time.Time { return time.Now().Add(8 * time.Second) })
			s.Proxy.SetHook(func(r *http.Request) cluster.Fault {
				if fails(r) && time.Now().Before(passesAt()) {
					return cluster.Fault{Status: http.StatusServiceUnavailable}
				}
				return cluster.Fault{}
			})

			interrupt(s, node, "terminate", account.Notice)
			endsAs(t, s.Drain(node), drain.Drained)

			expectNoRequestLost(t, s, "web")
		})
	}
}

func TestADeadlineCutsTheLagShortAndTheReceiptSaysSo(t *testing.T) {
	s, node := rotationScene(t, scene.Spot())
	withOneOn(t, s, node, "web", 2)
	s.ExposeBy("web", scene.IPTargets, scene.NLB(), scene.Timed(account.Timing{Lag: time.Hour}))

	deadline := interrupt(s, node, "terminate", time.Minute)
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	pod := s.Gone(node, "web")[0]
	expect(t, pod.Stopped.Before(deadline), "the pod was stopped after the deadline")
	expect(t, slices.ContainsFunc(s.Misroutes("web"), func(m sandbox.Misroute) bool { return m.UID == pod.UID }), "the pod was out of rotation")
	expectText(t, fmt.Sprint(receipt.InRotation), pod.Name, "deadline")
}

func TestATargetInAZonalShiftTakesOverFromNoPod(t *testing.T) {
	s, node := rotationScene(t)
	s.Deployment("web", 1, quickExit)
	shifted := s.Node("b", scene.InZone("us-east-1b"))
	s.ExposeBy("web", scene.IPTargets)
	s.Check(s.Account.ShiftZone("web", "us-east-1b"))

	s.ScaleIn(node)
	s.Eventually("the replacement's target reads healthy", func() bool { return len(s.PodsOn(shifted, "web")) == 1 && s.InRotation("web") })
	looks := len(calls(s, "DescribeTargetHealth"))
	s.Eventually("the drain has looked twice since", func() bool { return len(calls(s, "DescribeTargetHealth")) >= looks+2 })
	s.Drain(node).Says("last healthy target")
	expect(t, len(calls(s, "DeregisterTargets")) == 0 && s.PodsOn(node, "web")[0].Stopped.IsZero(), "the only pod that gets requests did not stay")

	s.Check(s.Account.ShiftZone("web", ""))
	endsAs(t, s.Drain(node), drain.Drained)
	expectNoRequestLost(t, s, "web")
}

func TestAPreStopOrTheAnnotationDecidesWhoLeavesRotationFirst(t *testing.T) {
	s, node := rotationScene(t)
	const annotation = "node-drainer/out-of-rotation"
	apps := map[string][]scene.PodOption{
		"prepared":  {scene.PreStop()},
		"opted-out": {scene.Annotated(annotation, "false")},
		"opted-in":  {scene.PreStop(), scene.Annotated(annotation, "true")},
	}
	targets := map[string]string{}
	for app, options := range apps {
		s.Deployment(app, 1, append(options, quickExit, scene.ReadyAfter(0))...)
		s.ExposeBy(app, scene.IPTargets)
		targets[app] = livePods(t, s, app)[0].Status.PodIP
	}
	s.Deployment("unselected", 1, quickExit)
	s.Node("b")

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	for _, write := range s.Requests("patch", "pods/status") {
		expect(t, strings.HasPrefix(write.Name, "opted-in-"), "the status of %s was changed", write.Name)
	}
	deregistered := calls(s, "DeregisterTargets")
	expect(t, len(deregistered) > 0, "no target was deregistered")
	for _, call := range deregistered {
		expect(t, call.Params["Targets.member.1.Id"] == targets["opted-in"], "we deregistered %v", call.Params)
	}
	expectNoRequestLost(t, s, "opted-in")
}

func TestATargetThatTheControllerPutsBackIsTakenOutAgain(t *testing.T) {
	s, node := rotationScene(t)
	withOneOn(t, s, node, "web", 2)
	s.ExposeBy("web", scene.IPTargets, scene.Uncached(), scene.Timed(account.Timing{Lag: scene.Lag, CheckInterval: 100 * time.Millisecond}))
	// The first look after the deregistration waits until the controller has undone that.
	look, deregistered := newGate(), atomic.Bool{}
	s.Account.SetFaults(func(call account.Call) account.Fault {
		if strings.HasSuffix(call.Action, ":DeregisterTargets") {
			deregistered.Store(true)
		} else if strings.HasSuffix(call.Action, ":DescribeTargetHealth") && deregistered.Load() {
			look.pass(t)
		}
		return account.Fault{}
	})

	s.ScaleIn(node)
	look.meanwhile(s, func() {
		pod, _ := awaitDeregistered(t, s, "web")
		patchDeployment(t, s, "web", `{"spec": {"replicas": 3}}`)
		s.Eventually("the controller has put the target back", func() bool {
			return s.Account.TargetHealth("web")[account.Address{ID: pod.Status.PodIP, Port: 80}].State == "healthy"
		})
	})
	endsAs(t, s.Drain(node), drain.Drained)

	expect(t, len(calls(s, "DeregisterTargets")) >= 2, "the target was not deregistered again")
	expectNoRequestLost(t, s, "web")
}

// killAtDeregistration kills EvictBatch as its first deregistration takes effect.
func killAtDeregistration(s *scene.Scene, then func()) {
	var once sync.Once
	s.Account.SetFaults(func(call account.Call) account.Fault {
		if strings.HasSuffix(call.Action, ":DeregisterTargets") {
			once.Do(func() {
				then()
				s.Lambda.Kill(s.Name + "-evict")
			})
		}
		return account.Fault{}
	})
}

func TestAStepThatIsKilledInTheMiddleLosesNoRequest(t *testing.T) {
	s, node := rotationScene(t)
	withOneOn(t, s, node, "web", 2)
	s.Budget("web", 1)
	s.ExposeBy("web", scene.IPTargets)
	killAtDeregistration(s, func() {})

	s.ScaleIn(node)
	endsAs(t, s.Drain(node), drain.Drained)

	expectNoRequestLost(t, s, "web")
}

func TestAPodThatStaysIsPutBackInRotation(t *testing.T) {
	t.Parallel()
	for name, interruption := range map[string]func(operator, scene.Node, scene.Drain){
		"cancelled": func(ctl operator, node scene.Node, _ scene.Drain) { ctl.exits(0, "cancel", node.Name) },
		"paused":    func(ctl operator, _ scene.Node, _ scene.Drain) { ctl.exits(0, "pause", "--reason", "incident") },
		"stopped":   func(_ operator, _ scene.Node, d scene.Drain) { d.Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			s, node := rotationScene(t)
			withOneOn(t, s, node, "web", 3)
			s.Budget("web", 1)
			s.ExposeBy("web", scene.IPTargets, scene.NLB())
			d := s.Start(`{"instanceId": %q}`, node.InstanceID)
			out, others := awaitDeregistered(t, s, "web")
			err := rivalEvicts(t, s, others[0])
			expect(t, apierrors.IsTooManyRequests(err), "while a pod was out of rotation, a rival's eviction gave %v", err)

			interruption(operator{t: t, s: s}, node, d)

			expectBackInRotation(t, s, node, out.UID)
		})
	}
}

// No sweep runs, so the pod does not have to wait for one.
func expectBackInRotation(t *testing.T, s *scene.Scene, node scene.Node, pod types.UID) {
	t.Helper()
	s.Patience = time.Minute
	s.AwaitRotation("web")
	stays := slices.ContainsFunc(s.PodsOn(node, "web"), func(life cluster.PodLife) bool { return life.UID == pod && life.Stopped.IsZero() })
	expect(t, stays, "the pod was stopped")
	expectNoRequestLost(t, s, "web")
}

func TestRestorePutsBackWhatAKilledStepTookOut(t *testing.T) {
	s, node := rotationScene(t)
	withOneOn(t, s, node, "web", 2)
	s.ExposeBy("web", scene.IPTargets, scene.NLB())
	dropEvents(s, "Step Functions Execution Status Change")
	killAtDeregistration(s, func() { _ = s.StepFunctions.Stop(s.Executions(node)[0].ARN, "", "") })

	s.ScaleIn(node)
	out, _ := awaitDeregistered(t, s, "web")
	s.Sweep()

	expectBackInRotation(t, s, node, out.UID)
}

func TestAStoppedDrainMakesItsPodReadyAgain(t *testing.T) {
	s, node := rotationScene(t)
	withOneOn(t, s, node, "web", 2)
	pod := s.PodsOn(node, "web")[0]
	patchPod(t, s, pod.Name, `{"metadata": {"annotations": {"`+cluster.RestoreReadyAfter+`": "1h"}}}`)
	s.ExposeBy("web", scene.ClusterIP)
	// The eviction that follows the wait is held up, and dies with its step.
	evicting := newGate()
	s.EvictionWebhook("web", func(_ context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if s.ReadyPods("web") == 2 {
			return nil
		}
		evicting.pass(t)
		return scene.Refusal("too late")
	})

	s.ScaleIn(node)
	d := s.Drain(node)
	evicting.meanwhile(s, func() {
		d.Stop()
		s.Lambda.Kill(s.Name + "-evict")
	})

	expectBackInRotation(t, s, node, pod.UID)
}

func TestACancelledDrainPutsANodeBackInItsLocalBalancer(t *testing.T) {
	s, node := rotationScene(t)
	withOneOn(t, s, node, "web", 2)
	s.ExposeBy("web", scene.LocalPolicy, scene.NLB())
	pod := s.PodsOn(node, "web")[0]

	d := s.Start(`{"instanceId": %q}`, node.InstanceID)
	s.Eventually("the node has left the balancer", func() bool { return len(stillRegistered(s, node)) == 0 })
	operator{t: t, s: s}.exits(0, "cancel", node.Name)
	d.Ends()

	expectBackInRotation(t, s, node, pod.UID)
}
