package campaign

import (
	"cmp"
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// passLife is how long after the gates have let a batch through it may still be started.
const passLife = time.Minute

func (r *run) startBatch(ctx context.Context) (stage.Result, error) {
	d := r.Doc
	if r.Now().Sub(d.Batch.PassedAt) > passLife {
		return stage.GoTo(stage.Plan, "the gates may have closed meanwhile: looking again").WithoutTrying(), nil
	}
	if err := r.signIn(ctx); err != nil {
		return stage.Result{}, err
	}
	if d.Request.Then == campaign.Roll {
		return r.prepareRefresh(ctx)
	}
	for i := range d.Batch.Members {
		if m := &d.Batch.Members[i]; !m.UnderWay() {
			if !r.HasTime() {
				return stage.Repeat(r.Now(), "starting the drains of "+r.describeBatch()), nil
			}
			if err := r.startDrain(ctx, m); err != nil {
				return stage.Result{}, err
			}
		}
	}
	return stage.GoOn("draining " + r.describeBatch()), nil
}

func (r *run) startDrain(ctx context.Context, m *campaign.Member) error {
	d := r.Doc
	node, err := r.kube.Node(ctx, m.Node)
	if err == nil && node != nil {
		err = r.claimNode(ctx, node, marks.InBatch, marks.CampaignClaim{})
	}
	if err != nil {
		return err
	}
	moves, err := r.kube.MovesFrom(ctx, m.Node, d.Batch.PassedAt)
	if err != nil {
		return err
	}
	request := d.DrainOf(*m)
	if err := r.AWS.Start(ctx, r.Deployment.StateMachineARN, request.ExecutionName(), drain.New(request)); err != nil {
		return err
	}
	d.Watch.Since = cmp.Or(d.Watch.Since, d.Batch.PassedAt)
	// The pods that an earlier drain has left on the node are in the watch already.
	if m.Drains == 0 {
		r.noteRoom(d.Watch.Add(moves))
	}
	m.Drain, m.Drains = request.ExecutionName(), m.Drains+1
	m.Enter(campaign.Draining, r.Now())
	return nil
}

func (r *run) noteRoom(fits bool) {
	if !fits {
		r.Doc.Note("a batch had more workloads than a campaign keeps track of, so for some there is only their drain's word")
	}
}

// mostWatchedNodes bounds the lists of pods with which a roll begins. A bad image shows in the pods of any.
const mostWatchedNodes = 30

func (r *run) watchGroup(ctx context.Context, old []string) error {
	d := r.Doc
	nodes, err := r.reader().Find(ctx, old[:min(len(old), mostWatchedNodes)])
	if err != nil {
		return err
	}
	watch := campaign.Watch{Since: d.Batch.PassedAt}
	for _, node := range nodes {
		moves, err := r.kube.MovesFrom(ctx, node.Node, watch.Since)
		if err != nil {
			return err
		}
		watch.Add(moves)
	}
	d.Watch = watch
	return nil
}
