package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// nodePage keeps a page of Nodes, with their image lists, to a few megabytes.
const nodePage = 200

// errNoName guards every use of a node's name: as a field selector, "" means every unscheduled pod.
var errNoName = errors.New("refusing to act on an empty node name")

// Node is as much of a Node as a drain needs.
type Node struct {
	Name, UID, InstanceID, BootID string
	Ready, Unreachable            bool
	Unschedulable                 bool
	// Deleted says that only a finalizer keeps it.
	Deleted bool
	Labels  map[string]string
	Marks   marks.Record
	// BrokenSince is when the kubelet or its container runtime stopped being healthy, or zero.
	BrokenSince time.Time
	// NoProviderID says that only its Addresses, which are IP addresses and host names, tie the Node to a machine.
	NoProviderID bool
	Addresses    []string
	Allocatable  corev1.ResourceList

	createdAt   time.Time
	noNetwork   bool
	version     string
	annotations map[string]string
	taints      []corev1.Taint
	// bareCordon says that a drain has cordoned it without our marks.
	bareCordon bool
}

func nodeOf(node *corev1.Node) *Node {
	n := &Node{
		Name: node.Name, UID: string(node.UID), InstanceID: trigger.InstanceIn(node.Spec.ProviderID),
		BootID: node.Status.NodeInfo.BootID, Unschedulable: node.Spec.Unschedulable, Labels: node.Labels,
		version: node.ResourceVersion, annotations: node.Annotations, taints: node.Spec.Taints, Allocatable: node.Status.Allocatable,
	}
	n.NoProviderID, n.createdAt, n.Deleted = node.Spec.ProviderID == "", node.CreationTimestamp.Time, node.DeletionTimestamp != nil
	for _, address := range node.Status.Addresses {
		n.Addresses = append(n.Addresses, address.Address)
	}
	n.readConditions(node)
	n.bareCordon = slices.ContainsFunc(node.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == bareCordoner })
	// Marks that someone has garbled count as none: then nothing is undone that might not be ours.
	text, annotated := node.Annotations[marks.AnnotationMarks]
	if json.Unmarshal([]byte(text), &n.Marks) != nil || n.Marks.Version < 1 {
		n.Marks = marks.Record{Lost: annotated || node.Labels[marks.LabelDraining] != ""}
	}
	return n
}

// brokenWhen lists the conditions that say, with this status, that the kubelet may never stop a pod.
// Besides its own, they are those of node-problem-detector and of EKS's node monitoring agent.
var brokenWhen = map[corev1.NodeConditionType]corev1.ConditionStatus{
	corev1.NodeReady:            corev1.ConditionFalse,
	"KubeletUnhealthy":          corev1.ConditionTrue,
	"ContainerRuntimeUnhealthy": corev1.ConditionTrue,
	"KernelDeadlock":            corev1.ConditionTrue,
	"ContainerRuntimeReady":     corev1.ConditionFalse,
}

func (n *Node) readConditions(node *corev1.Node) {
	n.Unreachable = true // A kubelet that has never reported is unreachable too.
	for _, condition := range node.Status.Conditions {
		broken := brokenWhen[condition.Type] == condition.Status
		if condition.Type == corev1.NodeReady {
			n.Ready, n.Unreachable = condition.Status == corev1.ConditionTrue, condition.Status == corev1.ConditionUnknown
			broken = !n.Ready
		}
		if condition.Type == corev1.NodeNetworkUnavailable {
			n.noNetwork = condition.Status == corev1.ConditionTrue
		}
		if broken {
			n.BrokenSince = timing.Earliest(n.BrokenSince, timing.Latest(condition.LastTransitionTime.Time, node.CreationTimestamp.Time))
		}
	}
}

// UnreadySince is for a Node that is not Ready. One whose kubelet has never reported counts from its creation.
func (n *Node) UnreadySince() time.Time { return timing.Latest(n.BrokenSince, n.createdAt) }

// Excluded reports whether the Node has the label that keeps it out of load balancers, with a value
// that every controller takes for a yes.
func (n *Node) Excluded() bool {
	excluded, err := strconv.ParseBool(n.Labels[corev1.LabelNodeExcludeBalancers])
	return n.mayBeExcluded() && (excluded || err != nil)
}

// mayBeExcluded goes by the label alone. The cloud provider reads its value, but the load balancer
// controller does not.
func (n *Node) mayBeExcluded() bool {
	_, has := n.Labels[corev1.LabelNodeExcludeBalancers]
	return has
}

// ManagedByKarpenter reports whether Karpenter manages the Node, and so drains it itself.
func (n *Node) ManagedByKarpenter() bool { return n.Labels[ownership.KarpenterKey] != "" }

// Zone returns the one that its labels name, or "".
func (n *Node) Zone() string {
	return cmp.Or(n.Labels[corev1.LabelTopologyZone], n.Labels[corev1.LabelFailureDomainBetaZone])
}

// Taints returns the Node's taints.
func (n *Node) Taints() []corev1.Taint { return n.taints }

// Annotation returns the value of one of the Node's annotations.
func (n *Node) Annotation(key string) string { return n.annotations[key] }

func (n *Node) hasTaint(key string) bool {
	return slices.ContainsFunc(n.taints, func(t corev1.Taint) bool { return t.Key == key })
}

// Node returns the named Node, or nil if there is none.
func (c *Client) Node(ctx context.Context, name string) (*Node, error) {
	if name == "" {
		return nil, errNoName
	}
	var node corev1.Node
	if err := c.do(ctx, c.core.Get().Resource("nodes").Name(name), &node); apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return nodeOf(&node), nil
}

// EachNode visits the Nodes that a label selector matches, until visit returns false.
func (c *Client) EachNode(ctx context.Context, selector string, visit func(*Node) bool) error {
	request := func() *rest.Request { return c.core.Get().Resource("nodes").Param("labelSelector", selector) }
	_, err := eachPage(ctx, c, request, nodePage, func(page *corev1.NodeList) bool {
		for i := range page.Items {
			if !visit(nodeOf(&page.Items[i])) {
				return false
			}
		}
		return true
	})
	return err
}

// Nodes lists those that a label selector matches.
func (c *Client) Nodes(ctx context.Context, selector string) (nodes []*Node, err error) {
	err = c.EachNode(ctx, selector, func(node *Node) bool {
		nodes = append(nodes, node)
		return true
	})
	return nodes, err
}

// CordonedNodes returns the Nodes that are not schedulable, but for own, which may be nil. The list is consistent,
// so of two drains that begin together, at least one sees the other.
func (c *Client) CordonedNodes(ctx context.Context, own *Node) (nodes []*Node, err error) {
	request := func() *rest.Request {
		return c.core.Get().Resource("nodes").Param("fieldSelector", "spec.unschedulable=true")
	}
	_, err = eachPage(ctx, c, request, nodePage, func(page *corev1.NodeList) bool {
		for i := range page.Items {
			if own == nil || page.Items[i].Name != own.Name {
				nodes = append(nodes, nodeOf(&page.Items[i]))
			}
		}
		return true
	})
	return nodes, err
}

// DeleteNode removes this very Node, and no successor of the same name.
func (c *Client) DeleteNode(ctx context.Context, name, uid string) error {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(types.UID(uid))}}
	err := c.do(ctx, c.core.Delete().Resource("nodes").Name(name).Body(options), nil)
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
