package kube

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// taintUninitialized is on a Node until the cloud controller manager has given it its providerID.
const taintUninitialized = "node.cloudprovider.kubernetes.io/uninitialized"

// Machine is an instance whose Node is looked for.
type Machine struct {
	ID, Zone, Type string
	// Hostnames are those that its Node is likely to have. See HostnamesOf.
	Hostnames []string
	// Addresses returns the private IP addresses and DNS names that the instance has now: once it has
	// lost them, they may be another's. It is called only for Nodes without a providerID, and may be nil.
	Addresses func() ([]string, error)
}

// Search is what a look for a machine's Node has found.
type Search struct {
	// Node is nil if there is none.
	Node *Node
	// ByAddress says that only an address ties it to the machine. Another VPC may use the same one.
	ByAddress bool
	// unplaced names a working Node that gives no hint of its machine, and so may be this one's.
	unplaced string
	// usualNames and oddNames count the Nodes that were seen, by whether FindByHostname could find them.
	usualNames, oddNames int
}

// Doubt returns an error if no Node was found, and yet that does not show that the machine has none.
func (s Search) Doubt(instanceID string) error {
	if s.Node != nil || s.unplaced == "" {
		return nil
	}
	return failure.New(failure.ClusterMisconfigured,
		"node "+s.unplaced+" has no providerID and no IP address, so it may be the Node of "+instanceID,
		"set spec.providerID on every Node, through the kubelet's --provider-id or the cloud controller manager")
}

// rank puts a Ready Node first, because an instance that joined again under another name leaves a
// stale Node behind. An ID then counts for more than an address.
func (s Search) rank() int {
	if s.Node == nil {
		return 0
	}
	rank := 1
	if s.Node.Ready {
		rank += 2
	}
	if !s.ByAddress {
		rank++
	}
	return rank
}

// bestRank is that of a Ready Node that names the instance.
const bestRank = 4

// FindNode returns the Node that names the instance, or nil if there is none.
func (c *Client) FindNode(ctx context.Context, instanceID, zone, instanceType string) (*Node, error) {
	search, err := c.Locate(ctx, "", Machine{ID: instanceID, Zone: zone, Type: instanceType})
	return search.Node, err
}

// Locate looks for a machine's Node, first under the name that it may be known by. No selector
// reaches providerID, so it then tries the host names, the Nodes of the same zone and type, and all.
func (c *Client) Locate(ctx context.Context, name string, m Machine) (Search, error) {
	if m.Addresses != nil {
		m.Addresses = sync.OnceValues(m.Addresses)
	}
	var search Search
	if name != "" {
		named, err := c.Node(ctx, name)
		if err == nil && named != nil {
			err = search.consider(named, m)
		}
		if err != nil || search.Node != nil && search.Node.Ready {
			return search, err
		}
	}
	if node, err := c.FindByHostname(ctx, m.ID, m.Hostnames); err != nil || node != nil && node.Ready {
		return Search{Node: node}, err
	}
	selectors := []string{""}
	if m.Zone != "" && m.Type != "" {
		alike := labels.Set{corev1.LabelTopologyZone: m.Zone, corev1.LabelInstanceTypeStable: m.Type}
		selectors = []string{alike.String(), ""}
	}
	for _, selector := range selectors {
		var unread error
		err := c.EachNode(ctx, selector, func(node *Node) bool {
			unread = search.consider(node, m)
			return unread == nil && search.rank() < bestRank
		})
		if err = cmp.Or(err, unread); err != nil {
			return Search{}, err
		}
		if search.Node != nil && (search.Node.Ready || !search.ByAddress) {
			break
		}
	}
	return search, nil
}

// consider takes the Node if it is the machine's, and a better match than the one so far.
func (s *Search) consider(node *Node, m Machine) error {
	if node.HasUsualHostname() {
		s.usualNames++
	} else if node.InstanceID != "" || node.NoProviderID {
		s.oddNames++
	}
	match := *s
	match.Node, match.ByAddress = node, false
	if id := node.NamedInstance(); id != "" || !node.NoProviderID {
		if id == "" || id != m.ID {
			return nil
		}
	} else {
		if zone := node.Labels[corev1.LabelTopologyZone]; m.Addresses == nil || zone != "" && m.Zone != "" && zone != m.Zone {
			return nil
		}
		addresses, err := m.Addresses()
		if err != nil {
			return err
		}
		if match.ByAddress = node.IsAt(addresses); !match.ByAddress {
			if len(addresses) > 0 && node.Unplaced() {
				s.unplaced = node.Name
			}
			return nil
		}
	}
	if match.rank() > s.rank() {
		*s = match
	}
	return nil
}

// NamedInstance returns the instance in the providerID or, without one, in a name like i-….ec2.internal.
func (n *Node) NamedInstance() string {
	if host, _, _ := strings.Cut(n.Name, "."); n.NoProviderID && trigger.IsInstanceID(host) {
		return host
	}
	return n.InstanceID
}

// IPs returns those of the Node's addresses that are no host names.
func (n *Node) IPs() []string {
	return slices.DeleteFunc(slices.Clone(n.Addresses), func(address string) bool { return net.ParseIP(address) == nil })
}

// IsAt reports whether the Node has one of the addresses. It goes by names only for a Node that reports no IP address: a host name can be anything.
func (n *Node) IsAt(addresses []string) bool {
	own := n.IPs()
	if len(own) == 0 {
		own = append([]string{n.Name}, n.Addresses...)
	}
	return slices.ContainsFunc(addresses, func(address string) bool {
		host, _, _ := strings.Cut(address, ".")
		return slices.Contains(own, address) || strings.HasPrefix(host, "ip-") && slices.Contains(own, host)
	})
}

// Unplaced reports whether the Node can run pods, and says nothing of where.
func (n *Node) Unplaced() bool {
	return n.NoProviderID && n.NamedInstance() == "" && n.Ready && len(n.IPs()) == 0 && !strings.HasPrefix(n.Name, "ip-") && !n.hasTaint(taintUninitialized)
}
