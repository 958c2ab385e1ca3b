package campaign

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignplan"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

func (r *run) plan(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	if d.Cluster == "" {
		if err := r.choose(ctx); err != nil {
			return stage.Result{}, err
		}
	}
	if err := r.signIn(ctx); err != nil {
		return stage.Result{}, err
	}
	nodes, err := r.reader().Find(ctx, d.Left)
	if err == nil {
		nodes, err = r.passAbsentBy(ctx, nodes)
	}
	if err != nil {
		return stage.Result{}, err
	}
	if claimed, err := r.claimAll(ctx, nodes); err != nil || !claimed {
		return stage.Repeat(r.Now(), "claiming "+display.Count(len(nodes), "node")), err
	}
	switch {
	case d.Roll.RefreshID != "" && !d.Roll.Done:
		return stage.GoTo(stage.CheckRefresh, "the refresh of group "+d.Roll.Group+" was under way"), nil
	case d.Batch.Has(campaign.Member.UnderWay):
		return stage.GoTo(stage.CheckBatch, "a batch was under way"), nil
	case len(d.Batch.Members) > 0 && d.Watch.Open():
		return stage.GoOn("of the last batch, " + r.describeBatch() + " must yet be drained"), nil
	case d.Roll.Group != "" && !d.Roll.Done && d.Watch.Open():
		return stage.GoOn("group " + d.Roll.Group + " needs another refresh"), nil
	case d.Watch.Open():
		return stage.GoTo(stage.CheckBatch, "the last batch has yet to pass its checks"), nil
	case d.Finished():
		return stage.GoTo(stage.Complete, "no node is left"), nil
	case d.Request.Then == campaign.Roll:
		return r.pickGroup(ctx)
	}
	var candidates []campaign.Candidate
	for _, node := range nodes {
		candidates = append(candidates, node.Candidate)
	}
	now := r.Now()
	d.Batch = campaign.Pick(candidates, d.Request.BatchSize(d.Tally.Done, d.Total()), func(policy string) time.Time {
		return r.opensAt(policy, now)
	})
	return stage.GoOn(fmt.Sprintf("%s; next: %s", d.Progress(), r.describeBatch())), nil
}

// choose fixes the campaign's cluster and nodes. It changes nothing, so a refusal leaves no trace.
func (r *run) choose(ctx context.Context) (err error) {
	request, reader := r.Doc.Request, r.reader()
	reader.Cluster = cmp.Or(request.Cluster, ownership.OnlyCluster(r.Deployment.Settings))
	if _, served := r.Deployment.Cluster(reader.Cluster); reader.Cluster != "" && !served {
		what := fmt.Sprintf("this stack does not serve cluster %.100q", reader.Cluster)
		return failure.New(failure.BadInput, what, "name one from its settings")
	}
	if _, err := r.firing(ctx, request.Alarms); err != nil {
		return err
	}
	if request.Then == campaign.Roll {
		return r.chooseGroups(ctx, reader)
	}
	if reader.Cluster == "" {
		return r.noCluster(ctx)
	}
	reader.Kube, err = r.clusters.Open(ctx, reader.Cluster)
	if err != nil {
		return err
	}
	nodes, err := reader.Choose(ctx, request)
	r.clusters.ForgetIfAtFault(reader.Cluster, err)
	if err != nil {
		return err
	}
	var ids []string
	asked := map[string]bool{}
	for _, node := range nodes {
		ids = append(ids, node.InstanceID)
		if request.Decrement && !asked[node.InGroup.Name] {
			asked[node.InGroup.Name] = true
			if err := r.refuseIfHeld(ctx, node.InGroup); err != nil {
				return err
			}
		}
	}
	r.Doc.Begin(reader.Cluster, ids, nil)
	return nil
}

func (r *run) noCluster(ctx context.Context) error {
	names, err := r.clusters.Names(ctx)
	if err != nil {
		return err
	}
	return failure.New(failure.BadInput, "the input names no cluster", `add "cluster": one of `+strings.Join(names, ", "))
}

