// Package campaignplan finds the nodes and groups that a campaign is about, and what would keep it from them. The
// stack and drainctl both go by it, so that what was shown is what is done.
package campaignplan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Reader reads one cluster, and the account that its instances are in.
type Reader struct {
	config.Deployment
	AWS  *cloud.Account
	Kube *kube.Client
	// Cluster may be empty for the methods that can tell it.
	Cluster string
}

// Node is a Node with its instance.
type Node struct {
	campaign.Candidate
	Object   *kube.Node
	Instance cloud.Instance
	InGroup  asg.Group
}

// Skipped reports whether the user has told campaigns to pass the node by.
func (n Node) Skipped() bool { return n.Object.Annotation(marks.AnnotationSkip) == "true" }

// Absence says why a campaign passes the node by, or returns "". It continues a sentence about the node.
func (n Node) Absence() string {
	if n.Skipped() {
		return "has the annotation " + marks.AnnotationSkip
	}
	if n.Object.Deleted {
		return "is being deleted"
	}
	return Departure(n.Instance, n.InGroup.Member(n.InstanceID))
}

// KeptOut is why a reboot passes by a node that a person has drained: it would return that to service.
const KeptOut = "was drained by hand, and a reboot would return it to service"

// DrainedByHandBefore reports whether such a drain keeps the node out of service.
func (n Node) DrainedByHandBefore(at time.Time) bool {
	return n.Object.Unschedulable && slices.ContainsFunc(n.Object.Marks.Claims, func(c marks.Claim) bool {
		return c.Trigger == trigger.Manual && c.At.Before(at)
	})
}

// Departure says how an instance is going or has gone, or returns "". One in no group has the zero Member.
func Departure(instance cloud.Instance, member asg.Member) string {
	switch {
	case instance.State == "" || instance.State == "unknown":
		return "is gone"
	case !instance.Up():
		return "is " + instance.State
	case member.Leaving() || member.Retained() || strings.HasPrefix(member.State, "Warmed"):
		return "is leaving its group"
	default:
		return ""
	}
}

// Find returns those of the instances that have a Node, in their order.
func (r Reader) Find(ctx context.Context, instanceIDs []string) ([]Node, error) {
	objects, err := r.Kube.Nodes(ctx, "")
	if err != nil {
		return nil, err
	}
	place := map[string]int{}
	for i, id := range instanceIDs {
		place[id] = i + 1
	}
	nodes, err := r.withInstances(ctx, objects, func(_ *kube.Node, id string) bool { return place[id] > 0 })
	slices.SortFunc(nodes, func(a, b Node) int { return place[a.InstanceID] - place[b.InstanceID] })
	return nodes, err
}

// withInstances lets a Ready Node count before a stale one of the same instance.
func (r Reader) withInstances(ctx context.Context, objects []*kube.Node, wanted func(*kube.Node, string) bool) (nodes []Node, err error) {
	ids, err := signin.New(r.Deployment, r.AWS).InstancesOf(ctx, r.Cluster, objects...)
	if err != nil {
		return nil, err
	}
	byID := map[string]*kube.Node{}
	for _, object := range objects {
		if id := ids[object.Name]; id != "" && wanted(object, id) && (byID[id] == nil || object.Ready) {
			byID[id] = object
		}
	}
	instances, err := r.AWS.Instances(ctx, slices.Sorted(maps.Keys(byID)))
	if err != nil {
		return nil, err
	}
	groups := map[string]asg.Group{"": {}}
	for id, object := range byID {
		instance := instances[id]
		if _, read := groups[instance.Group()]; !read {
			groups[instance.Group()], err = r.AWS.GroupWithMembers(ctx, instance.Group())
			if err != nil {
				return nil, err
			}
		}
		node := Node{Object: object, Instance: instance, InGroup: groups[instance.Group()]}
		subject := instance.In(node.InGroup)
		subject.Cluster = r.Cluster
		node.Member = campaign.Member{InstanceID: id, Node: object.Name, Group: node.InGroup.Name, Karpenters: object.ManagedByKarpenter()}
		node.Zone, node.Policy = cmp.Or(instance.Zone, object.Zone()), ownership.PolicyOf(r.Settings, subject)
		node.Slots = r.Under(node.Policy).Drain.MaxConcurrent
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// Choose returns the nodes of a request, in the order in which they go: as they are named, or else zone by zone.
// Only by name does it take one that is no worker.
func (r Reader) Choose(ctx context.Context, request campaign.Request) ([]Node, error) {
	objects, err := r.Kube.Nodes(ctx, request.Selector)
	var drifted []string
	if err == nil && request.Drifted {
		drifted, err = r.Kube.DriftedNodes(ctx)
	}
	if err != nil {
		return nil, err
	}
	place := func(name, id string) int {
		return slices.IndexFunc(request.Nodes, func(named string) bool { return named == name || named == id })
	}
	nodes, err := r.withInstances(ctx, objects, func(object *kube.Node, id string) bool {
		return (place(object.Name, id) >= 0 || len(request.Nodes) == 0 && object.IsWorker()) &&
			(!request.Drifted || slices.Contains(drifted, object.Name))
	})
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n Node) bool {
		return len(request.Nodes) == 0 && !ownership.RunsWorkers(n.InGroup.Tags) || request.Zone != "" && n.Zone != request.Zone ||
			len(request.Groups) > 0 && !slices.Contains(request.Groups, n.Group)
	})
	slices.SortFunc(nodes, func(a, b Node) int {
		return cmp.Or(place(a.Node, a.InstanceID)-place(b.Node, b.InstanceID), cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Node, b.Node))
	})
	return nodes, r.checkChoice(ctx, request, nodes)
}

