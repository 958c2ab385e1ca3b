package main

import (
	"context"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/forecast"
	"github.com/nodedrainer/node-drainer/internal/harm"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// nodePlan has either a forecast, or the reason why no drain would touch the node.
type nodePlan struct {
	Node       string `json:"node"`
	InstanceID string `json:"instanceId,omitempty"`
	LeftAlone  string `json:"leftAlone,omitempty"`
	Policy     string `json:"policy,omitempty"`
	// Harms is what every verdict on the node goes by. It adds to the forecast's own.
	Harms harm.List `json:"harms"`
	*forecast.Forecast
	// Unread names the kinds of object that the user may not read, and that the forecast went without.
	Unread []string `json:"unread,omitempty"`

	settings config.Settings
	byHand   bool
}

func (p nodePlan) blocked() bool { return p.Forecast != nil && len(p.Blocked) > 0 }

// caused returns the harms that starting this drain would bring about, which an autoscaler's are not.
func (p nodePlan) caused() harm.List { return p.Harms.Without(harm.Unbudgeted) }

// scenarioOf is a termination, unless the drain is by hand.
func scenarioOf(byHand, replaced bool) forecast.Scenario {
	scenario := forecast.Scenario{Request: trigger.Request{Trigger: trigger.Termination}, Replaced: replaced}
	if byHand {
		scenario.Trigger = trigger.Manual
	}
	return scenario
}

func eachAlone(nodes []*kube.Node) [][]*kube.Node { return slices.Collect(slices.Chunk(nodes, 1)) }

func (c *cli) planOne(ctx context.Context, k *cluster, s *stack, reference string, scenario forecast.Scenario) (nodePlan, error) {
	node, err := k.find(ctx, s, reference)
	if err != nil {
		return nodePlan{}, err
	}
	survey, err := k.survey(ctx, kube.Scope{Node: node})
	if err != nil {
		return nodePlan{}, err
	}
	plans, err := c.plansOf(ctx, s, survey, scenario, []*kube.Node{node})
	if err != nil {
		return nodePlan{}, err
	}
	return plans[0], nil
}

// survey reads the whole cluster for the plans of the scope's nodes.
func (k *cluster) survey(ctx context.Context, scope kube.Scope) (forecast.Cluster, error) {
	scope.WholeCluster = true
	survey, err := forecast.Read(ctx, k.Client, scope)
	return survey, k.explain(err)
}

// plansOf plans each node under its policy, and together with the others of its set.
func (c *cli) plansOf(
	ctx context.Context, s *stack, survey forecast.Cluster, scenario forecast.Scenario, sets ...[]*kube.Node,
) ([]nodePlan, error) {
	policies, err := c.policiesOf(ctx, s, slices.Concat(sets...))
	if err != nil {
		return nil, err
	}
	plans := []nodePlan{}
	for _, set := range sets {
		var members []forecast.Member
		for _, node := range set {
			if leftAlone(node, scenario) == "" {
				members = append(members, forecast.Member{Node: node, Settings: s.Under(policies[node.Name])})
			}
		}
		forecasts, unbudgeted := survey.Together(scenario, members, time.Now()), survey.Unbudgeted(set...)
		for _, node := range set {
			plan := nodePlan{
				Node: node.Name, InstanceID: node.NamedInstance(), LeftAlone: leftAlone(node, scenario), Policy: policies[node.Name],
				Forecast: forecasts[node.Name], settings: s.Under(policies[node.Name]), byHand: scenario.Trigger == trigger.Manual,
			}
			if plan.Forecast != nil {
				plan.Harms, plan.Unread = plan.Forecast.Harms(), survey.Unread
			}
			for _, kinds := range plan.Unread {
				plan.Harms = append(plan.Harms, harm.Harm{Kind: harm.Unchecked, Reason: "you may not read " + kinds, Help: "ask for that right"})
			}
			plan.Harms = append(plan.Harms, unbudgeted[node.Name]...).Sorted()
			plans = append(plans, plan)
		}
	}
	return plans, nil
}

// leftAlone returns why no drain would touch a node, or "".
func leftAlone(node *kube.Node, scenario forecast.Scenario) string {
	switch {
	case node.ManagedByKarpenter() && !scenario.ByCampaign():
		return "Karpenter drains it"
	case node.InstanceID == "" && !node.NoProviderID:
		return "its providerID names no EC2 instance"
	default:
		return ""
	}
}
