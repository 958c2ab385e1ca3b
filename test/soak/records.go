package soak

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

const (
	completeAction = "autoscaling:CompleteLifecycleAction"
	// spotExecution is in the name of an execution that a spot notice started.
	spotExecution = "-spot-"
)

// records is what others saw of one drain. Nothing in it is the drain's own account of its work.
type records struct {
	// Stack is also the name of our hook, and of the workloads' namespace.
	Stack, NodeName, InstanceID string
	// SpotDeadline is zero without a spot interruption, and WentDown while the instance runs.
	SpotDeadline, WentDown time.Time
	NoticeArrived          bool

	// Audit and Calls hold only the stack's requests, to the API server and to AWS.
	Audit      []cluster.AuditEntry
	Calls      []account.Call
	Actions    []account.LifecycleAction
	Targets    []account.Target
	Executions []stepfunctions.Execution
	Pods       []cluster.PodLife
	Budgets    []budget

	// AtRelease is what was on the node when the call to complete the hook reached AWS.
	AtRelease *leftovers
	// Node is the last that was seen of the Node, and OthersTaints what others had put on it by then.
	Node         *corev1.Node
	OthersTaints []string
	OthersCordon bool

	// Texts is all that a person can read, by where it is. Secrets must be in none of it.
	Texts   map[string]string
	Secrets []string
}

// budget is the fewest ready pods that a budget allowed, and the fewest that the pod watch saw.
type budget struct {
	Name          string
	Floor, Lowest int
}

// leftovers leave out the DaemonSet's pod, which is meant to stay.
type leftovers struct{ Pods, Volumes []string }

// stopRequest is an eviction or a deletion.
type stopRequest struct {
	cluster.AuditEntry
	// UID is the request's precondition.
	UID types.UID
}

func (r records) stopRequests() (requests []stopRequest) {
	type options struct{ Preconditions struct{ UID types.UID } }
	for _, entry := range r.Audit {
		if entry.Resource != "pods" || isRead(entry) {
			continue
		}
		var body struct {
			options
			DeleteOptions *options
		}
		_ = json.Unmarshal(entry.Body, &body) // A body that cannot be read has no precondition.
		if body.DeleteOptions != nil {
			body.options = *body.DeleteOptions
		}
		requests = append(requests, stopRequest{entry, body.Preconditions.UID})
	}
	return requests
}

// podsToMove returns the pods that a drain must stop.
func (r records) podsToMove() []cluster.PodLife {
	return slices.DeleteFunc(slices.Clone(r.Pods), func(pod cluster.PodLife) bool {
		return pod.Node != r.NodeName || pod.Labels["app"] == daemonApp
	})
}

// ourTargets returns the instance's places in the cluster's balancers.
func (r records) ourTargets() []account.Target {
	return slices.DeleteFunc(slices.Clone(r.Targets), func(target account.Target) bool { return !r.isOurs(target) })
}

func (r records) isOurs(target account.Target) bool {
	return target.ID == r.InstanceID && target.Balancer != othersBalancer
}

// downAt reports whether the instance had begun to shut down by then.
func (r records) downAt(t time.Time) bool { return !r.WentDown.IsZero() && !t.Before(r.WentDown) }

func succeeded(entry cluster.AuditEntry) bool { return entry.Code >= 200 && entry.Code < 300 }

func isRead(entry cluster.AuditEntry) bool {
	return entry.Verb == "get" || entry.Verb == "list" || entry.Verb == "watch"
}

func isWrite(call account.Call) bool {
	_, operation, _ := strings.Cut(call.Action, ":")
	return !slices.ContainsFunc([]string{"Describe", "List", "Get", "AssumeRole"}, func(verb string) bool { return strings.HasPrefix(operation, verb) })
}

func neverStopped(pod cluster.PodLife) bool { return pod.Stopped.IsZero() }
