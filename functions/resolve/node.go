package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// namedNode finds the instance of a request that names a Node.
func (r *resolver) namedNode(ctx context.Context) error {
	d := r.Doc
	if _, served := r.Cluster(d.Request.Cluster); d.Request.Cluster != "" && !served {
		return failure.New(failure.BadInput, fmt.Sprintf("this stack does not serve cluster %q", d.Request.Cluster), "name one from its settings")
	}
	if d.Request.InstanceID != "" || d.Instance.ID != "" {
		return nil
	}
	names, err := r.candidates(ctx)
	if err != nil {
		return err
	}
	if len(names) != 1 {
		return failure.New(failure.BadInput, "the input names a node and no cluster", "add \"cluster\": one of "+strings.Join(names, ", "))
	}
	node, err := r.ask(ctx, names[0], func(client *kube.Client) (*kube.Node, error) { return client.Node(ctx, d.Request.Node) })
	switch {
	case err != nil:
		return err
	case node == nil && d.Redrives > 0:
		d.End(drain.NoNode, "cluster "+names[0]+" no longer has a node "+d.Request.Node)
		return nil
	case node == nil:
		return failure.New(failure.BadInput, "cluster "+names[0]+" has no node "+d.Request.Node, "take the name from `kubectl get nodes`")
	case node.InstanceID == "":
		return failure.New(failure.BadInput, "the providerID of node "+node.Name+" names no EC2 instance", "name a node that runs on EC2")
	}
	d.Cluster, d.Instance.ID = names[0], node.InstanceID
	return nil
}

// candidates returns the instance's cluster or, if nothing names it, all that it could be.
func (r *resolver) candidates(ctx context.Context) ([]string, error) {
	d := r.Doc
	var all []string
	if d.ClusterCount == 0 || d.Cluster == "" {
		var err error
		if all, err = r.clusters.Names(ctx); err != nil {
			return nil, err
		}
		d.ClusterCount = len(all)
	}
	if name := cmp.Or(d.Cluster, d.Request.Cluster); name != "" {
		return []string{name}, nil
	}
	return all, nil
}

func (r *resolver) findNode(ctx context.Context) error {
	d := r.Doc
	if asked := d.Request.Cluster; asked != "" && d.Cluster != "" && asked != d.Cluster {
		return failure.New(failure.BadInput, r.instance.ID+" belongs to cluster "+d.Cluster+", not "+asked, "leave the cluster out")
	}
	names, err := r.candidates(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		node, err := r.ask(ctx, name, func(client *kube.Client) (*kube.Node, error) { return r.nodeIn(ctx, client) })
		switch {
		case r.clusters.NotLetIn(name, err) && d.Cluster == "":
		case r.clusters.NotLetIn(name, err) && !d.Hook.Held && d.Node.UID == "" && d.Request.Trigger != trigger.Manual:
			d.End(drain.Ignored, "cluster "+name+" has not let our role in")
			return nil
		case err != nil:
			return err
		case node != nil:
			r.found(name, node)
			return nil
		}
	}
	if d.Node.UID == "" || !r.instance.Up() {
		d.End(drain.NoNode, "no Node has "+r.instance.ID+" in its providerID")
		return nil
	}
	d.LoseNode(step.Now())
	d.Resolved, d.Summary = true, "node "+d.Node.Name+" was deleted while "+r.instance.ID+" still runs"
	return nil
}

func (r *resolver) nodeIn(ctx context.Context, client *kube.Client) (*kube.Node, error) {
	if name := cmp.Or(r.Doc.Node.Name, r.Doc.Request.Node); name != "" {
		if node, err := client.Node(ctx, name); err != nil || node != nil && node.InstanceID == r.instance.ID {
			return node, err
		}
	}
	return client.FindNode(ctx, r.instance.ID, r.instance.Zone, r.instance.Type)
}

func (r *resolver) ask(ctx context.Context, cluster string, read func(*kube.Client) (*kube.Node, error)) (*kube.Node, error) {
	client, err := r.clusters.Open(ctx, cluster)
	if err != nil {
		return nil, err
	}
	node, err := read(client)
	if err != nil {
		r.clusters.Forget(cluster)
	}
	return node, err
}

func (r *resolver) found(cluster string, node *kube.Node) {
	d := r.Doc
	d.Cluster = cluster
	d.SetNode(node.Name, node.UID)
	if node.Karpenters() {
		d.End(drain.Ignored, "Karpenter drains node "+node.Name)
		return
	}
	d.Resolved, d.Node.Delete = true, d.Instance.Terminated() && r.Events.DeleteNode
	d.Summary = fmt.Sprintf("%s (%s) is node %s of cluster %s", r.instance.ID, r.instance.State, node.Name, cluster)
}
