package forecast

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/harm"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/serving"
)

const safeToEvict = "cluster-autoscaler.kubernetes.io/safe-to-evict"

// autoscalers says which of them a cluster has. Both add nodes for Pending pods, and both evict pods by themselves
// before they remove a node, so that no drain of ours has a say.
type autoscalers struct{ classic, karpenter bool }

func (a autoscalers) any() bool { return a.classic || a.karpenter }

// autoscalersIn knows them by their pods, which needs no further right. EKS Auto Mode runs Karpenter out of sight, so its Nodes count too.
func autoscalersIn(survey *kube.Survey) autoscalers {
	found := autoscalers{karpenter: slices.ContainsFunc(survey.Nodes, (*kube.Node).ManagedByKarpenter)}
	for _, pods := range survey.Pods {
		for _, pod := range pods {
			if pod.Ready && pod.Workload.Kind == serving.Deployment {
				names := []string{pod.Workload.Name, pod.Labels["app.kubernetes.io/name"], pod.Labels["app"]}
				found.classic = found.classic || slices.ContainsFunc(names, namesClassic)
				found.karpenter = found.karpenter || slices.Contains(names, "karpenter")
			}
		}
	}
	return found
}

// namesClassic allows for the prefixes that Helm adds.
func namesClassic(name string) bool { return strings.HasSuffix(name, "cluster-autoscaler") }

// removerOf names the autoscaler that may remove a node, or returns "".
func (a autoscalers) removerOf(node *kube.Node) string {
	switch {
	case node.ManagedByKarpenter() && node.Annotation(marks.AnnotationDoNotDisrupt) != "true":
		return "Karpenter"
	case a.classic && !node.ManagedByKarpenter() && node.Annotation(marks.AnnotationKept) != "true" &&
		(node.InstanceID != "" || node.NoProviderID):
		return "the cluster-autoscaler"
	default:
		return ""
	}
}

func holdsOff(pod eviction.Pod, node *kube.Node) bool {
	if node.ManagedByKarpenter() {
		return pod.Annotations[marks.AnnotationDoNotDisrupt] == "true"
	}
	return pod.Annotations[safeToEvict] == "false"
}

// Unbudgeted returns, by node, the workloads that an autoscaler would leave with no Ready pod if it removed the nodes.
func (c Cluster) Unbudgeted(nodes ...*kube.Node) map[string]harm.List {
	var names []string
	ready, lastOn := map[serving.ID][]eviction.Pod{}, map[serving.ID]*kube.Node{}
	for _, node := range nodes {
		if c.autoscalers.removerOf(node) == "" {
			continue
		}
		names = append(names, node.Name)
		for _, pod := range c.Pods[node.Name] {
			// Neither autoscaler is helped by a budget over a pod that nothing replaces.
			if pod.Ready && !pod.Terminating() && pod.Workload != (serving.ID{}) && pod.OwnerKind != "" {
				ready[pod.Workload] = append(ready[pod.Workload], pod)
				lastOn[pod.Workload] = node
			}
		}
	}
	harms, workloads := map[string]harm.List{}, c.Around(names...).Workloads
	for _, id := range slices.SortedFunc(maps.Keys(ready), func(a, b serving.ID) int { return cmp.Compare(a.String(), b.String()) }) {
		pods, node := ready[id], lastOn[id]
		if workloads[id].Has(serving.Replica.Ready) || holdsOff(pods[0], node) {
			continue
		}
		if h, exposed := exposure(pods, c.Budgets, c.autoscalers.removerOf(node)); exposed {
			harms[node.Name] = append(harms[node.Name], h)
		}
	}
	return harms
}

// exposure takes all the Ready pods of a workload.
func exposure(pods []eviction.Pod, budgets []eviction.Budget, remover string) (harm.Harm, bool) {
	h := harm.Harm{
		Kind: harm.Unbudgeted, Namespace: pods[0].Namespace, Workload: pods[0].Workload.String(),
		Reason: "has no budget, so " + remover + " can evict all its pods before a drain begins",
		Help:   "give it a PodDisruptionBudget with maxUnavailable: 1",
	}
	if len(pods) == 1 {
		h.Help = "run a second replica, and " + h.Help
	}
	for _, budget := range budgets {
		if budget.Covers(pods[0]) {
			h.Reason = "its budget " + budget.Name + " lets " + remover + " evict all its pods before a drain begins"
			h.Help = "add a replica, or tighten the budget"
			return h, budget.Allowed >= len(pods)
		}
	}
	return h, true
}
