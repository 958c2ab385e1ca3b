package kube

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/queue"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

const (
	// MostReads is how many workloads are read at a time.
	MostReads = 32
	// cordonedTrustedFor is how long a step goes by one list of the cordoned Nodes.
	cordonedTrustedFor = 2 * time.Second
)

// followed is a workload whose pods on other nodes a View keeps track of.
type followed struct {
	Owner
	// sample is one of its pods on the node.
	sample    eviction.Pod
	elsewhere map[string]serving.Replica // by UID
	// noticed holds, by UID, those of them that another drain has said it is about to take.
	noticed map[string]bool
	// list is nil for a pod with no controller.
	list *replicaList
}

// replicaList is one list of pods, and its watch. Workloads that have no selector share that of their namespace.
type replicaList struct {
	namespace, selector string
	workloads           map[serving.ID]*followed
	version             string
	watching            bool
}

// AddWorkloads reads the workloads of the Ready pods, and the Services of their namespaces, unless it has them already.
func (v *View) AddWorkloads(ctx context.Context) error {
	added := map[serving.ID]*followed{}
	v.mu.Lock()
	for _, pod := range v.pods {
		if id := pod.Workload; id != (serving.ID{}) && v.workloads[id] == nil && v.serves(pod) {
			added[id] = &followed{sample: pod, elsewhere: map[string]serving.Replica{}, noticed: map[string]bool{}}
		}
	}
	budgets := slices.Collect(maps.Values(v.budgets))
	v.mu.Unlock()
	err := readEach(ctx, maps.Values(added), func(ctx context.Context, w *followed) (err error) {
		w.Owner, err = v.client.pacedOwner(ctx, w.sample, budgets)
		return err
	})
	if err != nil {
		return err
	}
	if err := readEach(ctx, shareLists(added), v.readReplicas); err != nil {
		return err
	}
	v.mu.Lock()
	maps.Copy(v.workloads, added)
	namespaces := v.lackingServices()
	v.mu.Unlock()
	return readEach(ctx, maps.Keys(namespaces), v.readServices)
}

// readEach makes several reads at a time, and stops at the first error.
func readEach[T any](ctx context.Context, items iter.Seq[T], read func(context.Context, T) error) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(MostReads)
	for item := range items {
		reads.Go(func() error { return read(ctx, item) })
	}
	return reads.Wait()
}

// ReadAll is readEach for reads that each return something. After an error it has those that were answered.
func ReadAll[K comparable, V any](ctx context.Context, keys iter.Seq[K], read func(context.Context, K) (V, error)) (map[K]V, error) {
	var mu sync.Mutex
	all := map[K]V{}
	err := readEach(ctx, keys, func(ctx context.Context, key K) error {
		value, err := read(ctx, key)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			all[key] = value
		}
		return err
	})
	return all, err
}

func shareLists(workloads map[serving.ID]*followed) iter.Seq[*replicaList] {
	lists := map[[2]string]*replicaList{}
	for id, w := range workloads {
		if w.sample.OwnerKind == "" {
			continue
		}
		key := [2]string{id.Namespace, w.selector}
		if lists[key] == nil {
			lists[key] = &replicaList{namespace: id.Namespace, selector: w.selector, workloads: map[serving.ID]*followed{}}
		}
		w.list = lists[key]
		w.list.workloads[id] = w
	}
	return maps.Values(lists)
}

// lackingServices is called under the lock.
func (v *View) lackingServices() map[string]bool {
	lacking := map[string]bool{}
	for _, pod := range v.pods {
		if v.serves(pod) && pod.MayMove() && v.services[pod.Namespace] == nil {
			lacking[pod.Namespace] = true
		}
	}
	return lacking
}

func (v *View) readServices(ctx context.Context, namespace string) error {
	services, err := v.client.Services(ctx, namespace)
	if err == nil {
		v.change(func() { v.services[namespace] = append([]serving.Service{}, services...) })
	}
	return err
}

// Denied returns an error if RBAC has kept us from reading a workload's controller. The view then has only a guess
// from the pods, which misses a revision with other labels and a replica that cannot be made.
func (v *View) Denied() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	for id, w := range v.workloads {
		if w.Forbidden || w.Surge.Refusal == unreadable {
			what := "cluster " + v.client.cluster + " does not let us read " + id.String() + " (403)"
			return failure.New(failure.VerbNotGranted, what, v.client.GrantFix)
		}
	}
	return nil
}

// serves is called under the lock. It is true of a pod that may do so again.
func (v *View) serves(pod eviction.Pod) bool {
	return (pod.Ready || !pod.FalteredAt.IsZero()) && !v.leaves(pod)
}

// leaves is called under the lock.
func (v *View) leaves(pod eviction.Pod) bool {
	_, asked := v.asked[pod.UID]
	return asked || pod.Terminating()
}

// DropWorkloads has the plans go without them.
func (v *View) DropWorkloads() { v.change(func() { clear(v.workloads) }) }

func (v *View) readReplicas(ctx context.Context, list *replicaList) (err error) {
	// The cache's answer comes in one piece, which a function has no memory for if it is large.
	freshness := Cached
	for _, w := range list.workloads {
		if w.Replicas > listPage || w.selector == "" {
			freshness = Latest
		}
	}
	list.version, err = v.client.eachPod(ctx, v.replicaRequest(list), freshness, func(pod *corev1.Pod) {
		v.seeReplica(list, watch.Added, pod, time.Time{})
	})
	return err
}

