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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/report"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func TestTheNextDrainGetsTheSlotOnceTheMovedPodsAreReady(t *testing.T) {
	s := scene.New(t, shortHook)
	first := s.Node("a")
	s.Deployment("web", 1, scene.Annotated("node-drainer/replace-first", "false"), scene.ReadyAfter(aWhile))
	s.Node("c")

	s.ScaleIn(first)
	s.Drain(first).Says("waiting for 1 workload to be Ready elsewhere")
	second := s.Node("b")
	s.ScaleIn(second)
	s.Drain(second).Says("queued")
	s.Drain(second).Says("took a slot")
	expect(t, s.ReadyPods("web") == 1, "the slot was given up before the new pod was Ready")

	receipt := endsAs(t, s.Drain(first), drain.Drained)
	expect(t, len(receipt.NotLanded)+len(receipt.Unchecked) == 0 && receipt.Seconds.Workloads > 5, "receipt: %+v", receipt)
}

func TestWhatCannotLandIsInTheReceiptTheNotificationAndTheExitCode(t *testing.T) {
	s := scene.New(t, briefKeep)
	ctl, node := operator{t: t, s: s}, s.Node("a", scene.NodeLabel("zone", "east"))
	s.Volume("data", 0)
	const inZone = `{"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [
		{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]}]}}}}`
	_, err := s.Kube.CoreV1().PersistentVolumes().Patch(t.Context(), s.Name+"-data", types.MergePatchType, []byte(inZone), metav1.PatchOptions{})
	s.Check(err)
	s.StatefulSet("search", 1, scene.Mounting("data"))
	s.Deployment("web", 1, scene.Annotated("node-drainer/replace-first", "false"))
	s.Node("b", scene.NodeLabel("zone", "west"))

	ctl.exits(1, "drain", node.Name).says("1 workload did not land", "not landed StatefulSet "+s.Namespace+"/search")

	receipt := endsAs(t, s.Drain(node), drain.Drained)
	expect(t, len(receipt.NotLanded) == 1, "it names %q", receipt.NotLanded)
	expectText(t, receipt.NotLanded[0]+receipt.NoRoom, "search-0 is Unschedulable", "node affinity", "no room for")
	sent := notifications(s)
	expect(t, len(sent) == 1, "it sent %+v", sent)
	expectText(t, sent[0].Message, "not landed: "+receipt.NotLanded[0], "outage: StatefulSet "+s.Namespace+"/search")
	ctl.exits(1, "show", "--follow", node.Name)
}

