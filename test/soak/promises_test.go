package soak

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

func at(second int) time.Time { return time.Date(2026, 1, 1, 0, 0, second, 0, time.UTC) }

// The places of the requests in goodDrain's audit log.
const (
	cordoning = iota
	evicting
	listingPods
	listingVolumes
)

// goodDrain evicts one pod, leaves one target group, and releases the instance at second 10.
func goodDrain() records {
	return records{
		Stack: "ours", NodeName: "leaving", InstanceID: "i-1", WentDown: at(11),
		Audit: []cluster.AuditEntry{
			cordoning: {Time: at(1), Verb: "patch", Resource: "nodes", Name: "leaving", Code: 200},
			evicting: {
				Time: at(2), Verb: "create", Resource: "pods", Subresource: "eviction", Namespace: "ours", Name: "web", Code: 201,
				Body: []byte(`{"deleteOptions": {"preconditions": {"uid": "web"}}}`),
			},
			listingPods:    {Time: at(6), Verb: "list", Resource: "pods", Code: 200},
			listingVolumes: {Time: at(7), Verb: "list", Resource: "volumeattachments", Code: 200},
		},
		Calls: []account.Call{
			{Finished: at(9), Action: "elasticloadbalancing:DescribeTargetHealth", Params: wire.Params{"TargetGroupArn": "targetgroup/web/1"}},
			{Finished: at(10), Action: completeAction, Params: wire.Params{"InstanceId": "i-1", "LifecycleHookName": "ours"}},
		},
		Actions: []account.LifecycleAction{
			{Hook: "ours", InstanceID: "i-1", Ending: account.Completed, Ended: at(10), Result: account.Continue},
			{Hook: othersHook, InstanceID: "i-1"},
		},
		Targets: []account.Target{
			{Balancer: "web", ID: "i-1", State: account.Deregistered, DrainBegan: at(2), DrainEnded: at(8)},
			{Balancer: "web", ID: "i-2", State: account.Registered},
			{Balancer: othersBalancer, ID: "i-1", State: account.Registered},
		},
		Executions: []stepfunctions.Execution{{Name: "i-1-termination-1", Status: stepfunctions.Succeeded}},
		Pods: []cluster.PodLife{
			{Name: "web", UID: "web", Node: "leaving", Stopped: at(2), Gone: at(5)},
			{Name: "web", UID: "successor", Node: "bystander"},
			{Name: "agent", UID: "agent", Node: "leaving", Labels: map[string]string{"app": daemonApp}},
		},
		Budgets:   []budget{{Name: "web", Floor: 1, Lowest: 1}},
		AtRelease: &leftovers{},
		Node: &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Labels: map[string]string{othersMark: "x", corev1.LabelNodeExcludeBalancers: "true"},
				Annotations: map[string]string{
					othersMark:            "x",
					marks.AnnotationMarks: `{"cordoned": true, "excluded": true, "claims": [{"execution": "a"}], "targets": {"targetgroup/web/1": [80]}}`,
				},
			},
			Spec: corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: othersMark}}},
		},
		OthersTaints: []string{othersMark},
		Texts:        map[string]string{"the logs": "cordoned"},
		Secrets:      []string{tokenPrefix},
	}
}

func deletePod(r *records) {
	request := &r.Audit[evicting]
	request.Verb, request.Subresource, request.Body = "delete", "", []byte(`{"preconditions": {"uid": "web"}}`)
}

func evictUID(uid string) func(*records) {
	return func(r *records) {
		second := r.Audit[evicting]
		second.Body = fmt.Appendf(nil, `{"deleteOptions": {"preconditions": {"uid": %q}}}`, uid)
		r.Audit = append(r.Audit, second)
	}
}

func editMarks(from, to string) func(*records) {
	return func(r *records) {
		r.Node.Annotations[marks.AnnotationMarks] = strings.Replace(r.Node.Annotations[marks.AnnotationMarks], from, to, 1)
	}
}

func failWith(cause string) func(*records) {
	return func(r *records) {
		r.Actions[0].Ending, r.Executions[0].Status, r.Executions[0].Cause = "", stepfunctions.Failed, cause
	}
}

