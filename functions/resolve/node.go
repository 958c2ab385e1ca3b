package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

const (
	// An instance that started less than youngFor ago may be about to register its Node, and would
	// then get pods. It has joinWait to do so.
	youngFor = 15 * time.Minute
	joinWait = 30 * time.Second
	joinPoll = 5 * time.Second
)

// namedNode finds the instance of a request that names a Node.
func (r *resolver) namedNode(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	if _, served := r.Settings.Cluster(d.Request.Cluster); d.Request.Cluster != "" && !served {
		return undecided, failure.New(failure.BadInput, fmt.Sprintf("this stack does not serve cluster %q", d.Request.Cluster), "name one from its settings")
	}
	if d.Request.InstanceID != "" || d.Instance.ID != "" {
		return undecided, nil
	}
	names, err := r.candidates(ctx)
	if err != nil {
		return undecided, err
	}
	if len(names) != 1 {
		return undecided, failure.New(failure.BadInput, "the input names a node and no cluster", "add \"cluster\": one of "+strings.Join(names, ", "))
	}
	var node *kube.Node
	err = r.Clusters.Use(ctx, names[0], func(client *kube.Client) (err error) {
		node, err = client.Node(ctx, d.Request.Node)
		return err
	})
	switch {
	case err != nil:
		return undecided, err
	case node == nil && d.Redrives > 0:
		return d.End(drain.NoNode, "cluster "+names[0]+" no longer has a node "+d.Request.Node), nil
	case node == nil:
		return undecided, failure.New(failure.BadInput, "cluster "+names[0]+" has no node "+d.Request.Node, "take the name from `kubectl get nodes`")
	case node.InstanceID == "":
		return undecided, failure.New(failure.BadInput, "the providerID of node "+node.Name+" names no EC2 instance", "name a node that runs on EC2")
	}
	d.Cluster, d.Instance.ID = names[0], node.InstanceID
	return undecided, nil
}

// candidates returns the instance's cluster or, if nothing names it, all that it could be.
func (r *resolver) candidates(ctx context.Context) ([]string, error) {
	d := r.Doc
	var all []string
	if d.ClusterCount == 0 || d.Cluster == "" {
		var err error
		if all, err = r.Clusters.Names(ctx); err != nil {
			return nil, err
		}
		d.ClusterCount = len(all)
	}
	if name := cmp.Or(d.Cluster, d.Request.Cluster); name != "" {
		return []string{name}, nil
	}
	return all, nil
}

func (r *resolver) findNode(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	if asked := d.Request.Cluster; asked != "" && d.Cluster != "" && asked != d.Cluster {
		return undecided, failure.New(failure.BadInput, r.instance.ID+" belongs to cluster "+d.Cluster+", not "+asked, "leave the cluster out")
	}
	names, err := r.candidates(ctx)
	if err != nil {
		return undecided, err
	}
	var answered []string
	for _, name := range names {
		var node *kube.Node
		err := r.Clusters.Use(ctx, name, func(client *kube.Client) (err error) {
			node, err = client.Refind(ctx, cmp.Or(d.Node.Name, d.Request.Node), r.instance.ID, r.instance.Zone, r.instance.Type)
			return err
		})
		switch {
		case r.Clusters.NotLetIn(name, err) && d.Cluster == "":
		case r.Clusters.NotLetIn(name, err) && !d.Hook.Held && d.Node.UID == "" && d.Request.Trigger != trigger.Manual:
			return d.End(drain.Ignored, "cluster "+name+" has not let our role in"), nil
		case err != nil:
			return undecided, err
		case node != nil:
			return r.found(name, node), nil
		default:
			answered = append(answered, name)
		}
	}
	return r.foundNone(answered), nil
}

func (r *resolver) found(cluster string, node *kube.Node) stage.Result {
	d := r.Doc
	d.Cluster = cluster
	d.SetNode(node.Name, node.UID)
	if node.Karpenters() {
		return d.End(drain.Ignored, "Karpenter drains node "+node.Name)
	}
	d.Node.Delete = d.Instance.Terminated() && r.Settings.Events.DeleteNode
	return stage.GoOn(fmt.Sprintf("%s (%s) is node %s of cluster %s", r.instance.ID, r.instance.State, node.Name, cluster))
}

// foundNone goes on with the drain of an instance that runs: no Node does not mean no targets.
func (r *resolver) foundNone(clusters []string) stage.Result {
	d, now := r.Doc, r.Now()
	none := "no Node has " + r.instance.ID + " in its providerID"
	if !r.instance.Up() || len(clusters) == 0 {
		return d.End(drain.NoNode, none)
	}
	d.Node.MissingSince = timing.Earliest(d.Node.MissingSince, now)
	giveUpAt := timing.Earliest(d.Node.MissingSince.Add(joinWait), timing.ForceAt(d.Deadline, 0))
	if now.Sub(r.instance.LaunchedAt) < youngFor && now.Before(giveUpAt) {
		return stage.Repeat(timing.Earliest(now.Add(joinPoll), giveUpAt), none+", but it has only just started: waiting until "+display.Stamp(giveUpAt))
	}
	if d.Node.UID == "" && (d.Action == config.ActionCordon || !d.Request.Traits().LeavesBalancersWithoutNode) {
		return d.End(drain.NoNode, none+", and its load balancers are left alone")
	}
	if d.Cluster == "" {
		d.Candidates = clusters
	}
	d.LoseNode()
	if d.Node.UID != "" {
		return stage.GoOn("node " + d.Node.Name + " was deleted while " + r.instance.ID + " still runs")
	}
	return stage.GoOn(none + ": only its load balancers are left to drain")
}
