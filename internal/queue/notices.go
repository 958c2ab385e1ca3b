package queue

import (
	"maps"
	"time"

	"github.com/nodedrainer/node-drainer/internal/timing"
)

// noticeLife is how long an eviction may take to be sent, and to show in another drain's watch.
const noticeLife = 15 * time.Second

// Notices holds, by node, when its drain said that it was about to take each pod. Two drains can see the same room in
// a workload at the same moment, and of their two notices one is written first.
type Notices map[string]map[string]int64

// Give adds a notice of the pod with that UID.
func (n Notices) Give(node, uid string, now time.Time) {
	if n[node] == nil {
		n[node] = map[string]int64{}
	}
	n[node][keyOf(uid)] = now.Unix()
}

// Has reports whether the drain of a node has given notice of the pod.
func (n Notices) Has(node, uid string) bool { return n[node][keyOf(uid)] != 0 }

// Expire takes out those that are over, or that would never be.
func (n Notices) Expire(now time.Time) {
	for node, pods := range n {
		maps.DeleteFunc(pods, func(_ string, at int64) bool {
			until := time.Unix(at, 0).Add(noticeLife)
			return !until.After(now) || !timing.Within(until, 2*noticeLife, now)
		})
		if len(pods) == 0 {
			delete(n, node)
		}
	}
}
