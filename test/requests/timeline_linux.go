package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

// burstGap is the longest pause between two failures that share a line.
const burstGap = time.Second

type event struct {
	at   time.Time
	text string
}

// timeline is all that happened in a round, and how its pods and nodes stand now.
type timeline struct {
	mu     sync.Mutex
	began  time.Time
	events []event
	// last has the last line about each object, so that a change which the line does not show makes none.
	last  map[string]string
	pods  map[types.UID]*corev1.Pod
	nodes map[string]*corev1.Node
	// evictions has the time of each workload's last one.
	evictions map[string]time.Duration
}

func newTimeline() *timeline {
	return &timeline{
		began: time.Now(), last: map[string]string{},
		pods: map[types.UID]*corev1.Pod{}, nodes: map[string]*corev1.Node{}, evictions: map[string]time.Duration{},
	}
}

func (t *timeline) lock() (unlock func()) {
	t.mu.Lock()
	return t.mu.Unlock
}

// begin marks the start of the drain, from which all times count.
func (t *timeline) begin() time.Time {
	defer t.lock()()
	t.began = time.Now()
	t.events = append(t.events, event{t.began, "THE DRAIN BEGINS"})
	return t.began
}

func (t *timeline) add(format string, args ...any) {
	defer t.lock()()
	t.events = append(t.events, event{time.Now(), fmt.Sprintf(format, args...)})
}

// Write takes a program's output.
func (t *timeline) Write(output []byte) (int, error) {
	for line := range strings.Lines(string(output)) {
		t.add("output %s", strings.TrimSpace(line))
	}
	return len(output), nil
}

// note adds a line about an object, unless that is the same as the last. The caller holds the lock.
func (t *timeline) note(at time.Time, object string, words ...string) {
	text := strings.Join(strings.Fields(object+" "+strings.Join(words, " ")), " ")
	if t.last[object] != text {
		t.last[object] = text
		t.events = append(t.events, event{at, text})
	}
}

func when(condition bool, word string) string {
	if condition {
		return word
	}
	return ""
}

// watch follows the cluster until ctx ends, and the drains until the sandbox closes.
func (t *timeline) watch(ctx context.Context, s *sandbox.Sandbox, namespace string) error {
	s.StepFunctions.Subscribe(t.seeStep)
	client := s.Cluster.Client
	return errors.Join(
		cluster.Watch(ctx, client.CoreV1().RESTClient(), "nodes", "", t.seeNode),
		cluster.Watch(ctx, client.CoreV1().RESTClient(), "pods", namespace, t.seePod),
		cluster.Watch(ctx, client.DiscoveryV1().RESTClient(), "endpointslices", namespace, t.seeSlice),
		cluster.Watch(ctx, client.PolicyV1().RESTClient(), "poddisruptionbudgets", namespace, t.seeBudget))
}

func (t *timeline) seeStep(change stepfunctions.Change) {
	switch e, state := change.Execution, change.State; {
	case sandbox.RepeatsNotice(e):
	case change.Kind == stepfunctions.StateExited && state.Type == "Task":
		t.add("drain %.19s %s: %s", e.Name, state.Name, sandbox.Summary(state.Output))
	case change.Kind == stepfunctions.AttemptFailed:
		t.add("drain %.19s %s: %s: %s", e.Name, state.Name, state.Error, sandbox.Message(state.Cause))
	case change.Kind == stepfunctions.StatusChanged:
		t.add("drain %s %s", e.Name, e.Status)
	}
}

func (t *timeline) seeNode(node *corev1.Node, gone bool) {
	defer t.lock()()
	t.nodes[node.Name] = node
	words := []string{node.Spec.ProviderID}
	for _, address := range node.Status.Addresses {
		words = append(words, when(address.Type == corev1.NodeInternalIP, address.Address))
	}
	for _, taint := range node.Spec.Taints {
		words = append(words, taint.Key)
	}
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	t.note(time.Now(), "node "+node.Name, append(words, when(isReady(node), "Ready"), when(excluded, "excluded"), when(gone, "GONE"))...)
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func (t *timeline) takesPods(name string) bool {
	defer t.lock()()
	node := t.nodes[name]
	return node != nil && isReady(node) && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady })
}