func (v *View) replicaRequest(list *replicaList) func() *rest.Request {
	return func() *rest.Request {
		return v.client.core.Get().Namespace(list.namespace).Resource("pods").Param("labelSelector", list.selector)
	}
}

// seeReplica takes the time at which a watch has shown the pod, if one has. A pod's own times are in
// whole seconds, which is too coarse for serving.Settle.
func (v *View) seeReplica(list *replicaList, event watch.EventType, pod *corev1.Pod, seenAt time.Time) {
	uid, w := string(pod.UID), list.workloads[workloadOf(pod)]
	for _, other := range list.workloads {
		// A pod that is orphaned or adopted changes its workload.
		if other != w && event != watch.Added {
			delete(other.elsewhere, uid)
		}
	}
	if w == nil {
		return
	}
	replica, unfinished := replicaOf(pod)
	if !unfinished || replica.Node == v.node || event == watch.Deleted {
		delete(w.elsewhere, uid)
		return
	}
	if before := w.elsewhere[uid]; replica.Ready() && before.Ready() {
		replica.ReadySince = before.ReadySince
	} else if replica.Ready() && seenAt.After(replica.ReadySince) {
		replica.ReadySince = seenAt
	}
	w.elsewhere[uid] = replica
}

// watchWorkloads follows those that still have a Ready pod on the node.
func (v *View) watchWorkloads(ctx context.Context) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, pod := range v.pods {
		w := v.workloads[pod.Workload]
		if w == nil || w.list == nil || w.list.watching || !v.serves(pod) {
			continue
		}
		w.list.watching = true
		go v.follow(ctx, v.replicaRequest(w.list), w.list.version, func(event watch.Event) {
			if pod, is := event.Object.(*corev1.Pod); is {
				v.seeReplica(w.list, event.Type, pod, time.Now())
			}
		})
	}
}

// AddCordoned reads which other nodes are draining, if a verdict can depend on that and the last read
// is too old. own is the Node of the view.
func (v *View) AddCordoned(ctx context.Context, own *Node, now time.Time) error {
	v.mu.Lock()
	matters := slices.ContainsFunc(slices.Collect(maps.Values(v.pods)), func(pod eviction.Pod) bool {
		w := v.workloads[pod.Workload]
		return w != nil && !v.leaves(pod) && (w.Replicas > 1 || len(w.elsewhere) > 0)
	})
	v.mu.Unlock()
	if !matters || now.Sub(v.cordonedAt) < cordonedTrustedFor {
		return nil
	}
	nodes, err := v.client.CordonedNodes(ctx, own)
	if err != nil {
		return err
	}
	v.cordoned, v.withdrawnElsewhere, v.cordonedAt = map[string]serving.Standing{}, map[string]bool{}, now
	for _, node := range nodes {
		for uid := range node.Marks.Withdrawn() {
			v.withdrawnElsewhere[uid] = true
		}
		other := serving.Node{Name: node.Name, Marks: node.Marks}
		v.cordoned[node.Name] = serving.StandingOf(other, serving.Node{Name: own.Name, Marks: own.Marks})
	}
	return nil
}

// TakeNotice has the replicas that other drains are about to take count as stopping, and reports whether that is news.
func (v *View) TakeNotice(notices queue.Notices) (news bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, w := range v.workloads {
		for uid, replica := range w.elsewhere {
			if replica.Ready() && !w.noticed[uid] && notices.Has(replica.Node, uid) {
				w.noticed[uid], news = true, true
			}
		}
	}
	return news
}

// cluster is called under the lock.
func (v *View) cluster() serving.Cluster {
	cluster := serving.Cluster{
		Workloads: map[serving.ID]serving.Workload{}, Services: maps.Clone(v.services),
		Cordoned: v.cordoned, WithdrawnElsewhere: v.withdrawnElsewhere,
	}
	for id, w := range v.workloads {
		workload := w.Workload
		workload.Services = v.services[id.Namespace]
		for uid, replica := range w.elsewhere {
			// A pod that another drain is taking out of rotation is as good as stopping, although it may be Ready for minutes.
			if v.withdrawnElsewhere[uid] || w.noticed[uid] {
				replica.Stopping, replica.ReadySince = true, time.Time{}
			}
			workload.Elsewhere = append(workload.Elsewhere, replica)
		}
		cluster.Workloads[id] = workload
	}
	return cluster
}

// Moving returns the workloads of all pods that the view has had.
func (v *View) Moving() []serving.ID {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.seen))
}

// Unplaced lists the pods of workloads for which the scheduler has found no node.
func (c *Client) Unplaced(ctx context.Context) (unplaced []serving.Unplaced, err error) {
	request := func() *rest.Request { return c.core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName=") }
	_, err = c.eachPod(ctx, request, Latest, func(pod *corev1.Pod) {
		for _, condition := range pod.Status.Conditions {
			if id := workloadOf(pod); condition.Reason == corev1.PodReasonUnschedulable && id != (serving.ID{}) {
				unplaced = append(unplaced, serving.Unplaced{Pod: pod.Namespace + "/" + pod.Name, Workload: id, Message: condition.Message})
			}
		}
	})
	return unplaced, err
}
