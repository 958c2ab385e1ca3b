package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestAPodsNameIsNotItsIdentity(t *testing.T) {
	s := scene.New(t, scene.Proxied())
	node, other := s.Node("a"), s.Node("b")
	s.Pod("db", node)
	asked, replaced := make(chan struct{}), make(chan struct{})
	var once sync.Once
	s.Proxy.SetHook(func(r *http.Request) cluster.Fault {
		if strings.HasSuffix(r.URL.Path, "/eviction") {
			once.Do(func() { close(asked) })
			<-replaced
		}
		return cluster.Fault{}
	})

	s.ScaleIn(node)
	<-asked
	s.Check(s.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), "db", *metav1.NewDeleteOptions(0)))
	s.Pod("db", other)
	close(replaced)
	endsAs(t, s.Drain(node), drain.Drained)

	expect(t, len(stops(s, "db")) == 0, "the new pod of the same name was evicted")
}

func TestANodesNameIsNotItsIdentity(t *testing.T) {
	s := scene.New(t, impatient)
	old := s.Node("a", scene.InTargetGroups("web"))
	s.Pod("held", old, scene.Annotated("node-drainer/drain", "wait"))
	s.ScaleIn(old)
	s.Drain(old).Fails("DrainBlocked")
	s.Check(s.RemoveNode(t.Context(), old))
	successor := s.Node("a")
	s.Pod("fresh", successor)

	receipt := endsAs(t, s.Drain(old).Redrive(), drain.Incomplete)

	expectText(t, receipt.Skipped[0], "the Node was deleted in mid-drain")
	expectUntouched(t, s, successor)
	expect(t, len(stops(s, "fresh")) == 0, "a pod of the new node was evicted")
	expectReleased(t, s, old, account.Continue)
}

func TestNoWritersMarksAreLost(t *testing.T) {
	s := scene.New(t, scene.Proxied())
	addGroup(s, "tainted", "node-drainer/events.termination", "taint")
	s.Sweep()
	node := s.Node("a", scene.InGroup("tainted"))
	s.Pod("slow", node, scene.ExitAfter(15*time.Second))
	// Another writer gets in between our read and our write, for every second patch.
	var patches atomic.Int32
	s.Proxy.SetHook(func(r *http.Request) cluster.Fault {
		if r.Method == http.MethodPatch && patches.Add(1)%2 == 1 {
			object, err := s.Kube.CoreV1().Nodes().Get(r.Context(), node.Name, metav1.GetOptions{})
			for key := fmt.Sprint("theirs-", patches.Load()/2); err == nil; {
				object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectPreferNoSchedule})
				if _, err = s.Kube.CoreV1().Nodes().Update(r.Context(), object, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
					break
				}
				object, err = s.Kube.CoreV1().Nodes().Get(r.Context(), node.Name, metav1.GetOptions{})
			}
		}
		return cluster.Fault{}
	})
	dropEvents(s, "State-change")

	s.ScaleIn(node)
	s.Drain(node).Says("slow")
	patchNode(t, s, node, `{"spec":{"unschedulable":false},"metadata":{"labels":{"`+excludeLabel+`":null}}}`)
	endsAs(t, s.Drain(node), drain.Drained)

	object := s.NodeObject(node)
	expectText(t, fmt.Sprint(object.Spec.Taints), "theirs-0", "theirs-1", "theirs-2", "node-drainer/draining")
	expect(t, object.Spec.Unschedulable && object.Labels[excludeLabel] == "true", "our marks were not put back")
}