// checkChoice refuses a name that is wrong, since the rest would go without a word about it.
func (r Reader) checkChoice(ctx context.Context, request campaign.Request, nodes []Node) error {
	for _, name := range request.Groups {
		if !slices.ContainsFunc(nodes, func(n Node) bool { return n.Group == name }) {
			if _, err := r.group(ctx, name); err != nil {
				return err
			}
		}
	}
	for _, name := range request.Nodes {
		if request.ByNameAlone() && !slices.ContainsFunc(nodes, func(n Node) bool { return n.Node == name || n.InstanceID == name }) {
			return campaign.Refuse(fmt.Sprintf("the cluster has no node %.260q that runs on EC2", name), "take the name from `kubectl get nodes`")
		}
	}
	switch {
	// That nothing has drifted is how a schedule finds things most of the time.
	case len(nodes) == 0 && !request.Drifted:
		return campaign.Refuse("no node matches", "check the choice against `kubectl get nodes --show-labels`")
	case len(nodes) > campaign.MostNodes:
		return campaign.Refuse(fmt.Sprintf("%d nodes match, and a campaign takes %d", len(nodes), campaign.MostNodes), "take a zone at a time")
	}
	return r.refusal(request, slices.DeleteFunc(slices.Clone(nodes), func(n Node) bool { return n.Absence() != "" }))
}

func (r Reader) group(ctx context.Context, name string) (asg.Group, error) {
	group, err := r.AWS.GroupWithMembers(ctx, name)
	if err == nil && group.Name == "" {
		err = campaign.Refuse(fmt.Sprintf("there is no Auto Scaling group %.260q in %s", name, r.Region), "check its name")
	}
	return group, err
}

// refusal finds now what would otherwise show only once a node had been emptied.
func (r Reader) refusal(request campaign.Request, nodes []Node) error {
	scope, taken := r.GroupScope(), map[string]int{}
	for _, n := range nodes {
		cluster, tagged := ownership.ServedCluster(r.Settings, n.Instance.In(n.InGroup))
		group, terminates := n.InGroup, request.Then == campaign.Terminate && !n.Karpenters
		taken[n.Group] += group.Member(n.InstanceID).Weight
		switch node := "node " + n.Node; {
		case tagged && cluster != r.Cluster:
			return campaign.Refuse("the instance of "+node+" is tagged for another cluster", "check the stack, the cluster and the context")
		case request.Then == campaign.Reboot && len(scope.Clusters) > 0 && len(ownership.ClustersIn(n.Instance.Tags)) == 0:
			return campaign.Refuse("the instance of "+node+" has no cluster tag, by which alone the stack may reboot it",
				"tag it "+ownership.ClusterTagPrefix+r.Cluster)
		case terminates && n.Group == "":
			return campaign.Refuse(node+" is in no Auto Scaling group, and not Karpenter's, so nothing would terminate it", "leave it out")
		case request.Then != campaign.Stay && n.Group != "" && len(scope.Names) > 0 && !slices.Contains(scope.Names, n.Group):
			return campaign.Refuse("group "+n.Group+" is not in hooks.groups, so the stack has no rights on it", "list it, or leave its nodes out")
		case terminates && !request.Decrement && !group.CanLaunch:
			return campaign.Refuse("group "+n.Group+" would launch no replacement for "+node, "resume its process Launch, or add decrement")
		case terminates && request.Decrement && group.Desired-taken[n.Group] < group.Min:
			return campaign.Refuse(fmt.Sprintf("group %s would fall below its minimum size of %d", n.Group, group.Min), "lower that")
		}
	}
	return nil
}

// ClusterByTags returns the served cluster that the instances of Kube's first Nodes are tagged for, or "".
func (r Reader) ClusterByTags(ctx context.Context) (string, error) {
	const sampleSize = 20
	var ids []string
	err := r.Kube.EachNode(ctx, "", func(node *kube.Node) bool {
		if id := node.NamedInstance(); id != "" {
			ids = append(ids, id)
		}
		return len(ids) < sampleSize
	})
	if err != nil {
		return "", err
	}
	instances, err := r.AWS.Instances(ctx, ids)
	if err != nil {
		return "", err
	}
	subjects, err := r.AWS.Subjects(ctx, instances)
	for _, id := range ids {
		if cluster, _ := ownership.ServedCluster(r.Settings, subjects[id]); cluster != "" {
			return cluster, err
		}
	}
	return "", err
}
