package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/marks"
)

func (c *cli) restoreCommand() *cobra.Command {
	var chosen selection
	var groups []string
	command := &cobra.Command{
		Use:   "restore NODE|INSTANCE... | -l SELECTOR | --group GROUP | --zone ZONE | --all",
		Short: "Return drained nodes to service now",
		Long: `Undo a finished drain: register the node in its load balancers again, uncordon it, and remove our marks.
A node that AWS is about to take does not return, and the exit code is then 1.
Of the nodes that a selector chooses, it takes those that have our marks.`,
		Args: cobra.MatchAll(notEmpty("selector", "zone", "cluster"), func(_ *cobra.Command, args []string) error {
			chosen.names = args
			if slices.Contains(groups, "") {
				return errors.New("--group needs a name")
			} else if len(groups) > 0 {
				chosen.group = groups[0]
			}
			return chosen.check("restore")
		}),
		RunE: c.onStack(func(ctx context.Context, s *stack, args []string) error {
			if len(args) == 1 {
				return c.onDrained(c.restoreOne)(ctx, s, args)
			}
			return c.restoreMany(ctx, s, chosen, groups)
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&chosen.all, "all", false, "take every node")
	flags.StringVarP(&chosen.selector, "selector", "l", "", "take the nodes with these labels")
	flags.StringArrayVar(&groups, "group", nil, "take the nodes of this Auto Scaling group (may be repeated)")
	flags.StringVar(&chosen.zone, "zone", "", "take the nodes of this zone")
	flags.StringVar(&c.cluster, "cluster", "", "use the context that is named after this cluster")
	return command
}

func (c *cli) restoreOne(ctx context.Context, s *stack, instanceID string) error {
	answer, err := s.returnOrFate(ctx, instanceID)
	if err != nil {
		return err
	}
	return c.printRestored(answer, instanceID, answer, nil)
}

// restoreMany goes on past a node that cannot return, since the others may be needed at once.
func (c *cli) restoreMany(ctx context.Context, s *stack, chosen selection, groups []string) error {
	nodes, err := c.nodesToRestore(ctx, s, chosen, groups)
	if err != nil {
		return err
	}
	ids, err := c.instancesOf(ctx, s, nodes...)
	if err != nil {
		return err
	}
	answers, away := []marks.Restored{}, 0
	for _, node := range nodes {
		answer := marks.Restored{Finding: "its instance cannot be told"}
		if id := ids[node.Name]; id != "" {
			answer, err = s.restore(ctx, id)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			answer.Finding, err = s.explain(err).Error(), nil
		}
		answer.Node = node.Name
		state := "is in service"
		if !answer.InService {
			state, away = "is not back", away+1
		}
		c.progress().line("node %s %s: %s", node.Name, state, answer.Finding)
		answers = append(answers, answer)
	}
	c.print(answers, func() { c.out.line("restored %d of %s", len(nodes)-away, display.Count(len(nodes), "drained node")) })
	if away > 0 {
		return badNews("%s not back in service", display.Count(away, "node"))
	}
	return nil
}

func (c *cli) nodesToRestore(ctx context.Context, s *stack, chosen selection, groups []string) (nodes []*kube.Node, err error) {
	k, err := c.openCluster()
	if err == nil {
		err = s.readSettings(ctx)
	}
	if err != nil {
		return nil, err
	}
	if chosen.all {
		nodes, err = k.Nodes(ctx, marks.LabelDraining)
		return nodes, k.explain(err)
	}
	if len(groups) == 0 {
		groups = []string{""}
	}
	for _, group := range slices.Compact(slices.Sorted(slices.Values(groups))) {
		chosen.group = group
		found, err := c.nodesOf(ctx, k, s, chosen)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, found...)
	}
	return slices.DeleteFunc(nodes, func(n *kube.Node) bool { return len(chosen.names) == 0 && n.Labels[marks.LabelDraining] == "" }), nil
}
