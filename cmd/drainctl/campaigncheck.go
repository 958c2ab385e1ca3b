package main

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
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/forecast"
	"github.com/nodedrainer/node-drainer/internal/harm"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/ownership"
)

// nodesCheck is what a campaign over nodes would do.
type nodesCheck struct {
	Request campaign.Request `json:"request"`
	Batches []campaign.Batch `json:"batches"`
	// Warnings tell of nodes that it will pass by, and of windows that it will wait for.
	Warnings []string   `json:"warnings,omitempty"`
	Plans    []nodePlan `json:"plans"`
}

func (c *cli) drainNodes(ctx context.Context, s *stack, o campaignOptions) error {
	if err := s.readSettings(ctx); err != nil {
		return err
	}
	if err := o.Refusal(s.Settings); err != nil {
		return asRefusal(err)
	}
	k, err := c.openCluster()
	if err != nil {
		return err
	}
	reader := campaignplan.Reader{Deployment: s.Deployment, AWS: s.aws, Kube: k.Client}
	reader.Cluster, err = c.clusterOf(ctx, s, reader)
	if err != nil {
		return k.explain(err)
	}
	o.Cluster = reader.Cluster
	if attached, err := c.attachToCampaign(ctx, s, o); attached || err != nil {
		return err
	}
	nodes, err := reader.Choose(ctx, o.Request)
	if err != nil {
		return k.explain(asRefusal(err))
	}
	check, err := c.checkNodes(ctx, s, k, o.Request, nodes)
	if err != nil {
		return err
	}
	c.record("check", check, func() { c.out.nodesCheck(check) })
	switch {
	case bool(o.dryRun) && slices.ContainsFunc(check.Plans, nodePlan.blocked):
		return badNews("the campaign would be blocked")
	case bool(o.dryRun) || len(check.Batches) == 0:
		return nil
	}
	// A node that has come to match since was not shown.
	if len(o.Nodes) == 0 {
		for _, node := range nodes {
			o.Nodes = append(o.Nodes, node.InstanceID)
		}
	}
	return c.startCampaign(ctx, s, o, question{text: "Start the campaign?", show: func(p *printer) { p.nodesCheck(check) }})
}

// clusterOf names the cluster that the operator's context leads to.
func (c *cli) clusterOf(ctx context.Context, s *stack, reader campaignplan.Reader) (string, error) {
	if name := cmp.Or(c.cluster, ownership.OnlyCluster(s.Settings)); name != "" {
		return name, nil
	}
	name, err := reader.ClusterByTags(ctx)
	if err == nil && name == "" {
		err = fmt.Errorf("no tag says that the context's instances are in a cluster of %s: pass --cluster", s)
	}
	return name, err
}

func (c *cli) checkNodes(
	ctx context.Context, s *stack, k *cluster, request campaign.Request, nodes []campaignplan.Node,
) (check nodesCheck, err error) {
	var candidates []campaign.Candidate
	objects, ended := map[string]*kube.Node{}, map[string]bool{"": true}
	for _, node := range nodes {
		if claim := node.Object.CampaignClaim(); !ended[claim.Campaign] {
			if err := s.refuseIfRunning(ctx, claim.Stack, claim.Campaign, "node "+node.Node); err != nil {
				return check, err
			}
			ended[claim.Campaign] = true
		}
		absence := node.Absence()
		if request.SparesDrainedNodes() && node.DrainedByHandBefore(time.Now()) {
			absence = campaignplan.KeptOut
		}
		if absence != "" {
			check.Warnings = append(check.Warnings, "node "+node.Node+" is passed by: it "+absence)
		} else {
			candidates, objects[node.Node] = append(candidates, node.Candidate), node.Object
		}
	}
	check.Request, check.Batches = request, append([]campaign.Batch{}, request.Batches(candidates)...)
	var sets [][]*kube.Node
	for _, batch := range check.Batches {
		// Nodes that stay away are all missing in the end.
		if len(sets) == 0 || request.RoomComesBack() {
			sets = append(sets, nil)
		}
		for _, m := range batch.Members {
			sets[len(sets)-1] = append(sets[len(sets)-1], objects[m.Node])
		}
		if closed := s.closedWindows(batch.Policy, request); closed != "" && !slices.Contains(check.Warnings, closed) {
			check.Warnings = append(check.Warnings, closed)
		}
	}
	survey, err := k.survey(ctx, kube.Scope{})
	if err != nil {
		return check, err
	}
	check.Plans, err = c.plansOf(ctx, s, survey, forecast.Scenario{Request: request.Drain(false)}, sets...)
	for i := range check.Plans {
		plan := &check.Plans[i]
		plan.Harms = plan.caused()
		if request.Then == campaign.Reboot {
			// Such a pod runs again when its node is back.
			plan.Harms = plan.Harms.Without(harm.Stranded)
		}
	}
	return check, err
}

