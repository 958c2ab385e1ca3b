// Package ownership decides whether an instance, a group or a load balancer is ours.
package ownership

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// ClusterTagPrefix, followed by a cluster's name, is the usual key of a cluster tag.
const ClusterTagPrefix = "kubernetes.io/cluster/"

// ClusterNameTags are the tags whose value is a cluster's name.
var ClusterNameTags = []string{"aws:eks:cluster-name", "eks:cluster-name", "KubernetesCluster"}

// KarpenterKey marks Karpenter's Nodes, as a label, and their instances, as a tag.
const KarpenterKey = "karpenter.sh/nodepool"

// LogicalIDTag is on every group that CloudFormation has made. No user can set it.
const LogicalIDTag = "aws:cloudformation:logical-id"

const groupTag = "aws:autoscaling:groupName"

const clusterAPIPrefix = "sigs.k8s.io/cluster-api-provider-aws/"

// ClustersIn returns the clusters that an instance's or a group's tags name.
func ClustersIn(tags map[string]string) []string {
	var names []string
	for key, value := range tags {
		if name, found := strings.CutPrefix(key, ClusterTagPrefix); found {
			names = append(names, name)
		} else if slices.Contains(ClusterNameTags, key) {
			names = append(names, value)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// ServedCluster returns the cluster of ours that the first set with any cluster tag names. If it
// returns "" and tagged, the instance is another cluster's.
func ServedCluster(settings config.Settings, tagSets ...map[string]string) (name string, tagged bool) {
	for _, tags := range tagSets {
		names := ClustersIn(tags)
		for _, candidate := range names {
			cluster, served := settings.Cluster(candidate)
			if served && (name == "" || cluster.Access != config.Discovered) {
				name = candidate
			}
		}
		if len(names) > 0 {
			return name, true
		}
	}
	return "", false
}

// BalancerOf reports whether a balancer's tags make it the cluster's.
func BalancerOf(cluster string, tags map[string]string) bool {
	return tags["elbv2.k8s.aws/cluster"] == cluster || slices.Contains(ClustersIn(tags), cluster)
}

// ServesGroup reports whether a group runs the workers of a served cluster, selected or not.
func ServesGroup(settings config.Settings, name string, tags map[string]string) bool {
	cluster, tagged := ServedCluster(settings, tags)
	return (cluster != "" || !tagged && slices.Contains(settings.Hooks.Groups, name)) && runsWorkers(tags)
}

// SelectsGroup reports whether a group is one whose instances we hold, and its cluster if its tags
// name one.
func SelectsGroup(settings config.Settings, name string, tags map[string]string) (cluster string, selected bool) {
	hooks := settings.Hooks
	cluster, _ = ServedCluster(settings, tags)
	listed := slices.Contains(hooks.Groups, name)
	_, managed := tags["eks:nodegroup-name"]
	switch {
	case !ServesGroup(settings, name, tags), len(hooks.Groups) > 0 && !listed:
		return cluster, false
	case managed && !hooks.ManagedNodeGroups && !listed:
		return cluster, false
	default:
		return cluster, hooks.Tag == "" || config.HasTag(tags, hooks.Tag)
	}
}

// PolicyOf returns the policy of an instance, by its tags and its group's. The cluster may be "" if it is
// not known otherwise.
func PolicyOf(settings config.Settings, cluster string, tags map[string]string, group string, groupTags map[string]string) string {
	byTag, tagged := ServedCluster(settings, tags, groupTags)
	if !tagged && len(settings.Clusters) == 1 && !settings.DiscoverClusters {
		byTag = settings.Clusters[0].Name
	}
	return settings.PolicyFor(config.Subject{Cluster: cmp.Or(cluster, byTag), Group: cmp.Or(group, tags[groupTag]), Tags: []map[string]string{tags, groupTags}})
}

// SettingsOf returns the settings under an instance's policy.
func SettingsOf(settings config.Settings, tags map[string]string, group string, groupTags map[string]string) config.Settings {
	return settings.Under(PolicyOf(settings, "", tags, group, groupTags))
}

// runsWorkers rules out kops's other groups: holding a control-plane instance for a drain that
// needs its API would prolong an outage.
func runsWorkers(tags map[string]string) bool {
	for _, role := range []string{"master", "control-plane", "apiserver", "bastion"} {
		for _, prefix := range []string{"k8s.io/role/", "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/"} {
			if _, has := tags[prefix+role]; has {
				return false
			}
		}
		if strings.EqualFold(tags[clusterAPIPrefix+"role"], role) {
			return false
		}
	}
	return true
}

// ByClusterAPI reports whether Cluster API manages a group. It deletes, on each reconcile, every hook
// that is not in the machine pool's spec.
func ByClusterAPI(tags map[string]string) bool {
	for key := range tags {
		if strings.HasPrefix(key, clusterAPIPrefix) {
			return true
		}
	}
	return false
}

// SameResource reports whether two groups' tags name one resource of one CloudFormation stack. Then
// one of the groups replaces the other.
func SameResource(a, b map[string]string) bool {
	const stackID = "aws:cloudformation:stack-id"
	return a[LogicalIDTag] != "" && a[LogicalIDTag] == b[LogicalIDTag] && a[stackID] == b[stackID]
}

// LeftAlone returns why an event's instance is none of our business, or "". A hook that holds an
// instance of ours is always our business, if only to release it. The settings are those under
// the instance's policy.
func LeftAlone(r trigger.Request, settings config.Settings, tags map[string]string, group string, groupTags map[string]string, launchedAt, now time.Time) string {
	cluster, tagged := ServedCluster(settings, tags, groupTags)
	action, _ := r.Action(settings.Events, tags, groupTags)
	// A group that was deleted by force is gone before its instances are.
	group = cmp.Or(group, tags[groupTag])
	switch {
	case cluster == "" && tagged:
		return "it belongs to another cluster"
	case r.Hook != "" && !settings.Observes():
		return ""
	case tags[KarpenterKey] != "":
		return "Karpenter drains it"
	case cluster == "" && r.Trigger != trigger.Manual && !slices.Contains(settings.Hooks.Groups, group):
		return "it has no cluster tag"
	case action == config.ActionIgnore:
		return "the action for " + string(r.Trigger) + " is ignore"
	case r.Traits().AlreadyDown && marks.RecentlyDrained(tags, launchedAt, now):
		return "it has just been drained"
	default:
		return ""
	}
}
