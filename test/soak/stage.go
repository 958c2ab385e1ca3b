package soak

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/scene"
)

const settings = "clusters: [{name: sandbox}]\n"

// What belongs to others. othersMark is the key of a label, an annotation and a taint.
const (
	othersHook     = "others-hook"
	othersGroup    = "others-workers"
	othersBalancer = "others-balancer"
	othersMark     = "example.com/others"
)

// The workloads that the checks know by name.
const (
	daemonApp   = "agent"
	budgetedApp = "budgeted"
	blockedApp  = "blocked"
)

// blockedGrace brings the moment to override a budget forward to some 15 s into a spot notice.
const blockedGrace = 95 * time.Second

// stage builds a scenario's world, with no fault yet.
func stage(t *testing.T, c scenario) *run {
	options := []scene.Option{scene.Serial(), scene.Proxied(), scene.Settings(settings), scene.Tuned(func(o *sandbox.Options) {
		// AWS's own delay, since it is what a crash of dispatch takes out of a spot notice.
		o.Lambda.AsyncRetryDelay = time.Minute
		o.DeregistrationDelay = c.Deregistration
	})}
	if c.Restart {
		own := scene.Checkout().Kubernetes()
		own.NodeGrace = 2 * time.Minute // The fault is the API server's: no node is to turn unreachable.
		options = append(options, scene.OwnCluster(own))
	}
	r := &run{scenario: c, Scene: scene.New(t, options...), ctx: t.Context(), functionOf: map[string]string{}, secrets: map[string]bool{}}
	// An eviction that is cut off after it has spent a budget leaves that spent for two minutes.
	r.Patience = 6 * time.Minute
	for _, function := range r.Lambda.Functions() {
		r.functionOf[function.Role] = function.Name
	}
	var err error
	r.direct, err = rest.HTTPClientFor(r.Cluster.Config(""))
	r.Check(err)
	r.stageNodes()
	r.stageWorkloads()
	r.stageOthers()
	return r
}

func (r *run) stageNodes() {
	names := func(prefix string, count int) (all []string) {
		for i := range count {
			all = append(all, fmt.Sprint(prefix, i))
		}
		return all
	}
	options := []scene.NodeOption{
		scene.InTargetGroups(names("group-", r.TargetGroups)...), scene.InClassicBalancers(names("classic-", r.ClassicBalancers)...),
	}
	r.bystander = r.Node("bystander", options...)
	if r.Spot {
		options = append(options, scene.Spot())
	}
	r.leaving = r.Node("leaving", options...)
}

func (r *run) stageWorkloads() {
	quick, exit, on := scene.ReadyAfter(500*time.Millisecond), scene.ExitAfter(r.Exit), scene.On(r.leaving)
	r.Pod("bystander", r.bystander, quick)
	r.Deployment("plain", r.Plain, on, quick, exit)
	if r.Budgeted > 0 {
		r.Deployment(budgetedApp, r.Budgeted, on, quick, exit)
		r.Budget(budgetedApp, 1)
	}
	if r.Blocked {
		r.Deployment(blockedApp, 1, on, quick, exit, scene.Grace(blockedGrace))
		r.Budget(blockedApp, 0)
	}
	if r.scenario.DaemonSet {
		r.Scene.DaemonSet(daemonApp, quick)
	}
	if r.scenario.Volume {
		// Its replacement has the same name, which an eviction sent twice must not hit.
		r.Scene.Volume("data", r.Detach)
		r.StatefulSet("db", 1, on, quick, exit, scene.Mounting("data"))
	}
}

func (r *run) stageOthers() {
	tags := sandbox.ClusterTags("others")
	r.Check(r.Account.PutGroup(account.Group{Name: othersGroup, Tags: tags}))
	var err error
	r.stranger, err = r.Account.AddInstance(account.InstanceSpec{Group: othersGroup, Spot: true})
	r.Check(err)
	r.Account.PutTargetGroup(account.TargetGroup{Name: othersBalancer, Tags: tags})
	r.Check(r.Account.RegisterTarget(othersBalancer, r.leaving.InstanceID))
	if r.OthersHook {
		r.Check(r.Account.PutHook(sandbox.GroupName, account.Hook{Name: othersHook}))
	}
	marks := fmt.Appendf(nil, `{"metadata": {"labels": {%[1]q: "x"}, "annotations": {%[1]q: "x"}},
		"spec": {"unschedulable": %[2]t, "taints": [{"key": %[1]q, "effect": %[3]q}]}}`, othersMark, r.OthersCordon, corev1.TaintEffectPreferNoSchedule)
	_, err = r.Kube.CoreV1().Nodes().Patch(r.ctx, r.leaving.Name, types.MergePatchType, marks, metav1.PatchOptions{})
	r.Check(err)
	r.othersTaints = []string{othersMark}
}
