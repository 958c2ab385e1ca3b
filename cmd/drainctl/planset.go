package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/nodedrainer/node-drainer/internal/kube"
)

// selection says which nodes to plan. The selector, the group and the zone narrow each other.
type selection struct {
	names                 []string
	all                   bool
	selector, group, zone string
}

func (n selection) check(command string) error {
	ways := 0
	for _, given := range []bool{len(n.names) > 0, n.all, n.selector+n.group+n.zone != ""} {
		if given {
			ways++
		}
	}
	if ways != 1 || slices.Contains(n.names, "") {
		return errors.New(command + " takes nodes or instances, or --all, or any of -l, --group and --zone")
	}
	if _, err := labels.Parse(n.selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	return nil
}

// nodesOf returns nil for all nodes. A selection that has none is an error, since a gate would pass it unseen.
func (c *cli) nodesOf(ctx context.Context, k *cluster, s *stack, n selection) (nodes []*kube.Node, err error) {
	for _, name := range n.names {
		node, err := k.find(ctx, s, name)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(nodes, func(other *kube.Node) bool { return other.Name == node.Name }) {
			nodes = append(nodes, node)
		}
	}
	if n.all || len(nodes) > 0 {
		return nodes, nil
	}
	nodes, err = k.Nodes(ctx, n.selector)
	if err != nil {
		return nil, k.explain(err)
	}
	var wanted []string
	if n.selector != "" {
		wanted = append(wanted, "with the labels "+n.selector)
	}
	if n.zone != "" {
		wanted = append(wanted, "in zone "+n.zone)
		nodes = slices.DeleteFunc(nodes, func(node *kube.Node) bool { return node.Zone() != n.zone })
	}
	if n.group != "" {
		wanted = append(wanted, "in group "+n.group)
		nodes, err = c.inGroup(ctx, s, n.group, nodes)
	}
	if err == nil && len(nodes) == 0 {
		return nil, fmt.Errorf("context %s has no node %s: see `kubectl get nodes --show-labels`", k.context, strings.Join(wanted, " and "))
	}
	return nodes, s.explain(err)
}

func (c *cli) inGroup(ctx context.Context, s *stack, name string, nodes []*kube.Node) ([]*kube.Node, error) {
	group, err := s.aws.GroupWithMembers(ctx, name)
	if err != nil {
		return nil, err
	} else if group.Name == "" {
		return nil, fmt.Errorf("there is no Auto Scaling group %s in %s: check its name, --region and --profile", name, s.Region)
	}
	ids, err := c.instancesOf(ctx, s, nodes...)
	return slices.DeleteFunc(nodes, func(node *kube.Node) bool { return !group.Has(ids[node.Name]) }), err
}
