package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

// nodesPerMix is how many nodes share one of each workload in the mix.
const nodesPerMix = 10

// The requests differ and are small. Were they equal and large, an empty new node would always be the
// scheduler's choice, and no pod would move twice even without the taint.
var mix = []struct {
	name, kind, cpu          string
	replicas, maxUnavailable int
}{
	{"single-a", "Deployment", "100m", 1, 0}, {"single-b", "Deployment", "1", 1, 0},
	{"pair-a", "Deployment", "100m", 2, 0}, {"pair-b", "Deployment", "500m", 2, 0},
	{"store", "StatefulSet", "2", 2, 1}, {"wide", "Deployment", "250m", 12, 3},
}

const workloadManifest = `apiVersion: apps/v1
kind: %[3]s
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  replicas: %[4]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: app, resources: {requests: {cpu: "%[5]s"}}}]}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s, namespace: %[2]s}
spec: {selector: {app: %[1]s}, ports: [{port: 80}]}
`

const budgetManifest = `---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s, namespace: %[2]s}
spec: {maxUnavailable: %[3]d, selector: {matchLabels: {app: %[1]s}}}
`

// fleet is a group whose nodes run the mix, wherever the scheduler puts it.
type fleet struct {
	*rig
	witness  *sandbox.Witness
	services []string
	podCount int
	// overdrawn reports, for each budget, whether more pods were down than it allows.
	overdrawn map[string]func() bool
}

func (r *rig) openFleet(ctx context.Context, nodes int, zones ...string) (*fleet, error) {
	f := &fleet{rig: r, overdrawn: map[string]func() bool{}}
	places := make([]string, nodes)
	for i := range places {
		places[i] = zones[i%len(zones)]
	}
	err := each(ctx, setUpWorkers, places, func(ctx context.Context, zone string) error {
		instance, err := r.Account.AddInstance(account.InstanceSpec{Group: sandbox.GroupName, Zone: zone})
		if err == nil {
			_, err = r.Join(ctx, instance, sandbox.NodeSpec{Name: instance.ID})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var manifests [][]byte
	needs := map[string]int{}
	for i := range max(nodes/nodesPerMix, 1) {
		for _, w := range mix {
			name := fmt.Sprint(w.name, "-", i)
			manifest := fmt.Appendf(nil, workloadManifest, name, namespace, w.kind, w.replicas, w.cpu)
			if w.maxUnavailable > 0 {
				manifest, needs[name] = fmt.Appendf(manifest, budgetManifest, name, namespace, w.maxUnavailable), w.replicas-w.maxUnavailable
			}
			manifests, f.services, f.podCount = append(manifests, manifest), append(f.services, name), f.podCount+w.replicas
		}
	}
	if err := each(ctx, setUpWorkers, manifests, r.Cluster.Apply); err != nil {
		return nil, err
	}
	if f.witness, err = r.Witness(ctx, namespace); err != nil {
		return nil, err
	}
	err = f.awaitReady(ctx)
	for name, least := range needs {
		lowest := r.pods.LowestReady(map[string]string{"app": name})
		f.overdrawn[name] = func() bool { return lowest() < least }
	}
	return f, err
}

func (f *fleet) awaitReady(ctx context.Context) error {
	return until(ctx, "every pod is Ready, and every Service served", func() bool {
		ready := slices.DeleteFunc(f.pods.Lives(), func(pod cluster.PodLife) bool { return !pod.Ready })
		return len(ready) == f.podCount && !slices.ContainsFunc(f.services, func(name string) bool { return !f.witness.Served(name) })
	})
}

// keepHouse fires the sweep each minute, and removes dead Nodes each second, until ctx ends.
func (f *fleet) keepHouse(ctx context.Context) error {
	for second := 1; sleep(ctx, time.Second) == nil; second++ {
		err := f.RemoveDeadNodes(ctx)
		if err == nil && second%60 == 0 && f.Stack != nil {
			err = f.Bus.FireSchedules(ctx)
		}
		if err != nil && ctx.Err() == nil {
			return err
		}
	}
	return nil
}

// markedNodes counts those that bear anything of a refresh's or a campaign's.
func (f *fleet) markedNodes(ctx context.Context) (int, error) {
	// The last instance may have ended since the house was kept, and its Node would count for its cordon.
	if err := f.RemoveDeadNodes(ctx); err != nil {
		return 0, err
	}
	list, err := f.Cluster.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, err
	}
	return len(slices.DeleteFunc(list.Items, func(node corev1.Node) bool {
		tainted := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == marks.TaintOld || t.Key == marks.TaintToGo })
		notes := node.Annotations[marks.AnnotationRefresh] + node.Annotations[marks.AnnotationKept] + node.Annotations[marks.AnnotationCampaign]
		return !tainted && !node.Spec.Unschedulable && node.Labels[marks.LabelRefresh]+notes == ""
	})), nil
}
