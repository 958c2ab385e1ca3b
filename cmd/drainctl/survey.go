package main

import (
	"context"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/forecast"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

// survey is all that the plans for some nodes of a cluster are made from.
type survey struct {
	kube.Survey
	room      forecast.Room
	cordoned  map[string]serving.Standing
	ipTargets []serving.Service
	// owners holds the workloads that were worth a closer look.
	owners map[serving.ID]serving.Workload
	// unread names what the user may not read. The plans go without it.
	unread map[string]bool
}

// survey reads the cluster for the plans of one node, or with "" of all.
func (k *cluster) survey(ctx context.Context, node string) (s *survey, err error) {
	s = &survey{cordoned: map[string]serving.Standing{}, owners: map[serving.ID]serving.Workload{}, unread: map[string]bool{}}
	if s.Survey, err = k.Survey(ctx); err != nil {
		return nil, k.explain(err)
	}
	for _, other := range s.Nodes {
		s.addNode(other)
	}
	services, err := k.Services(ctx, "")
	if err = s.excuse(err, "services"); err != nil {
		return nil, k.explain(err)
	}
	s.ipTargets, err = k.WithIPTargets(ctx, services)
	if err = s.excuse(err, "ingresses and targetgroupbindings"); err != nil {
		return nil, k.explain(err)
	}
	return s, k.explain(s.readOwners(ctx, k.Client, node, services))
}

func (s *survey) addNode(node *kube.Node) {
	switch {
	case node.Unschedulable && node.Labels[marks.LabelDraining] != "":
		s.cordoned[node.Name] = serving.Leaving
	case node.Unschedulable:
		s.cordoned[node.Name] = serving.Cordoned
	case node.Ready:
		var specs []corev1.PodSpec
		for _, pod := range s.Pods[node.Name] {
			if !pod.Finished {
				specs = append(specs, s.Specs[pod.UID])
			}
		}
		s.room.Add(node.Name, node.Labels, node.Taints(), node.Allocatable, specs)
	}
}

func (s *survey) excuse(err error, what string) error {
	if kube.NotGranted(err) {
		s.unread[what] = true
		return nil
	}
	return err
}

func (s *survey) readOwners(ctx context.Context, client *kube.Client, only string, services []serving.Service) error {
	samples := map[serving.ID]eviction.Pod{}
	for node, pods := range s.Pods {
		for _, pod := range pods {
			if node != "" && (only == "" || node == only) && pod.Workload != (serving.ID{}) && s.atRisk(pod, node) {
				samples[pod.Workload] = pod
			}
		}
	}
	var mu sync.Mutex
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(kube.MostReads)
	for id, pod := range samples {
		reads.Go(func() error {
			owner, err := client.Owner(ctx, pod)
			if err == nil && id.Kind == serving.Deployment {
				owner.Surge, err = client.Surge(ctx, pod, owner, services, s.Budgets)
			}
			mu.Lock()
			defer mu.Unlock()
			if owner.Forbidden {
				s.unread["replicasets and statefulsets"] = true
			}
			if owner.Forbidden || err != nil {
				owner.Surge = assumedSurge
			}
			s.owners[id] = owner.Workload
			return s.excuse(err, "persistentvolumeclaims")
		})
	}
	return reads.Wait()
}

// assumedSurge is that of a Deployment that was not read.
var assumedSurge = serving.Surge{Checked: true, Most: 1}

// atRisk reports whether the pod's controller can matter to a plan, which spares most of the reads.
func (s *survey) atRisk(pod eviction.Pod, node string) bool {
	survives := slices.ContainsFunc(s.Elsewhere(pod.Workload, node), func(r serving.Replica) bool { return r.Ready() && s.cordoned[r.Node] == serving.Schedulable })
	return pod.Ready && (!survives || slices.ContainsFunc(s.Budgets, func(b eviction.Budget) bool { return b.NeverHasRoom() && b.Covers(pod) }))
}

func (s *survey) around(node string) forecast.Surroundings {
	around := forecast.Surroundings{Node: node, Specs: s.Specs, Room: &s.room, IPTargets: s.ipTargets}
	around.Cordoned, around.Workloads = s.cordoned, map[serving.ID]serving.Workload{}
	for _, pod := range s.Pods[node] {
		if id := pod.Workload; id != (serving.ID{}) {
			workload, read := s.owners[id]
			if !read {
				workload.Surge = assumedSurge
			}
			workload.Elsewhere = s.Elsewhere(id, node)
			around.Workloads[id] = workload
		}
	}
	return around
}

func (s *survey) unreadKinds() []string { return slices.Sorted(maps.Keys(s.unread)) }