func TestEachCheckCanFail(t *testing.T) {
	type promises = []promise
	covered := map[promise]bool{}
	for _, test := range []struct {
		name   string
		change func(*records)
		want   promises
	}{
		{"a good drain", func(*records) {}, nil},

		{"a pod is left", func(r *records) { r.AtRelease.Pods = []string{"web"} }, promises{releasedDrained}},
		{"a volume is left", func(r *records) { r.AtRelease.Volumes = []string{"data"} }, promises{releasedDrained}},
		{"a pod is left on a dead instance", func(r *records) { r.AtRelease.Pods, r.WentDown = []string{"web"}, at(9) }, nil},
		{"nobody saw the release", func(r *records) { r.AtRelease = nil }, promises{releasedDrained}},
		{"a target still drains", func(r *records) { r.Targets[0].DrainEnded = at(12) }, promises{releasedDrained}},
		{"the read of the pods failed", func(r *records) { r.Audit[listingPods].Code = 500 }, promises{releasedDrained}},
		{"the volumes were read too early", func(r *records) { r.Audit[listingVolumes].Time = at(1) }, promises{releasedDrained}},
		{"the read of the target was throttled", func(r *records) { r.Calls[0].ErrorCode = "Throttling" }, promises{releasedDrained}},
		{"the target was read too early", func(r *records) { r.Calls[0].Finished = at(7) }, promises{releasedDrained}},

		{"a pod is deleted on a scale-in", deletePod, promises{budgetsKept}},
		{"a pod is deleted early in a notice", func(r *records) { deletePod(r); r.SpotDeadline = at(120) }, promises{budgetsKept}},
		{"a pod is deleted when its grace demands", func(r *records) { deletePod(r); r.SpotDeadline = at(42) }, nil},
		{"the node is tainted", func(r *records) { r.Audit[cordoning].Body = []byte(`{"effect":"NoExecute"}`) }, promises{budgetsKept}},
		{"too few pods were ready", func(r *records) { r.Budgets[0].Lowest = 0 }, promises{budgetsKept}},

		{"the hook still waits", func(r *records) { r.Actions[0].Ending = "" }, promises{noHookForgotten}},
		{"the hook timed out", func(r *records) { r.Actions[0].Ending = account.TimedOut }, promises{noHookForgotten}},
		{"the hook never fired", func(r *records) { r.Actions = nil }, promises{noHookForgotten}},
		{"a failure explains nothing", failWith("401"), promises{noHookForgotten, noHumanNeeded}},
		{"a failure explains itself", failWith("401. Fix: map the role. It goes at 2026-01-01T02:00:00Z."), promises{noHumanNeeded}},

		{"a pod is evicted twice", evictUID("web"), nil},
		{"its successor is evicted", evictUID("successor"), promises{repeatsHarmless}},
		{"an eviction names no UID", evictUID(""), promises{repeatsHarmless}},
		{"the DaemonSet's pod is evicted", evictUID("agent"), promises{repeatsHarmless}},
		{"our cordon is not recorded", editMarks(`"cordoned": true,`, ""), promises{repeatsHarmless}},
		{"another's cordon is recorded as ours", func(r *records) { r.OthersCordon = true }, promises{repeatsHarmless}},
		{"our label is not recorded", editMarks(`"excluded": true,`, ""), promises{repeatsHarmless}},
		{"a target is not recorded", editMarks("/web/", "/api/"), promises{repeatsHarmless}},
		{"a claim is doubled", editMarks(`[{`, `[{"execution": "a"}, {`), promises{repeatsHarmless}},
		{"the hook is abandoned", func(r *records) { r.Actions[0].Result = account.Abandon }, promises{repeatsHarmless}},
		{"a notice starts two executions", func(r *records) {
			r.Executions[0].Name = "i-1-spot-1"
			r.Executions = append(r.Executions, r.Executions[0])
		}, promises{repeatsHarmless}},

		{"a bystander is patched", func(r *records) { r.Audit[cordoning].Name = "bystander" }, promises{onlyOursTouched}},
		{"a bystander's pod stops", func(r *records) { r.Pods[1].Stopped = at(3) }, promises{onlyOursTouched}},
		{"a bystander leaves its balancer", func(r *records) { r.Targets[1].State = account.Draining }, promises{onlyOursTouched}},
		{"we leave another cluster's balancer", func(r *records) { r.Targets[2].State = account.Draining }, promises{onlyOursTouched}},
		{"a write names another instance", func(r *records) { r.Calls[1].Params["InstanceId"] = "i-2" }, promises{onlyOursTouched}},
		{"a write names another hook", func(r *records) { r.Calls[1].Params["LifecycleHookName"] = othersHook }, promises{onlyOursTouched}},
		{"another hook is heartbeated", func(r *records) { r.Actions[1].Heartbeats = []time.Time{at(1)} }, promises{onlyOursTouched}},
		{"another's taint is lost", func(r *records) { r.Node.Spec.Taints = nil }, promises{onlyOursTouched}},
		{"another's label is lost", func(r *records) { delete(r.Node.Labels, othersMark) }, promises{onlyOursTouched}},

		{"an execution never ends", func(r *records) { r.Executions[0].Status = stepfunctions.Running }, promises{noHumanNeeded}},
		{"a pod is asked in time", func(r *records) { r.NoticeArrived, r.SpotDeadline = true, at(3) }, nil},
		{"a pod is asked too late", func(r *records) { r.NoticeArrived, r.SpotDeadline = true, at(1) }, promises{insideNotice}},
		{"a pod is never asked", func(r *records) {
			r.NoticeArrived, r.SpotDeadline, r.Audit[evicting].Code, r.Pods[0].Stopped = true, at(120), 429, time.Time{}
		}, promises{insideNotice}},
		{"a token is logged", func(r *records) { r.Texts["the logs"] += tokenPrefix + "aHR0" }, promises{noTokenShown}},
	} {
		seen := goodDrain()
		test.change(&seen)
		breaches := broken(seen)
		if len(breaches) != len(test.want) || slices.ContainsFunc(test.want, func(p promise) bool { return breaches[p] == nil }) {
			t.Errorf("%s: broken are %q, want %q", test.name, breaches, test.want)
		}
		for name := range breaches {
			covered[name] = true
		}
	}
	if len(covered) != len(checks) {
		t.Errorf("of %d checks, only these ever failed: %v", len(checks), covered)
	}
}

func TestASeedFixesItsScenarioAndFaults(t *testing.T) {
	fates := func(seed uint64, othersBetween int) (all []fault) {
		s := newStorm(newScenario(seed))
		for range 100 {
			for range othersBetween {
				s.draw("list", false, apiCut)
			}
			kind, _ := s.draw("evict", true, apiCut, apiFailed)
			all = append(all, kind)
		}
		return all
	}
	if !reflect.DeepEqual(newScenario(7), newScenario(7)) || !slices.Equal(fates(7, 0), fates(7, 2)) {
		t.Error("one seed gave two different drains")
	}
	if slices.Equal(fates(7, 0), fates(8, 0)) {
		t.Error("two seeds gave the same faults")
	}
}
