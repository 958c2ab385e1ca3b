package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// campaignOptions is the flags of a campaign, most of which go straight into its input.
type campaignOptions struct {
	campaign.Request
	soak       durationFlag
	parameters []string
	yes        bool
	dryRun     dryRunFlag
}

func (o *campaignOptions) addPaceFlags(flags *pflag.FlagSet) {
	o.soak = durationFlag{most: campaign.LongestSoak, advice: "choose from 0s to 24h"}
	flags.Var(&o.soak, "soak", "how long to wait after each batch")
	flags.StringArrayVar(&o.Alarms, "alarm", nil, "a CloudWatch alarm that holds the campaign back while it fires (may be repeated)")
}

// addNodeFlags returns those of drain that make it a campaign.
func (o *campaignOptions) addNodeFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("campaign", pflag.ContinueOnError)
	o.Parallel = refresh.Surge{Count: 1}
	flags.BoolVar(&o.All, "all", false, "take every worker")
	flags.StringVarP(&o.Selector, "selector", "l", "", "take the nodes with these labels")
	flags.StringArrayVar(&o.Groups, "group", nil, "take the nodes of this Auto Scaling group (may be repeated)")
	flags.StringVar(&o.Zone, "zone", "", "take the nodes of this zone")
	flags.BoolVar(&o.Drifted, "drifted", false, "take the nodes that Karpenter says have drifted, and by default terminate them")
	flags.StringVar((*string)(&o.Then), "then", "", "what follows each node's drain: stay (the default), reboot or terminate")
	flags.StringVar(&o.Run, "run", "", "with --then reboot: an SSM document to run on each drained node first")
	flags.StringArrayVar(&o.parameters, "parameter", nil, "NAME=VALUE for that document (may be repeated)")
	flags.Var(&o.Parallel, "parallel", "how many nodes to take at a time, after the canary")
	o.addPaceFlags(flags)
	return flags
}

// check completes the request, by the rules that the stack has for its input.
func (o *campaignOptions) check() (err error) {
	o.Soak = o.soak.Duration
	for _, parameter := range o.parameters {
		name, value, given := strings.Cut(parameter, "=")
		if !given || name == "" {
			return errors.New("--parameter takes NAME=VALUE")
		}
		if o.Parameters == nil {
			o.Parameters = map[string][]string{}
		}
		o.Parameters[name] = append(o.Parameters[name], value)
	}
	o.Request, err = o.Checked()
	return err
}

// asRefusal makes bad news of a campaign's refusal, and leaves any other error as it is.
func asRefusal(err error) error {
	if problem, named := errors.AsType[*failure.Failure](err); named && slices.Contains(failure.OfCampaigns, problem.Name) {
		return badNews("nothing was started: %w", problem)
	}
	return err
}

// sameCampaign returns the running campaign that was started with this very request, or the zero Drain.
func (s *stack) sameCampaign(ctx context.Context, request campaign.Request) (executions.Drain, error) {
	running, err := executions.Campaigns(ctx, s.patient(), s.Deployment, cloud.Running, time.Time{}, time.Now())
	for _, listed := range running {
		// Only the first execution's input has the names that were typed.
		first, err := s.patient().Execution(ctx, s.campaignARN(executions.DrainName(listed.ARN)))
		if err != nil {
			return listed, err
		}
		if other, err := campaign.Read([]byte(first.Input)); err == nil {
			other.Cluster = cmp.Or(other.Cluster, request.Cluster)
			if other.SameWork(request) {
				return listed, nil
			}
		}
	}
	return executions.Drain{}, err
}

func (s *stack) campaignARN(name string) string {
	return cloud.ExecutionARN(config.CampaignName(s.StateMachineARN), name)
}

// attachToCampaign reports whether there was one to attach to.
func (c *cli) attachToCampaign(ctx context.Context, s *stack, o campaignOptions) (bool, error) {
	found, err := s.sameCampaign(ctx, o.Request)
	switch {
	case err != nil || found.Name == "":
		return false, err
	case bool(o.dryRun):
		return true, badNews("campaign %s is doing this already", found.Name)
	}
	c.progress().line("campaign %s is doing this already: following it", found.Name)
	return true, c.followCampaign(ctx, s, found.ARN, false)
}

// startCampaign asks, with a plan that has been printed.
func (c *cli) startCampaign(ctx context.Context, s *stack, o campaignOptions, q question) error {
	q.printed, q.concern = true, "a campaign goes on by itself"
	if !o.yes {
		if err := c.ask(ctx, q); err != nil {
			return err
		}
	}
	// Step Functions would take a second campaign of the same name for the first.
	name := fmt.Sprintf("%s-%s-%.4s", o.Then, time.Now().UTC().Format("20060102T150405Z"), strings.ToLower(rand.Text()))
	o.Comment = trigger.ByPrefix + s.caller
	if err := s.aws.Start(ctx, config.CampaignName(s.StateMachineARN), name, o.Request); err != nil {
		return err
	}
	c.progress().line("started campaign %s", name)
	return c.followCampaign(ctx, s, s.campaignARN(name), true)
}