func TestAQuotaThatKeepsAStatefulSetFromItsPodIsQuoted(t *testing.T) {
	s := scene.New(t, briefKeep)
	node := s.Node("a")
	s.StatefulSet("db", 1)
	s.Node("b")
	s.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none, namespace: %s}, spec: {hard: {pods: "0"}}}`, s.Namespace)
	s.Eventually("the quota is in force", func() bool {
		quota, err := s.Kube.CoreV1().ResourceQuotas(s.Namespace).Get(t.Context(), "none", metav1.GetOptions{})
		return err == nil && len(quota.Status.Used) > 0
	})

	receipt := endsAs(t, s.Start(`{"node": %q}`, node.Name), drain.Drained)

	expectText(t, fmt.Sprint(receipt.NotLanded), "/db: its controller has made no new pod", "exceeded quota")
}

func TestTwoDrainsThatTakeTheLastReplicasTogetherCountTheOutage(t *testing.T) {
	s := scene.New(t, heedless)
	nodes := []scene.Node{s.Node("a"), s.Node("b")}
	s.Deployment("web", 2, scene.Annotated("node-drainer/replace-first", "false"), func(p *corev1.PodTemplateSpec) {
		apart := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: p.Labels}}
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{apart},
		}}
	})
	// Neither eviction is answered until both were sent, so each drain has decided while the other pod was Ready.
	var asked sync.Map
	both := make(chan struct{})
	release := sync.OnceFunc(func() { close(both) })
	s.EvictionWebhook("web", func(ctx context.Context, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		if other, _ := asked.LoadOrStore("first", request.Name); other != request.Name {
			release()
		}
		select {
		case <-both:
		case <-ctx.Done():
		}
		return nil
	})

	drains := []scene.Drain{s.Start(`{"node": %q}`, nodes[0].Name), s.Start(`{"node": %q}`, nodes[1].Name)}

	outages := fmt.Sprint(endsAs(t, drains[0], drain.Drained).Outages, endsAs(t, drains[1], drain.Drained).Outages)
	expectText(t, outages, "/web: no pod was Ready")
	expectText(t, fmt.Sprint(notifications(s)), "drain caused an outage: node ")
}

func TestALastNodeDoesNotWaitForPodsThatHaveNowhereToGo(t *testing.T) {
	s := scene.New(t, scene.OwnCluster(scene.Checkout().Kubernetes()))
	node := s.Node("a")
	s.StatefulSet("db", 1)

	s.ScaleIn(node)
	s.Drain(node).Says("the cluster has no schedulable Node left")

	expectText(t, fmt.Sprint(endsAs(t, s.Drain(node), drain.Drained).NotLanded), "db-0 is Unschedulable")
}

func TestHarmIsToldAlthoughTheAnswersOfEvictBatchAndTheNotificationAreLost(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a")
	s.StatefulSet("db", 1)
	s.Node("b")
	var recovered atomic.Bool
	s.Account.SetFaults(func(call account.Call) account.Fault {
		if call.Action == "sns:Publish" && !recovered.Load() {
			return account.Fault{Fail: account.Throttle}
		}
		return account.Fault{}
	})
	evict := gateBefore(t, s, "evict")

	d := s.Start(`{"node": %q}`, node.Name)
	// To the drain, this is an earlier try of the step that evicted the pod and died.
	evict.meanwhile(s, func() {
		removePod(t, s, "db-0")
		s.Eventually("db runs again", func() bool { return len(s.Gone(node, "db")) == 1 && s.ReadyPods("db") == 1 })
	})
	s.Eventually("the notification has failed", func() bool {
		return slices.ContainsFunc(s.Logs(), func(line account.LogEvent) bool {
			return strings.Contains(line.Message, "-notify") && strings.Contains(line.Message, `"ERROR"`)
		})
	})
	recovered.Store(true)

	expectText(t, fmt.Sprint(endsAs(t, d, drain.Drained).Outages), "/db: its pods were told to stop before")
	expect(t, len(notifications(s)) == 1, "it sent %+v", notifications(s))
}

func TestASpotDrainsOutageIsInTheReport(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.Spot())
	s.StatefulSet("solo", 1, scene.ReadyAfter(2*time.Second))
	s.Node("b")

	s.Send(spotEvent(node, time.Now()))
	receipt := endsAs(t, s.Drain(node), drain.Drained)

	expect(t, len(receipt.Outages) == 1 && len(receipt.NotLanded) == 0, "receipt: %+v", receipt)
	s.Eventually("the ending is logged", func() bool { return strings.Contains(fmt.Sprint(s.Logs()), drain.ReceiptMessage) })
	var r report.Report
	operator{t: t, s: s}.exits(0, "report", "-o", "json").decode(&r)
	expect(t, r.Total.Outages == 1 && r.Total.Uncounted == 0, "the report has %+v", r.Total)
}

func TestAnEvictionWhoseAnswerIsLostIsCountedWithItsOutage(t *testing.T) {
	s := scene.New(t, shortHook, scene.Proxied())
	node := s.Node("a")
	s.Deployment("web", 1, scene.Annotated("node-drainer/replace-first", "false"), scene.ReadyAfter(0))
	s.Node("b")
	s.Proxy.SetHook(func(r *http.Request) cluster.Fault {
		return cluster.Fault{CutAfter: strings.HasSuffix(r.URL.Path, "/eviction")}
	})

	s.ScaleIn(node)
	receipt := endsAs(t, s.Drain(node), drain.Drained)
	expect(t, receipt.Evicted == 1 && len(receipt.Outages) == 1, "receipt: %+v", receipt)
}