// chooseGroups checks them all, so that the first is not rolled for the third to be refused.
func (r *run) chooseGroups(ctx context.Context, reader campaignplan.Reader) error {
	groups, cluster, err := reader.Groups(ctx, r.Doc.Request)
	if err != nil {
		return err
	} else if cluster == "" {
		return r.noCluster(ctx)
	}
	var ids, names []string
	for _, group := range groups {
		// Another campaign may have suspended its refresh, which is then not the group's fault.
		if err := r.refuseIfHeld(ctx, group); err != nil {
			return err
		}
		if err := reader.CheckRoll(ctx, group); err != nil {
			return err
		}
		planned, err := reader.Refresh(ctx, group, r.Doc.Request)
		if err != nil {
			return err
		}
		ids, names = append(ids, planned.Old...), append(names, group.Name)
	}
	if len(ids) > campaign.MostNodes {
		return campaign.Refuse(fmt.Sprintf("the groups have %d instances to replace, and a campaign takes %d", len(ids), campaign.MostNodes),
			"roll fewer at a time")
	}
	r.Doc.Begin(cluster, ids, names)
	return nil
}

// passAbsentBy strikes off the nodes that have gone or are to be skipped, and returns the rest. What is under way is
// for the step that follows it to count.
func (r *run) passAbsentBy(ctx context.Context, nodes []campaignplan.Node) ([]campaignplan.Node, error) {
	d, byID := r.Doc, map[string]campaignplan.Node{}
	if d.Request.Then == campaign.Roll {
		// A refresh skips no instance, and takes those too that have no Node.
		instances, err := r.AWS.Instances(ctx, d.Left)
		for _, id := range slices.Clone(d.Left) {
			if state := instances[id].State; err == nil && (state == "" || state == "terminated") && !slices.Contains(d.Roll.Old, id) {
				d.PassBy(id, "is gone")
			}
		}
		return slices.DeleteFunc(nodes, func(n campaignplan.Node) bool { return !n.Instance.Up() }), err
	}
	for _, node := range nodes {
		byID[node.InstanceID] = node
	}
	for _, id := range slices.Clone(d.Left) {
		node, has := byID[id]
		switch underWay := d.Batch.Has(func(m campaign.Member) bool { return m.InstanceID == id && m.UnderWay() }); {
		case underWay && (!has || !node.Skipped()):
		case !has:
			d.PassBy(id, "has no Node any more")
		case r.absenceOf(node) != "":
			if err := r.kube.Unclaim(ctx, node.Object, r.claim("")); err != nil {
				return nil, err
			}
			d.PassBy(id, r.absenceOf(node))
		}
	}
	r.settle()
	return slices.DeleteFunc(nodes, func(n campaignplan.Node) bool { return !slices.Contains(d.Left, n.InstanceID) }), nil
}

func (r *run) absenceOf(node campaignplan.Node) string {
	b := r.Doc.Batch
	drainedByUs := b.Has(func(m campaign.Member) bool { return m.InstanceID == node.InstanceID && m.Drains > 0 })
	// A drain that began after the gates had opened may be ours, from a step that died.
	if r.Doc.Request.SparesDrainedNodes() && !drainedByUs && node.DrainedByHandBefore(cmp.Or(b.PassedAt, r.Now())) {
		return campaignplan.KeptOut
	}
	return node.Absence()
}

// settle takes out of the batch the nodes that the campaign is through with.
func (r *run) settle() {
	d := r.Doc
	d.Batch.Members = slices.DeleteFunc(d.Batch.Members, func(m campaign.Member) bool { return !slices.Contains(d.Left, m.InstanceID) })
}

func (r *run) pickGroup(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	group, err := r.AWS.Group(ctx, d.Groups[0])
	if err != nil {
		return stage.Result{}, err
	}
	subject := group.Subject()
	subject.Cluster = d.Cluster
	d.Roll, d.Batch = campaign.GroupRoll{Group: d.Groups[0]}, campaign.Batch{Policy: ownership.PolicyOf(r.Deployment.Settings, subject)}
	return stage.GoOn(fmt.Sprintf("%s; next: group %s", d.Progress(), d.Roll.Group)), nil
}

func (r *run) describeBatch() string {
	b := r.Doc.Batch
	return display.Some(len(b.Members), "node", display.Node(b.Members[0].Node)) + " in " + b.Zone
}
