package campaign

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignplan"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
)

func (r *run) claim(turn marks.Turn) marks.CampaignClaim {
	return marks.CampaignClaim{Version: marks.CampaignVersion, Stack: r.Deployment.Name, Campaign: r.Doc.Name, Turn: turn}
}

// isRunning takes another stack's campaign to be running, since only that stack can tell.
func isRunning(ctx context.Context, env *lambdaenv.Env, stack, name string) (bool, error) {
	if stack != env.Deployment.Name {
		return true, nil
	}
	found, err := executions.Campaign(ctx, env.AWS, env.Deployment, name)
	return found.Running(), err
}

func taken(what, by string) error {
	return failure.New(failure.NodeTaken, "campaign "+by+" has "+what, "wait for that to end, or stop it with `drainctl cancel "+by+"`")
}

// claimAll reports whether it has had the time for all the nodes. Every campaign claims in the order of the Nodes' names,
// so that of two which start together, one gets all that they share.
func (r *run) claimAll(ctx context.Context, nodes []campaignplan.Node) (bool, error) {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b campaignplan.Node) int { return cmp.Compare(a.Node, b.Node) })
	ended := map[[2]string]bool{}
	for _, node := range nodes {
		had := node.Object.CampaignClaim()
		if key := [2]string{had.Stack, had.Campaign}; had.Campaign != "" && !had.SameCampaign(r.claim("")) && !ended[key] {
			if running, err := isRunning(ctx, r.Env, had.Stack, had.Campaign); err != nil || running {
				return false, cmp.Or(err, taken("node "+node.Node, had.Campaign))
			}
			ended[key] = true
		}
	}
	for _, node := range nodes {
		if !r.HasTime() {
			return false, nil
		}
		had := node.Object.CampaignClaim()
		if err := r.claimNode(ctx, node.Object, r.turnOf(node.InstanceID), had); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (r *run) turnOf(instanceID string) marks.Turn {
	i := slices.IndexFunc(r.Doc.Batch.Members, func(m campaign.Member) bool { return m.InstanceID == instanceID })
	if i < 0 {
		return marks.ToGo
	}
	switch m := r.Doc.Batch.Members[i]; {
	case !m.UnderWay():
		return marks.ToGo
	case m.Phase == campaign.Draining || m.Phase == campaign.Drained && m.Order == "" && !m.Ran:
		return marks.InBatch
	default:
		return marks.Finishing
	}
}

func (r *run) claimNode(ctx context.Context, node *kube.Node, turn marks.Turn, ended marks.CampaignClaim) error {
	d := r.Doc
	// In a rollback it is the old Nodes that pods should go to.
	taint := d.Request.Then != campaign.Roll || r.Deployment.Refresh.MarkNodes && d.Roll.BackFor == ""
	stands, err := r.kube.Claim(ctx, node, kube.Claiming{CampaignClaim: r.claim(turn), Taint: taint, Ended: ended})
	if err == nil && stands.Campaign != "" && !stands.SameCampaign(r.claim("")) {
		return taken("node "+node.Name, stands.Campaign)
	}
	return err
}
