// Package ownership decides whether an instance, a group or a load balancer is ours.
package ownership

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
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

const clusterAPIPrefix = "sigs.k8s.io/cluster-api-provider-aws/"

// autoModeClusterTag counts only on balancers. An instance that has it is EKS Auto Mode's to drain.
const autoModeClusterTag = "eks:eks-cluster-name"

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

// ServedCluster returns the cluster of ours that the instance's tags name or, if they name none, its
// group's. If it returns "" and tagged, the instance is another cluster's.
func ServedCluster(settings config.Settings, subject config.Subject) (name string, tagged bool) {
	for _, tags := range []map[string]string{subject.InstanceTags, subject.GroupTags} {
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
	return tags["elbv2.k8s.aws/cluster"] == cluster || tags[autoModeClusterTag] == cluster || slices.Contains(ClustersIn(tags), cluster)
}

// ServesGroup reports whether a group runs the workers of a served cluster, selected or not.
func ServesGroup(settings config.Settings, group asg.Group) bool {
	cluster, tagged := ServedCluster(settings, group.Subject())
	return (cluster != "" || !tagged && slices.Contains(settings.Hooks.Groups, group.Name)) && RunsWorkers(group.Tags)
}

// SelectsGroup reports whether a group is one whose instances we hold, and its cluster if its tags
// name one.
func SelectsGroup(settings config.Settings, group asg.Group) (cluster string, selected bool) {
	hooks := settings.Hooks
	cluster, _ = ServedCluster(settings, group.Subject())
	listed := slices.Contains(hooks.Groups, group.Name)
	_, managed := group.Tags["eks:nodegroup-name"]
	switch {
	case !ServesGroup(settings, group), len(hooks.Groups) > 0 && !listed:
		return cluster, false
	case managed && !hooks.ManagedNodeGroups && !listed:
		return cluster, false
	default:
		return cluster, hooks.Tag == "" || config.HasTag(group.Tags, hooks.Tag)
	}
}

// OnlyCluster returns "" unless the stack serves just one.
func OnlyCluster(settings config.Settings) string {
	if len(settings.Clusters) != 1 || settings.DiscoverClusters {
		return ""
	}
	return settings.Clusters[0].Name
}

// PolicyOf returns the policy of an instance. Where the subject names no cluster, its tags do.
func PolicyOf(settings config.Settings, subject config.Subject) string {
	byTag, tagged := ServedCluster(settings, subject)
	if !tagged {
		byTag = OnlyCluster(settings)
	}
	subject.Cluster = cmp.Or(subject.Cluster, byTag)
	return settings.PolicyFor(subject)
}

// SettingsOf returns the settings under an instance's policy.
func SettingsOf(settings config.Settings, subject config.Subject) config.Settings {
	return settings.Under(PolicyOf(settings, subject))
}

// OnTermination returns the action for an instance's termination. A tag that names no action is passed
// over, as in the drain.
func OnTermination(settings config.Settings, subject config.Subject) config.Action {
	action, _ := trigger.Request{Trigger: trigger.Termination}.Action(SettingsOf(settings, subject).Events, subject)
	return action
}

// RunsWorkers rules out kops's other groups: holding a control-plane instance for a drain that
// needs its API would prolong an outage.
func RunsWorkers(tags map[string]string) bool {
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
func LeftAlone(r trigger.Request, settings config.Settings, subject config.Subject, launchedAt, now time.Time) string {
	cluster, tagged := ServedCluster(settings, subject)
	action, _ := r.Action(settings.Events, subject)
	switch {
	case cluster == "" && tagged:
		return "it belongs to another cluster"
	case r.Hook != "" && !settings.Observes():
		return ""
	case subject.InstanceTags[KarpenterKey] != "" && !r.ByCampaign():
		return "Karpenter drains it"
	case cluster == "" && r.Trigger != trigger.Manual && !slices.Contains(settings.Hooks.Groups, subject.Group):
		return "it has no cluster tag"
	case action == config.ActionIgnore:
		return "the action for " + string(r.Trigger) + " is ignore"
	case r.Traits().AlreadyDown && marks.RecentlyDrained(subject.InstanceTags, launchedAt, now):
		return "it has just been drained"
	default:
		return ""
	}
}