func (s *stack) refuseIfRunning(ctx context.Context, stackName, name, what string) error {
	if stackName != s.Name {
		return badNews("nothing was started: campaign %s of stack %s has %s", name, stackName, what)
	}
	found, err := executions.Campaign(ctx, s.patient(), s.Deployment, name)
	if found.Running() {
		return badNews("nothing was started: campaign %s has %s: wait for that to end, or stop it with `drainctl cancel %[1]s`", name, what)
	}
	return err
}

// closedWindows says until when a policy's nodes wait, or returns "".
func (s *stack) closedWindows(policy string, request campaign.Request) string {
	now, whose := time.Now(), "drain.windows"
	if policy != "" {
		whose += " of policy " + policy
	}
	if opens := campaign.OpensAt(s.Under(policy).Drain.Windows, now); opens.After(now) && !request.Now {
		return "the next of " + whose + " opens at " + display.Stamp(opens) + ", and the campaign waits for that"
	}
	return ""
}

func (p *printer) nodesCheck(check nodesCheck) {
	r, zones := check.Request, map[string]bool{}
	if len(check.Batches) == 0 {
		p.line("cluster %s has no node to take", r.Cluster)
		p.list("Mind:", check.Warnings...)
		return
	}
	largest := 0
	for _, batch := range check.Batches {
		zones[batch.Zone], largest = true, max(largest, len(batch.Members))
	}
	fate := r.Verb()
	if r.Then == campaign.Stay {
		fate = "left cordoned"
	} else if r.Run != "" {
		fate += ", after " + r.Run
	}
	p.line("cluster %s: %s in %s to be drained and %s", r.Cluster, display.Count(len(check.Plans), "node"),
		display.Count(len(zones), "zone"), fate)
	pace := fmt.Sprintf("1 first, and then up to %d of one zone at a time", largest)
	if largest == 1 {
		pace = "1 at a time"
	}
	if r.Soak > 0 {
		pace += ", with a soak of " + r.Soak.String() + " after each batch"
	}
	p.line("  %s", pace)
	p.line("  %s", podsAtStake(check.Plans))
	p.list("Mind:", check.Warnings...)
	p.harmByNode(check.Plans)
}

func (c *cli) rollGroups(ctx context.Context, s *stack, o campaignOptions) error {
	report, err := s.readEverything(ctx)
	if err != nil {
		return err
	}
	reader := campaignplan.Reader{Deployment: s.Deployment, AWS: s.aws, Cluster: cmp.Or(c.cluster, ownership.OnlyCluster(s.Settings))}
	groups, clusterName, err := reader.Groups(ctx, o.Request)
	if err := cmp.Or(o.Refusal(s.Settings), err); err != nil {
		return asRefusal(err)
	}
	o.Cluster, o.Groups = clusterName, nil
	for _, group := range groups {
		o.Groups = append(o.Groups, group.Name)
	}
	if attached, err := c.attachToCampaign(ctx, s, o); attached || err != nil {
		return err
	}
	var checks []rollCheck
	for _, group := range groups {
		if hold := marks.HoldIn(group.Tags); hold.Campaign != "" {
			if err := s.refuseIfRunning(ctx, hold.Stack, hold.Campaign, "group "+group.Name); err != nil {
				return err
			}
		}
		check, err := c.checkRoll(ctx, s, report, group, o.Request, true)
		if err != nil {
			return err
		}
		if closed := s.closedWindows(ownership.PolicyOf(s.Settings, group.Subject()), o.Request); closed != "" {
			check.Warnings = append(check.Warnings, check.topic().Warn(closed, "leave it running"))
		}
		// What is about the stack or the cluster is told with the first group.
		for _, earlier := range checks {
			check.Warnings = slices.DeleteFunc(check.Warnings, func(w doctor.Check) bool { return slices.Contains(earlier.Warnings, w) })
		}
		c.record("check", check, func() { c.out.rollCheck(check) })
		if len(check.Refusals) > 0 {
			return badNews("nothing was started: group %s cannot be rolled: %s", group.Name, check.Refusals[0].Finding)
		}
		checks = append(checks, check)
	}
	switch {
	case bool(o.dryRun) && slices.ContainsFunc(checks, rollCheck.blocked):
		return badNews("the campaign would be blocked")
	case bool(o.dryRun):
		return nil
	}
	return c.startCampaign(ctx, s, o, question{text: "Roll " + strings.Join(o.Groups, ", then ") + "?", show: func(p *printer) {
		for _, check := range checks {
			p.rollCheck(check)
		}
	}})
}
