package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// aWhile is how long a passing state lasts if a drain must meet it. On a busy machine each step takes up to three seconds.
const aWhile = 30 * time.Second

// blockedApp runs one pod on the node, under a budget that lets none go.
func blockedApp(s *scene.Scene, app string, node scene.Node, options ...scene.PodOption) {
	s.Deployment(app, 1, append(options, scene.On(node))...)
	s.Budget(app, 0)
}

// addGroup makes a group of the sandbox's cluster, with more tags given as key, value, key, value.
func addGroup(s *scene.Scene, name string, tags ...string) {
	all := sandbox.ClusterTags(sandbox.ClusterName)
	for pair := range slices.Chunk(tags, 2) {
		all[pair[0]] = pair[1]
	}
	s.Check(s.Account.PutGroup(account.Group{Name: name, Tags: all}))
}

// interrupt sends a spot notice of which only so much is left, and returns its deadline.
func interrupt(s *scene.Scene, node scene.Node, action string, left time.Duration) time.Time {
	deadline, err := s.Account.InterruptSpot(node.InstanceID, account.Interruption{Action: action, Time: time.Now().Add(left - account.Notice)})
	s.Check(err)
	return deadline
}

// rawEvent writes an event by hand.
func rawEvent(source, detailType string, at time.Time, detail string, args ...any) string {
	return fmt.Sprintf(`{"version":"0","id":"1","source":%q,"detail-type":%q,"account":%q,"region":%q,"time":%q,"resources":[],"detail":%s}`,
		source, detailType, account.ID, account.Region, at.UTC().Format(time.RFC3339), fmt.Sprintf(detail, args...))
}

func spotEvent(node scene.Node, at time.Time) string {
	return rawEvent("aws.ec2", "EC2 Spot Instance Interruption Warning", at, `{"instance-id":%q,"instance-action":"terminate"}`, node.InstanceID)
}

func hookEvent(node scene.Node, group, hook string, at time.Time) string {
	return rawEvent("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", at,
		`{"AutoScalingGroupName":%q,"LifecycleHookName":%q,"EC2InstanceId":%q}`, group, hook, node.InstanceID)
}

// dropEvents loses every event that contains one of the texts.
func dropEvents(s *scene.Scene, texts ...string) {
	s.Bus.SetFault(func(event []byte) eventbridge.Fault {
		return eventbridge.Fault{Drop: slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(string(event), text) })}
	})
}

func patchNode(t *testing.T, s *scene.Scene, node scene.Node, patch string) {
	t.Helper()
	_, err := s.Kube.CoreV1().Nodes().Patch(t.Context(), node.Name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	s.Check(err)
}

func patchPod(t *testing.T, s *scene.Scene, name, patch string) {
	t.Helper()
	_, err := s.Kube.CoreV1().Pods(s.Namespace).Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	s.Check(err)
}

// removePod ends a pod at once, however long it would take to exit.
func removePod(t *testing.T, s *scene.Scene, name string) {
	t.Helper()
	s.Check(s.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), name, *metav1.NewDeleteOptions(0)))
}

// givenUp lets a drain destroy a pod that has no controller, without blocking or telling anyone.
var givenUp = scene.Annotated("node-drainer/drain", "evict")

func withFinalizer(p *corev1.PodTemplateSpec) { p.Finalizers = []string{"example.com/keep"} }

// sweepUntil runs sweeps until something holds.
func sweepUntil(s *scene.Scene, what string, holds func() bool) {
	s.Eventually(what, func() bool {
		s.Sweep()
		return holds()
	})
}

// launchInstance starts an instance in a group. Its Node, if any, is the test's to add.
func launchInstance(s *scene.Scene, spec account.InstanceSpec) (account.Instance, scene.Node) {
	instance, err := s.Account.Launch(spec)
	s.Check(err)
	return instance, scene.Node{InstanceID: instance.ID}
}

// A gate stops the first call that comes to it, so that a test can act between two steps of the product.
type gate struct {
	first           sync.Once
	reached, opened chan struct{}
}

func newGate() *gate { return &gate{reached: make(chan struct{}), opened: make(chan struct{})} }

// pass is for the fault hook of the call to stop.
func (g *gate) pass(t *testing.T) {
	g.first.Do(func() {
		close(g.reached)
		select {
		case <-g.opened:
		case <-t.Context().Done():
		}
	})
}

// meanwhile waits for the call, acts, and then lets the call go on.
func (g *gate) meanwhile(s *scene.Scene, act func()) {
	s.Eventually("the call comes to the gate", func() bool {
		select {
		case <-g.reached:
			return true
		default:
			return false
		}
	})
	act()
	close(g.opened)
}

// gateBefore stops the first invocation of a function.
func gateBefore(t *testing.T, s *scene.Scene, function string) *gate {
	g := newGate()
	s.Lambda.SetFault(func(call lambda.Call) lambda.Fault {
		if call.Function == s.Name+"-"+function {
			g.pass(t)
		}
		return lambda.NoFault
	})
	return g
}

// trackFunction returns a function that waits until each invocation has ended. Call it before the first.
func trackFunction(s *scene.Scene, function string) (awaitIdle func()) {
	name := s.Name + "-" + function
	var begun atomic.Int32
	s.Lambda.SetFault(func(call lambda.Call) lambda.Fault {
		if call.Function == name {
			begun.Add(1)
		}
		return lambda.NoFault
	})
	return func() {
		s.Eventually(function+" is idle", func() bool {
			ended := slices.DeleteFunc(s.Lambda.Records(), func(r lambda.Record) bool { return r.Function != name })
			return len(ended) == int(begun.Load())
		})
	}
}

func addTargetGroup(s *scene.Scene, name string, delay time.Duration) {
	s.Account.PutTargetGroup(account.TargetGroup{Name: name, Tags: sandbox.ClusterTags(sandbox.ClusterName), DeregistrationDelay: delay})
}

const (
	uncordon = `{"spec":{"unschedulable":false}}`
	cordon   = `{"spec":{"unschedulable":true}}`
	giveUp   = `{"metadata":{"annotations":{"node-drainer/drain":"evict"}}}`
	unhold   = `{"metadata":{"annotations":{"node-drainer/drain":null}}}`
)

// addStoredCluster serves the scene's control plane once more, by a kubeconfig, and gives it a group.
func addStoredCluster(t *testing.T, s *scene.Scene) []scene.NodeOption {
	s.Check(s.Serve(t.Context(), "stored", s.Cluster))
	s.Account.PutSecret("kubeconfig", string(cluster.Kubeconfig(s.Cluster.URL, s.Cluster.CA, s.Token("stored"))))
	s.Check(s.Account.PutGroup(account.Group{Name: "stored", Tags: sandbox.ClusterTags("stored")}))
	return []scene.NodeOption{scene.InGroup("stored"), scene.InCluster("stored")}
}
