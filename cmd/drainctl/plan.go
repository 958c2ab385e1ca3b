package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/forecast"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/kube"
)

// nodePlan has either a forecast, or the reason why no drain would touch the node.
type nodePlan struct {
	Node       string `json:"node"`
	InstanceID string `json:"instanceId,omitempty"`
	LeftAlone  string `json:"leftAlone,omitempty"`
	*forecast.Forecast
}

func (p nodePlan) blocked() bool { return p.Forecast != nil && len(p.Blocked) > 0 }

func (c *cli) planCommand() *cobra.Command {
	var all bool
	var settingsFile string
	command := &cobra.Command{
		Use:   "plan NODE|INSTANCE|--all",
		Short: "Show what a drain would do, and what would block it",
		Long: `Show what a drain would do, in order and by the rules of the real one, what would block it, and
whether it fits a spot notice. It reads the cluster through your kubeconfig, and changes nothing.`,
		Args: oneOrAll("one node or instance", &all),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			k, err := c.openCluster()
			if err != nil {
				return err
			}
			settings, err := c.planSettings(ctx, settingsFile)
			if err != nil {
				return err
			}
			if all {
				return c.planCluster(ctx, k, settings)
			}
			return c.planNode(ctx, k, settings, args[0])
		},
	}
	command.Flags().BoolVar(&all, "all", false, "find the nodes that cannot be drained today")
	command.Flags().StringVar(&settingsFile, "config", "", "take the settings from this file, and call no AWS API")
	command.Flags().StringVar(&c.cluster, "cluster", "", "use the context that is named after this cluster")
	return command
}

func (c *cli) planSettings(ctx context.Context, path string) (config.Settings, error) {
	if path != "" {
		settings, err := readSettingsFile(path)
		if err != nil {
			return settings, misuse("--config %s: %w", path, err)
		}
		return settings, nil
	}
	s, err := c.findStack(ctx)
	if err == nil {
		err = s.explain(s.readSettings(ctx))
	}
	if err != nil {
		return config.Settings{}, fmt.Errorf("%w; with --config FILE, plan needs no AWS", err)
	}
	return s.Settings, nil
}

func readSettingsFile(path string) (config.Settings, error) {
	file, err := os.Open(path)
	if err != nil {
		return config.Settings{}, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, config.MaxFileSize+1))
	if err != nil {
		return config.Settings{}, err
	}
	settings, err := config.Read(text)
	if err != nil {
		return settings, err
	}
	// The file need not name a cluster, since a deploy can be given one.
	settings.DiscoverClusters = settings.DiscoverClusters || len(settings.Clusters) == 0
	err = settings.Validate()
	return settings, err
}

func (c *cli) planNode(ctx context.Context, k *cluster, settings config.Settings, reference string) error {
	node, err := k.find(ctx, reference)
	if err != nil {
		return err
	}
	survey, err := k.SurveyNode(ctx, node.Name)
	if err != nil {
		return k.explain(err)
	}
	plan := planOf(node, survey, settings)
	c.print(plan, func() { c.out.nodePlan(plan, k.context, settings) })
	if plan.blocked() {
		return badNews("%s would block the drain of %s", display.Count(len(plan.Blocked), "pod"), node.Name)
	}
	return nil
}

func (c *cli) planCluster(ctx context.Context, k *cluster, settings config.Settings) error {
	survey, err := k.SurveyCluster(ctx)
	if err != nil {
		return k.explain(err)
	}
	plans := []nodePlan{}
	err = k.EachNode(ctx, "", func(node *kube.Node) bool {
		plans = append(plans, planOf(node, survey, settings))
		return true
	})
	if err != nil {
		return k.explain(err)
	}
	c.print(plans, func() { c.out.clusterPlan(plans, k.context) })
	if blocked := slices.DeleteFunc(slices.Clone(plans), func(p nodePlan) bool { return !p.blocked() }); len(blocked) > 0 {
		return badNews("%d of %s cannot be drained today", len(blocked), display.Count(len(plans), "node"))
	}
	return nil
}

func planOf(node *kube.Node, survey kube.Survey, settings config.Settings) nodePlan {
	plan := nodePlan{Node: node.Name, InstanceID: node.InstanceID}
	switch {
	case node.Karpenters():
		plan.LeftAlone = "Karpenter drains it"
	case node.InstanceID == "":
		plan.LeftAlone = "its providerID names no EC2 instance"
	default:
		plan.Forecast = new(forecast.Of(survey.Pods[node.Name], survey.Budgets, settings, node.Unreachable, time.Now()))
	}
	return plan
}
