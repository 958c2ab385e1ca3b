package resolve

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
	"github.com/nodedrainer/node-drainer/internal/signin"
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
	// silenceWait is how long a cluster that may never have let us in gets to answer, at the least.
	silenceWait = 20 * time.Second
)

// namedNode finds the instance of a request that names a Node.
func (r *resolver) namedNode(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	if _, served := r.Settings.Cluster(d.Request.Cluster); d.Request.Cluster != "" && !served {
		what := fmt.Sprintf("this stack does not serve cluster %q", d.Request.Cluster)
		return undecided, failure.New(failure.BadInput, what, "name one from its settings")
	}
	if d.Request.InstanceID != "" || d.Instance.ID != "" {
		return undecided, nil
	}
	names, err := r.candidates(ctx)
	if err != nil {
		return undecided, err
	}
	if len(names) != 1 {
		return undecided, failure.New(failure.BadInput, "the input names a node and no cluster",
			"add \"cluster\": one of "+strings.Join(names, ", "))
	}
	var node *kube.Node
	err = r.Clusters.Use(ctx, names[0], func(client *kube.Client) (err error) {
		node, err = client.Node(ctx, d.Request.Node)
		return err
	})
	switch {
	case err != nil:
		return undecided, err
	case node == nil && (d.Redrives > 0 || d.Continues != ""):
		return d.End(drain.NoNode, "cluster "+names[0]+" no longer has a node "+d.Request.Node), nil
	case node == nil:
		return undecided, failure.New(failure.BadInput, "cluster "+names[0]+" has no node "+d.Request.Node,
			"take the name from `kubectl get nodes`")
	}
	ids, err := r.Clusters.InstancesOf(ctx, names[0], node)
	switch {
	case err != nil:
		return undecided, err
	case ids[node.Name] == "":
		return undecided, signin.NoInstance(node)
	}
	d.Cluster, d.Instance.ID = names[0], ids[node.Name]
	return undecided, nil
}

// candidates returns the instance's cluster or, if nothing names it, all that it could be.
func (r *resolver) candidates(ctx context.Context) ([]string, error) {
	d := r.Doc
	var all []string
	if d.ClusterCount == 0 || d.Cluster == "" {
		var err error
		all, err = r.Clusters.Names(ctx)
		if err != nil {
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
	location := r.Locate(ctx, signin.MachineOf(r.instance), names)
	if location.Node != nil {
		return r.found(location.Cluster, location.Node), nil
	}
	var answered []string
	for _, miss := range location.Misses {
		switch notLetIn := r.Clusters.NotLetIn(miss.Cluster, miss.Err); {
		case notLetIn && d.Cluster == "":
		case notLetIn && !r.committed():
			return d.End(drain.Ignored, "cluster "+miss.Cluster+" has not let our role in"), nil
		case r.Clusters.Silent(miss.Cluster, miss.Err) && !r.committed():
			if result, err := r.awaitSilent(ctx, miss); err != nil || result != undecided {
				return result, err
			}
		case miss.Err != nil:
			return undecided, miss.Err
		default:
			answered = append(answered, miss.Cluster)
		}
	}
	if doubt, _ := location.Unsure(); doubt != nil {
		return undecided, doubt
	}
	return r.foundNone(answered), nil
}

// committed reports whether the drain must not end quietly for want of access: it holds the
// instance, has begun on its Node, or was asked for by a person.
func (r *resolver) committed() bool {
	d := r.Doc
	return d.Hook.Held || !d.Hook.DeniedSince.IsZero() || d.Node.UID != "" || d.Request.Trigger == trigger.Manual
}

// awaitSilent makes a discovered cluster's silence an error only if it is known to have let us in.
// Any other may have done so too, so it is tried until the notice ends or the maintenance window opens,
// and then left alone.
func (r *resolver) awaitSilent(ctx context.Context, miss signin.Miss) (stage.Result, error) {
	if hooked, err := r.Clusters.Hooked(ctx, miss.Cluster); hooked || err != nil {
		return undecided, cmp.Or(err, miss.Err)
	}
	d, now := r.Doc, r.Now()
	d.Node.Missed(now)
	summary := "cluster " + miss.Cluster + " does not answer, and nothing shows that it has ever let our role in"
	switch giveUpAt := timing.Latest(d.Node.MissingSince.Add(silenceWait), timing.ForceAt(d.Deadline, 0)); {
	case now.Before(giveUpAt):
		at := timing.Earliest(d.ShortPollAt(d.Node.MissingSince, now), giveUpAt)
		return stage.Repeat(at, summary+": trying until "+display.Stamp(giveUpAt)), nil
	case d.Cluster != "":
		return d.End(drain.Ignored, summary), nil
	default:
		return undecided, nil
	}
}

func (r *resolver) found(cluster string, node *kube.Node) stage.Result {
	d := r.Doc
	d.Cluster = cluster
	if r.choosePolicy() {
		return stage.Repeat(r.Now(), r.instance.ID+" is in cluster "+cluster+", and so under policy "+d.Policy+": looking again")
	}
	d.Candidates = nil
	d.SetNode(node.Name, node.UID, r.Now())
	if node.ManagedByKarpenter() && !d.Request.ByCampaign() {
		return d.End(drain.Ignored, "Karpenter drains node "+node.Name)
	}
	if node.NoProviderID {
		d.Note("node " + node.Name + " has no providerID, and was found by its address or name")
	}
	summary := fmt.Sprintf("%s (%s) is node %s of cluster %s", r.instance.ID, r.instance.State, node.Name, cluster)
	if d.Policy != "" {
		summary += ", under policy " + d.Policy
	}
	return stage.GoOn(summary)
}

// foundNone goes on with the drain of an instance that runs: no Node does not mean no targets.
func (r *resolver) foundNone(clusters []string) stage.Result {
	d, now := r.Doc, r.Now()
	none := "no Node has " + r.instance.ID + " in its providerID"
	if !r.instance.Up() || len(clusters) == 0 {
		return d.End(drain.NoNode, none)
	}
	d.Node.Missed(now)
	giveUpAt := timing.Earliest(d.Node.MissingSince.Add(joinWait), timing.ForceAt(d.Deadline, 0))
	if now.Sub(r.instance.LaunchedAt) < youngFor && now.Before(giveUpAt) {
		summary := none + ", but it has only just started: waiting until " + display.Stamp(giveUpAt)
		return stage.Repeat(timing.Earliest(now.Add(joinPoll), giveUpAt), summary)
	}
	if d.Node.UID == "" && (d.Action == config.ActionCordon || !d.Request.Traits().LeavesBalancersWithoutNode) {
		return d.End(drain.NoNode, none+", and its load balancers are left alone")
	}
	if d.Cluster == "" {
		d.Candidates = clusters
	}
	d.LoseNode(now)
	if d.Node.UID != "" {
		return stage.GoOn("node " + d.Node.Name + " was deleted while " + r.instance.ID + " still runs")
	}
	return stage.GoOn(none + ": only its load balancers are left to drain")
}
