package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/kube"
)

type planOptions struct {
	selection
	gate
	byHand, replaced bool
	settingsFile, by string
	namespaces       []string
}

func (c *cli) planCommand() *cobra.Command {
	var o planOptions
	command := &cobra.Command{
		Use:   "plan NODE|INSTANCE... | --all | -l SELECTOR | --group GROUP | --zone ZONE",
		Short: "Show what a drain would do, what would block it, and what it would harm",
		Long: `Show what a drain would do, in order and by the rules of the real one, what would block it, what it
would harm, and whether it fits a spot notice. It reads the cluster through your kubeconfig, and changes
nothing. Several nodes are planned as if they all went at once. --all plans each node on its own.

The exit code is 1 if a drain would be blocked, and with --strict on any kind of harm:
` + kindNames() + ".",
		Example: `  # What would the termination of one node do?
  drainctl plan node/ip-10-0-1-23.ec2.internal

  # Could the cluster do without a zone?
  drainctl plan --zone us-east-1a

  # A gate in one team's CI, which needs no AWS credentials.
  drainctl plan --all -n shop --strict --ignore job --config drainer.yaml`,
		Args: func(command *cobra.Command, args []string) error {
			o.names = args
			return o.check(command.Flags().Changed)
		},
		RunE: func(command *cobra.Command, _ []string) error { return c.plan(command.Context(), o) },
	}
	flags := command.Flags()
	flags.BoolVar(&o.all, "all", false, "plan each node on its own, to find those that cannot be drained today")
	flags.StringVarP(&o.selector, "selector", "l", "", "plan the nodes with these labels together")
	flags.StringVar(&o.group, "group", "", "plan the nodes of this Auto Scaling group together")
	flags.StringVar(&o.zone, "zone", "", "plan the nodes of this zone together")
	flags.BoolVar(&o.strict, "strict", false, "fail on any harm, and not only if a drain would be blocked")
	flags.StringSliceVar(&o.ignored, "ignore", nil, "with --strict: kinds of harm that are listed, and do not fail")
	flags.StringVar(&o.by, "by", "", "list the harm by node (the default) or by namespace")
	flags.StringSliceVarP(&o.namespaces, "namespace", "n", nil, "list, and fail on, only the harm in these namespaces")
	flags.BoolVar(&o.byHand, "by-hand", false, "plan for a drain that leaves the instance running, and not for a termination")
	flags.BoolVar(&o.replaced, "replaced", false, "count on a new node in the place of each, as in an instance refresh")
	flags.StringVar(&o.settingsFile, "config", "", "take the settings from this file, and call no AWS API")
	flags.StringVar(&c.cluster, "cluster", "", "use the context that is named after this cluster")
	return command
}

func (o planOptions) check(given func(flag string) bool) error {
	// An unset shell variable must not widen a plan, or narrow a gate, unseen.
	for _, flag := range [][2]string{
		{"selector", o.selector}, {"group", o.group}, {"zone", o.zone}, {"by", o.by}, {"namespace", strings.Join(o.namespaces, "")},
	} {
		if given(flag[0]) && strings.TrimSpace(flag[1]) == "" {
			return fmt.Errorf("--%s is empty", flag[0])
		}
	}
	for _, namespace := range o.namespaces {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("--namespace: %q is no name of a namespace", namespace)
		}
	}
	switch {
	case !slices.Contains([]string{"", "node", "namespace"}, o.by):
		return fmt.Errorf("--by takes node or namespace, not %q", o.by)
	case o.by == "node" && len(o.namespaces) > 0:
		return errors.New("--namespace lists by namespace: leave out --by node")
	case o.group != "" && o.settingsFile != "":
		return errors.New("--group asks AWS for the group's instances, which --config rules out: select the nodes with -l")
	}
	if err := o.selection.check("plan"); err != nil {
		return err
	}
	return o.gate.check()
}

func (c *cli) plan(ctx context.Context, o planOptions) error {
	// A file is checked first, which needs neither a cluster nor AWS.
	settings, err := c.fileSettings(o.settingsFile)
	if err != nil {
		return err
	}
	s := &stack{Deployment: config.Deployment{Settings: settings}}
	k, err := c.openCluster()
	if err == nil && o.settingsFile == "" {
		s, err = c.stackWithSettings(ctx)
	}
	if err != nil {
		return err
	}
	set, err := c.nodesOf(ctx, k, s, o.selection)
	if err != nil {
		return err
	}
	survey, err := k.survey(ctx, kube.Scope{Set: set})
	if err != nil {
		return err
	}
	for _, namespace := range o.namespaces {
		if !survey.HasNamespace(namespace) {
			return fmt.Errorf("context %s has no namespace %s: take the name from `kubectl get namespaces`", k.context, namespace)
		}
	}
	drains := [][]*kube.Node{set}
	if o.all {
		drains = eachAlone(survey.Nodes)
	}
	plans, err := c.plansOf(ctx, s, survey, scenarioOf(o.byHand, o.replaced), drains...)
	if err != nil {
		return err
	}
	return c.printPlans(plans, k.context, o)
}

func (c *cli) printPlans(plans []nodePlan, context string, o planOptions) error {
	title := fmt.Sprintf("context %s has %s", context, display.Count(len(plans), "node"))
	if !o.all {
		title = fmt.Sprintf("context %s: %s, drained together", context, display.Count(len(plans), "node"))
	}
	switch {
	case o.by == "namespace" || len(o.namespaces) > 0:
		teams := byNamespace(plans, o.namespaces)
		c.print(teams, func() { c.out.namespacePlans(title, teams) })
		return o.judgeNamespaces(teams)
	case len(o.names) == 1:
		c.print(plans[0], func() { c.out.nodePlan(plans[0], context) })
		return o.judgeNode(plans[0])
	default:
		c.print(plans, func() {
			c.out.line("%s", title)
			c.out.nodeTable(plans)
			c.out.harmByNode(plans)
		})
		return o.judgeNodes(plans, o.all)
	}
}
