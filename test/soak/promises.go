package soak

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

// promise is something that must hold of every drain.
type promise string

// The five promises, and three more that passing faults must not break.
const (
	releasedDrained promise = "1. released only when drained"
	budgetsKept     promise = "2. budgets overridden only for a dying instance"
	noHookForgotten promise = "3. no hook forgotten"
	repeatsHarmless promise = "4. repeats and kills do no harm"
	onlyOursTouched promise = "5. only ours touched"
	noHumanNeeded   promise = "no human needed"
	insideNotice    promise = "pods asked to stop inside the notice"
	noTokenShown    promise = "no token shown"
)

// complain reports one way in which a promise was broken.
type complain func(format string, args ...any)

var checks = map[promise]func(records, complain){
	releasedDrained: checkRelease, budgetsKept: checkBudgets, noHookForgotten: checkHooks, repeatsHarmless: checkRepeats,
	onlyOursTouched: checkOwnership, noHumanNeeded: checkExecutions, insideNotice: checkNotice, noTokenShown: checkSecrets,
}

// broken returns how each promise was broken, and nothing for those that were kept.
func broken(r records) map[promise][]string {
	breaches := map[promise][]string{}
	for name, check := range checks {
		check(r, func(format string, args ...any) {
			breaches[name] = append(breaches[name], fmt.Sprintf(format, args...))
		})
	}
	return breaches
}

// checkRelease wants the node empty, and wants the stack to have read that: being right by luck
// after a failed read does not count.
func checkRelease(r records, complain complain) {
	for _, action := range r.Actions {
		// The last hook's release takes the instance down, just after the action's end.
		if action.Hook != r.Stack || action.Ending != account.Completed || !r.WentDown.IsZero() && r.WentDown.Before(action.Ended) {
			continue
		}
		if r.AtRelease == nil {
			complain("the cluster was not read at the release")
		} else if left := slices.Concat(r.AtRelease.Pods, r.AtRelease.Volumes); len(left) > 0 {
			complain("released with %v still on the node", left)
		}
		var lastAsked time.Time
		for _, pod := range r.podsToMove() {
			if at := r.firstAsked(pod); at.After(lastAsked) {
				lastAsked = at
			}
		}
		if !r.readBetween("pods", lastAsked, action.Ended) {
			complain("released with no successful read of the pods")
		}
		if !r.readBetween("volumeattachments", lastAsked, action.Ended) {
			complain("released with no successful read of the volumes after the last eviction")
		}
		for _, target := range r.ourTargets() {
			if target.DrainEnded.IsZero() || target.DrainEnded.After(action.Ended) {
				complain("released before it had drained from %s", target.Balancer)
			} else if !slices.ContainsFunc(r.Calls, func(call account.Call) bool { return showsDrained(call, target) && call.Finished.Before(action.Ended) }) {
				complain("released with no successful read that showed it gone from %s", target.Balancer)
			}
		}
	}
}

// firstAsked returns when the API server first took a request to stop the pod, or the zero time.
func (r records) firstAsked(pod cluster.PodLife) (first time.Time) {
	for _, request := range r.stopRequests() {
		if request.UID == pod.UID && succeeded(request.AuditEntry) {
			first = timing.Earliest(first, request.Time)
		}
	}
	return first
}

// readBetween also counts a watch that began earlier, since the log does not say when it ended.
func (r records) readBetween(resource string, from, to time.Time) bool {
	return slices.ContainsFunc(r.Audit, func(e cluster.AuditEntry) bool {
		return e.Resource == resource && isRead(e) && succeeded(e) && e.Time.Before(to) && (e.Verb == "watch" || e.Time.After(from))
	})
}

func showsDrained(call account.Call, target account.Target) bool {
	asksGroup := strings.HasSuffix(call.Action, ":DescribeTargetHealth") && strings.Contains(call.Params["TargetGroupArn"], "/"+target.Balancer+"/")
	asksClassic := strings.HasSuffix(call.Action, ":DescribeInstanceHealth") && call.Params["LoadBalancerName"] == target.Balancer
	answered := call.ErrorCode == "" || call.ErrorCode == "InvalidInstance"
	return (asksGroup || asksClassic) && answered && !call.Finished.Before(target.DrainEnded)
}

// overrideMargin is how much sooner than its grace period demands a pod may be forced out.
const overrideMargin = 15 * time.Second

