package main

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// cancelledCampaign is what cancel did to one.
type cancelledCampaign struct {
	Campaign string      `json:"campaign"`
	Result   string      `json:"result"`
	Nodes    []cancelled `json:"nodes"`
}

func (c *cli) cancelCampaign(ctx context.Context, s *stack, found executions.Drain) error {
	if found.Status == cloud.Succeeded {
		return badNews("nothing to cancel: campaign %s has ended", found.Name)
	}
	// To stop it, and to wait for its last step, is the same as for a drain.
	if err := c.stopDrains(ctx, s, []overview{{Drain: found, document: &drain.Document{}}}, &cancelled{InstanceID: found.Name}); err != nil {
		return err
	}
	found, err := executions.Read(ctx, s.patient(), found.ARN)
	if err == nil {
		err = s.aws.Invoke(ctx, config.FunctionName(s.Name, stage.CampaignFunction), map[string]bool{"tidy": true}, new(json.RawMessage))
	}
	if err != nil {
		return err
	}
	a, err := s.campaignAccount(ctx, found)
	if err != nil {
		return err
	}
	result := cancelledCampaign{Campaign: a.Name, Result: a.Result}
	result.Nodes, err = c.cancelBatch(ctx, s, a)
	c.print(result, func() {
		c.out.line("campaign %s is stopped. It has %s", a.Name, a.Result)
		c.out.section("Its last batch:", rowsOf(result.Nodes, func(n cancelled) []string { return []string{n.InstanceID, n.Finding} }))
	})
	return err
}

// cancelBatch stops the batch's drains, and returns to service the nodes that nothing more has been done to.
func (c *cli) cancelBatch(ctx context.Context, s *stack, a campaignAccount) ([]cancelled, error) {
	nodes := []cancelled{}
	running, err := s.drains(ctx, cloud.Running, time.Time{})
	if err != nil {
		return nodes, err
	}
	// The last step may have started drains that its document does not name.
	overviews, err := s.overviews(ctx, running.Where(func(d executions.Drain) bool {
		return slices.ContainsFunc(a.Batch, func(m campaign.Member) bool { return m.InstanceID == d.InstanceID })
	}))
	overviews = slices.DeleteFunc(overviews, func(o overview) bool { return o.document.Request.By != campaign.By(a.Name) })
	if err == nil {
		err = c.stopDrains(ctx, s, overviews, &cancelled{InstanceID: a.Name})
	}
	for _, m := range a.Batch {
		node := cancelled{InstanceID: m.InstanceID, Stopped: []string{}}
		stopped := slices.ContainsFunc(overviews, func(o overview) bool { return o.InstanceID == m.InstanceID })
		switch phase := cmp.Or(m.Order, m.Phase); {
		case err != nil:
			return nodes, err
		case phase == "" && m.Drains == 0 && !stopped:
			continue
		case phase == campaign.Terminating || phase == campaign.Replacing:
			node.Finding = "its termination was ordered, which cannot be taken back"
		case !m.Failed && (phase == campaign.Running || phase == campaign.Rebooting):
			node.Finding = "may be " + string(phase) + ": it returns to service once it has booted again, or with `drainctl restore`"
		default:
			node.Restored, err = s.restore(ctx, m.InstanceID)
		}
		nodes = append(nodes, node)
	}
	return nodes, err
}
