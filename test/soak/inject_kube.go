package soak

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

// clusterFunctions are those that write to a cluster. A request does not say which of them sent it,
// so a kill takes all that are at work.
var clusterFunctions = []string{"cordon", "deregister", "evict", "checkpods", "checkvolumes", "checkelb", "deletenode", "restore"}

func (r *run) faultRequest(request *http.Request) cluster.Fault {
	r.noteToken(request)
	if r.storm.spellLeft(apiDownSpell) > 0 {
		r.storm.count(apiDownSpell)
		r.Proxy.CutConnections()
		return cluster.Fault{CutBefore: true}
	}
	if left := r.storm.spellLeft(apiStalledSpell); left > 0 {
		r.storm.count(apiStalledSpell)
		return cluster.Fault{Stall: left}
	}

	write, faults := request.Method != http.MethodGet, []fault{apiThrottled, apiFailed, apiStalled, apiCut}
	if write {
		faults = append(faults, apiAnswerLost, apiKilledBefore, apiKilledAfter)
	}
	if request.Method == http.MethodPatch {
		faults = append(faults, apiRivalWrite)
	}
	if request.URL.Query().Has("watch") {
		faults = append(faults, apiWatchCut, apiWatchCut)
	}
	kind, d := r.storm.draw(request.Method+resourceIn(request.URL.Path), write, faults...)
	r.storm.count(kind)
	switch kind {
	case apiThrottled:
		return cluster.Fault{Status: http.StatusTooManyRequests}
	case apiFailed:
		return cluster.Fault{Status: []int{500, 502, 503, 504}[d.IntN(4)]}
	case apiStalled:
		return cluster.Fault{Stall: d.seconds(0.5, 7)}
	case apiWatchCut:
		return cluster.Fault{CutStreamAfter: d.seconds(0.1, 2)}
	case apiAnswerLost:
		return cluster.Fault{CutAfter: true}
	case apiRivalWrite:
		r.taintAsRival()
	case apiKilledAfter:
		r.forward(request)
		fallthrough
	case apiKilledBefore:
		for _, name := range clusterFunctions {
			r.Lambda.Kill(r.Name + "-" + name)
		}
		fallthrough
	case apiCut:
		return cluster.Fault{CutBefore: true}
	}
	return cluster.Fault{}
}

// resourceIn leaves out of a path the names, which differ from run to run.
func resourceIn(urlPath string) string {
	for _, resource := range []string{"eviction", "nodes", "pods", "leases", "persistentvolumeclaims"} {
		if strings.Contains(urlPath, "/"+resource) {
			return resource
		}
	}
	return path.Base(urlPath)
}

// forward has the API server act on a request while its sender still waits. The proxy would give
// the request up as soon as the sender died.
func (r *run) forward(request *http.Request) {
	ctx, cancel := context.WithTimeout(r.ctx, 10*time.Second)
	defer cancel()
	out := request.Clone(ctx)
	out.RequestURI, out.URL.Scheme, out.URL.Host = "", "https", strings.TrimPrefix(r.Cluster.URL, "https://")
	if answer, err := r.direct.Do(out); err == nil {
		_ = answer.Body.Close()
	}
}

// taintAsRival changes the Node between a function's read and its patch.
func (r *run) taintAsRival() {
	ctx, cancel := context.WithTimeout(r.ctx, 2*time.Second)
	defer cancel()
	nodes := r.Kube.CoreV1().Nodes()
	node, err := nodes.Get(ctx, r.leaving.Name, metav1.GetOptions{})
	if err != nil {
		return
	}
	key := fmt.Sprintf("%s-%s", othersMark, node.ResourceVersion)
	node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectPreferNoSchedule})
	if _, err := nodes.Update(ctx, node, metav1.UpdateOptions{}); err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.othersTaints = append(r.othersTaints, key)
	}
}

// shakeAPIServer restarts the real API server, and then freezes it.
func (r *run) shakeAPIServer() error {
	time.Sleep(r.RestartAfter)
	if err := r.Cluster.RestartAPIServer(r.ctx); err != nil {
		return err
	}
	r.storm.count(apiRestarted)
	time.Sleep(r.RestartAfter)
	if err := r.Cluster.StallAPIServer(); err != nil {
		return err
	}
	r.storm.count(apiFrozen)
	time.Sleep(r.FreezeFor)
	return r.Cluster.ResumeAPIServer()
}