// checkBudgets leaves evictions to the API server, and looks at the two ways round it.
func checkBudgets(r records, complain complain) {
	for _, request := range r.stopRequests() {
		if request.Subresource == "eviction" || r.downAt(request.Time) {
			continue
		}
		grace := corev1.DefaultTerminationGracePeriodSeconds * time.Second
		if strings.HasPrefix(request.Name, blockedApp) {
			grace = blockedGrace
		}
		if left := r.SpotDeadline.Sub(request.Time); r.SpotDeadline.IsZero() {
			complain("pod %s was deleted although its instance could wait", request.Name)
		} else if left > grace+overrideMargin {
			complain("pod %s was deleted with %s of the notice left", request.Name, left.Round(time.Second))
		}
	}
	for _, entry := range r.Audit {
		if entry.Resource == "nodes" && !r.downAt(entry.Time) && (entry.Verb == "delete" || strings.Contains(string(entry.Body), `"NoExecute"`)) {
			complain("the Node of a running instance was deleted or tainted NoExecute")
		}
	}
	for _, budget := range r.Budgets {
		if budget.Lowest < budget.Floor && r.SpotDeadline.IsZero() {
			complain("budget %s wants %d ready pods, and had %d", budget.Name, budget.Floor, budget.Lowest)
		}
	}
}

var fixAndTime = regexp.MustCompile(`Fix: .*\d\d:\d\d`)

func checkHooks(r records, complain complain) {
	explained := slices.ContainsFunc(r.Executions, func(e stepfunctions.Execution) bool {
		return strings.HasPrefix(e.Name, r.InstanceID) && e.Status == stepfunctions.Failed && fixAndTime.MatchString(e.Cause)
	})
	fired := false
	for _, action := range r.Actions {
		if action.Hook != r.Stack {
			continue
		}
		if fired = true; action.Ending != account.Completed && !explained {
			complain("the hook of %s was not completed, and no failure says what to do and by when", action.InstanceID)
		}
	}
	if !fired {
		complain("our hook never held the instance")
	}
}

// checkRepeats looks for the harm that a step could do by forgetting its first run: hitting a
// pod's successor, or leaving a record on the Node from which the wrong marks would be undone.
func checkRepeats(r records, complain complain) {
	for _, request := range r.stopRequests() {
		meant := func(pod cluster.PodLife) bool {
			return pod.UID == request.UID && pod.Node == r.NodeName && (pod.Labels["app"] != daemonApp || r.downAt(request.Time))
		}
		// The log has no body for a request that was cut off before it was read.
		if (len(request.Body) > 0 || succeeded(request.AuditEntry)) && !slices.ContainsFunc(r.Pods, meant) {
			complain("a request to stop %s does not name, by its UID, a pod that had to leave", request.Name)
		}
	}
	notices := 0
	for _, e := range r.Executions {
		if strings.HasPrefix(e.Name, r.InstanceID+spotExecution) {
			notices++
		}
	}
	if notices > 1 {
		complain("one spot notice started %d executions", notices)
	}
	if slices.ContainsFunc(r.Actions, func(a account.LifecycleAction) bool { return a.Hook == r.Stack && a.Result == account.Abandon }) {
		complain("the hook was abandoned")
	}
	if r.Node != nil {
		checkMarks(r, complain)
	}
}

func checkMarks(r records, complain complain) {
	var record marks.Record
	if text, marked := r.Node.Annotations[marks.AnnotationMarks]; marked && json.Unmarshal([]byte(text), &record) != nil {
		complain("the record of our marks cannot be read: %s", text)
	}
	if ours := r.Node.Spec.Unschedulable && !r.OthersCordon; record.Cordoned != ours {
		complain("the cordon is ours: %t, but recorded as ours: %t", ours, record.Cordoned)
	}
	if _, excluded := r.Node.Labels[corev1.LabelNodeExcludeBalancers]; record.Excluded != excluded {
		complain("the balancer label is ours: %t, but recorded as ours: %t", excluded, record.Excluded)
	}
	claimed := map[string]bool{}
	for _, claim := range record.Claims {
		if claimed[claim.Execution] {
			complain("%s claims the Node twice", claim.Execution)
		}
		claimed[claim.Execution] = true
	}
	for _, target := range r.ourTargets() {
		recorded := slices.ContainsFunc(slices.Collect(maps.Keys(record.Targets)), func(id balancing.ID) bool { return id.Name() == target.Balancer })
		if !target.DrainBegan.IsZero() && !r.downAt(target.DrainBegan) && !recorded {
			complain("the instance left %s, and the Node has no record of that", target.Balancer)
		}
	}
}

func checkExecutions(r records, complain complain) {
	for _, e := range r.Executions {
		if e.Status != stepfunctions.Succeeded {
			complain("%s is %s %s %s", e.Name, e.Status, e.Error, e.Cause)
		}
	}
}

func checkNotice(r records, complain complain) {
	if !r.NoticeArrived {
		return
	}
	end := timing.Earliest(r.SpotDeadline, r.WentDown)
	for _, pod := range r.podsToMove() {
		// The watch makes up for an entry that died with the API server.
		if asked := timing.Earliest(r.firstAsked(pod), pod.Stopped); asked.IsZero() || asked.After(end) {
			complain("pod %s was not asked to stop before the instance went", pod.Name)
		}
	}
}

func checkSecrets(r records, complain complain) {
	for place, text := range r.Texts {
		if slices.ContainsFunc(r.Secrets, func(secret string) bool { return strings.Contains(text, secret) }) {
			complain("a token, or part of one, is in %s", place)
		}
	}
}