func (t *timeline) seePod(pod *corev1.Pod, gone bool) {
	defer t.lock()()
	if before := t.pods[pod.UID]; before != nil && before.DeletionTimestamp == nil && pod.DeletionTimestamp != nil {
		t.evictions[pod.Labels[appLabel]] = time.Since(t.began)
	}
	t.pods[pod.UID] = pod
	if gone {
		delete(t.pods, pod.UID)
	}
	words := []string{pod.Spec.NodeName, pod.Status.PodIP, string(pod.Status.Phase)}
	for _, c := range pod.Status.Conditions {
		words = append(words, when(c.Type == corev1.PodReady, fmt.Sprintf("Ready=%s %s", c.Status, c.Reason)))
	}
	t.note(time.Now(), "pod "+pod.Name, append(words, when(pod.DeletionTimestamp != nil, "deleting"), when(gone, "GONE"))...)
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil && waiting.Message != "" {
			t.note(time.Now(), "container "+pod.Name, waiting.Message)
		}
		// The app's last words are the time of its SIGTERM.
		if ended := container.State.Terminated; ended != nil {
			if at, err := time.Parse(time.RFC3339Nano, ended.Message); err == nil {
				t.note(at, "SIGTERM "+pod.Name, pod.Spec.NodeName)
			}
		}
	}
}

func serves(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (t *timeline) podsOf(workload string) []*corev1.Pod {
	defer t.lock()()
	return slices.DeleteFunc(slices.Collect(maps.Values(t.pods)), func(pod *corev1.Pod) bool { return pod.Labels[appLabel] != workload })
}

func (t *timeline) lastEvictions() map[string]time.Duration {
	defer t.lock()()
	return maps.Clone(t.evictions)
}

// seeSlice keeps to a workload's ClusterIP Service, since all its Services have the same endpoints.
func (t *timeline) seeSlice(slice *discoveryv1.EndpointSlice, _ bool) {
	workload, ok := strings.CutSuffix(slice.Labels[discoveryv1.LabelServiceName], "-clusterip")
	if !ok {
		return
	}
	var words []string
	for _, endpoint := range slice.Endpoints {
		is := endpoint.Conditions
		words = append(words, endpoint.Addresses[0]+when(!ptr.Deref(is.Ready, true), "(unready)")+when(ptr.Deref(is.Terminating, false), "(terminating)"))
	}
	slices.Sort(words)
	defer t.lock()()
	t.note(time.Now(), "endpoints "+workload, words...)
}

func (t *timeline) seeBudget(budget *policyv1.PodDisruptionBudget, _ bool) {
	defer t.lock()()
	status := budget.Status
	t.note(time.Now(), "budget "+budget.Name, fmt.Sprintf("allows %d, healthy %d, disrupted %v",
		status.DisruptionsAllowed, status.CurrentHealthy, slices.Sorted(maps.Keys(status.DisruptedPods))))
}

// addFailures adds a line for each burst of like failures in a stream that has ended, at the time when its first was sent.
func (t *timeline) addFailures(s *stream) {
	defer t.lock()()
	byReason := map[string][]time.Time{}
	for _, f := range s.failures {
		byReason[f.reason] = append(byReason[f.reason], f.sent)
	}
	for reason, sent := range byReason {
		slices.SortFunc(sent, time.Time.Compare)
		for len(sent) > 0 {
			n := 1
			for n < len(sent) && sent[n].Sub(sent[n-1]) < burstGap {
				n++
			}
			text := fmt.Sprintf("FAILED %s: %d sent until %.2f: %s", s.count, n, sent[n-1].Sub(t.began).Seconds(), reason)
			t.events, sent = append(t.events, event{sent[0], text}), sent[n:]
		}
	}
}

func (t *timeline) write(path string, r result) error {
	defer t.lock()()
	slices.SortStableFunc(t.events, func(a, b event) int { return a.at.Compare(b.at) })
	text := fmt.Appendf(nil, "%s\n%+v\nSeconds count from %s.\n\n", r, r.Timing, t.began.Format(time.StampMilli))
	for _, e := range t.events {
		text = fmt.Appendf(text, "%7.2f %s\n", e.at.Sub(t.began).Seconds(), e.text)
	}
	return os.WriteFile(path, text, 0o644)
}
