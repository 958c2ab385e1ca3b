package kube

import (
	"context"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// HostnamesOf returns the values that the host name label of an instance's Node usually has: its ID, or its
// private DNS name with or without the domain.
func HostnamesOf(instanceID string, addresses []string) []string {
	names := []string{instanceID}
	for _, address := range addresses {
		if host, _, _ := strings.Cut(address, "."); net.ParseIP(address) == nil {
			names = append(names, address, host)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return len(validation.IsValidLabelValue(name)) > 0 })
}

// HostnamesAlike returns the host names that the instances' Nodes have if they are named after their IDs as
// this one is, or nil if it is not.
func (n *Node) HostnamesAlike(instanceIDs []string) (names []string) {
	domain, named := strings.CutPrefix(n.Labels[corev1.LabelHostname], n.InstanceID)
	if !named || n.InstanceID == "" {
		return nil
	}
	for _, id := range instanceIDs {
		names = append(names, id+domain)
	}
	return names
}

// hostnamesPerList keeps a request's address to a few kilobytes, which any proxy takes.
const hostnamesPerList = 100

// EachByHostname visits the Nodes that have one of the host names. The answer does not grow with the cluster.
func (c *Client) EachByHostname(ctx context.Context, hostnames []string, visit func(*Node)) error {
	for some := range slices.Chunk(hostnames, hostnamesPerList) {
		selector := corev1.LabelHostname + " in (" + strings.Join(some, ",") + ")"
		if err := c.EachNode(ctx, selector, func(node *Node) bool { visit(node); return true }); err != nil {
			return err
		}
	}
	return nil
}

// FindByHostname returns the instance's Node if it has one of the host names, or else nil.
func (c *Client) FindByHostname(ctx context.Context, instanceID string, hostnames []string) (found *Node, err error) {
	err = c.EachByHostname(ctx, hostnames, func(node *Node) {
		if node.NamedInstance() == instanceID && (found == nil || !found.Ready) {
			found = node
		}
	})
	return found, err
}

// HasUsualHostname reports whether HostnamesOf would have guessed the Node's.
func (n *Node) HasUsualHostname() bool {
	name := n.Labels[corev1.LabelHostname]
	_, domain, _ := strings.Cut(name, ".")
	byEC2 := domain == "" || domain == "ec2.internal" || strings.HasSuffix(domain, ".compute.internal")
	return n.InstanceID != "" && byEC2 && (strings.HasPrefix(name, "ip-") || strings.HasPrefix(name, n.InstanceID))
}

// UsualHostnames reports whether the search saw Nodes, and only such as FindByHostname can find.
func (s Search) UsualHostnames() bool { return s.usualNames > 0 && s.oddNames == 0 }
