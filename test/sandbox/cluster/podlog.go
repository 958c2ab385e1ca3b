package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// Ready reports whether a pod counts towards its budget: it is Ready and was not told to stop.
func Ready(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodLife is what a watch saw of one pod. A time is zero until the thing happens, and is when the
// watch told of it, which is a little after it did.
type PodLife struct {
	Name, Node string
	UID        types.UID
	Labels     map[string]string
	// Ready is whether the pod is ready now.
	Ready bool
	// Bound is when the pod was first seen on its node, Stopped when it was told to stop, and Gone when it vanished.
	Bound, Stopped, Gone time.Time
	// Grace is the grace period that it was told to stop with.
	Grace time.Duration
	// Evicted is whether that was by the eviction API.
	Evicted bool
}

// PodLog records the pods of a namespace, as an outside witness of a drain.
type PodLog struct {
	mu    sync.Mutex
	lives []PodLife
	index map[types.UID]int
	lows  []*low
}

type low struct {
	selector labels.Selector
	ready    int
}

// WatchPods records a namespace's pods, or with "" all of them, until ctx ends.
func (c *Cluster) WatchPods(ctx context.Context, namespace string) (*PodLog, error) {
	log := &PodLog{index: map[types.UID]int{}}
	return log, Watch(ctx, c.Client.CoreV1().RESTClient(), "pods", namespace, log.record)
}

// Lives returns every pod seen, past ones too, in order of appearance.
func (l *PodLog) Lives() []PodLife {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lives)
}

// LowestReady starts counting the ready pods that have these labels. The function that it returns
// gives the lowest count since.
func (l *PodLog) LowestReady(match map[string]string) func() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	selector := labels.SelectorFromSet(maps.Clone(match))
	lowest := &low{selector, l.countReady(selector)}
	l.lows = append(l.lows, lowest)
	return func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return lowest.ready
	}
}

func (l *PodLog) record(pod *corev1.Pod, gone bool) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, known := l.index[pod.UID]; !known {
		l.index[pod.UID] = len(l.lives)
		l.lives = append(l.lives, PodLife{Name: pod.Name, UID: pod.UID})
	}
	life := &l.lives[l.index[pod.UID]]
	wasReady := life.Ready
	life.Node, life.Labels, life.Ready = pod.Spec.NodeName, pod.Labels, !gone && Ready(pod)
	if life.Bound.IsZero() && life.Node != "" {
		life.Bound = now
	}
	if life.Stopped.IsZero() && (gone || pod.DeletionTimestamp != nil) {
		life.Stopped = now
		if seconds := pod.DeletionGracePeriodSeconds; seconds != nil {
			life.Grace = time.Duration(*seconds) * time.Second
		}
		life.Evicted = slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.DisruptionTarget && c.Reason == "EvictionByEvictionAPI"
		})
	}
	if gone {
		life.Gone = now
	}
	for _, lowest := range l.lows {
		if wasReady && !life.Ready && lowest.selector.Matches(labels.Set(life.Labels)) {
			lowest.ready = min(lowest.ready, l.countReady(lowest.selector))
		}
	}
}

func (l *PodLog) countReady(selector labels.Selector) int {
	count := 0
	for _, life := range l.lives {
		if life.Ready && selector.Matches(labels.Set(life.Labels)) {
			count++
		}
	}
	return count
}
