package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

const longestCanaryWait = 48 * time.Hour

type rollOptions struct {
	campaignOptions
	canaryWait durationFlag
	cancel     bool
}

func (c *cli) rollCommand() *cobra.Command {
	o := rollOptions{canaryWait: durationFlag{most: longestCanaryWait, advice: "choose from 0s to 48h"}}
	o.Then, o.Parallel = campaign.Roll, refresh.DefaultSurge
	command := &cobra.Command{
		Use:   "roll GROUP... | --all",
		Short: "Replace every instance of Auto Scaling groups, and follow that",
		Long: `Replace every instance of an Auto Scaling group through an instance refresh that launches before it
terminates: one canary first, and then --surge at a time. It checks first, and asks before it starts.

The stack cancels the roll if a drain fails, moved pods do not run again, or a new Node takes no pods.
Interrupting drainctl stops nothing, and the same command attaches to a refresh that is under way, whoever
started it. The exit code is 0 only if every old instance is gone, and what ran on them runs again.

With several groups, --all, --to, --soak or --alarm it is a campaign: the stack rolls one group after another,
and only while no window, pause or alarm holds it back. That needs terminate in campaigns.allow.`,
	}
	flags := command.Flags()
	flags.BoolVar(&o.All, "all", false, "roll every group of the cluster that the stack holds, in the order of their names")
	flags.Var(&o.Parallel, "surge", "how many instances to launch at a time, after the canary")
	flags.Var(&o.canaryWait, "canary-wait", "how long to rest after the canary (default 0s with launch.enabled, and otherwise 3m)")
	flags.BoolVar(&o.SkipMatching, "skip-matching", false, "leave the instances that are up to date")
	flags.StringVar((*string)(&o.To), "to", "", "the version of each group's launch template to change to: a number, $Latest or $Default")
	flags.BoolVar(&o.Rollback, "rollback", false, "with --to: return a group whose roll goes wrong to its old version")
	flags.BoolVarP(&o.yes, "yes", "y", false, "start without asking")
	flags.BoolVar((*bool)(&o.dryRun), "dry-run", false, "only check")
	flags.BoolVar(&o.cancel, "cancel", false, "cancel the refresh that is under way")
	flags.StringVar(&c.cluster, "cluster", "", "the cluster whose groups --all means")
	o.addPaceFlags(flags)
	var byCampaign bool
	command.Args = cobra.MatchAll(notEmpty("to", "cluster"), func(_ *cobra.Command, args []string) (err error) {
		byCampaign = len(args) > 1 || slices.ContainsFunc([]string{"all", "to", "rollback", "soak", "alarm"}, flags.Changed)
		o.Groups = args
		if o.canaryWait.given {
			o.CanaryWait = &o.canaryWait.Duration
		}
		switch {
		case o.All == (len(args) > 0) || slices.Contains(args, ""):
			return errors.New("roll takes the names of Auto Scaling groups, or --all")
		case o.cancel && byCampaign:
			return errors.New("--cancel takes one group: `drainctl cancel CAMPAIGN` stops a campaign")
		case o.cancel && slices.ContainsFunc([]string{"dry-run", "surge", "canary-wait", "skip-matching"}, flags.Changed):
			return errors.New("--cancel goes with no flag that describes a roll, nor with --dry-run")
		case byCampaign:
			return o.check()
		default:
			return nil
		}
	})
	command.RunE = c.onStack(func(ctx context.Context, s *stack, args []string) error {
		if byCampaign {
			return c.rollGroups(ctx, s, o.campaignOptions)
		}
		return c.roll(ctx, s, args[0], o)
	})
	return command
}

func (c *cli) roll(ctx context.Context, s *stack, group string, o rollOptions) error {
	fleet, err := s.aws.GroupWithMembers(ctx, group)
	if err != nil {
		return err
	} else if fleet.Name == "" {
		return fmt.Errorf("there is no Auto Scaling group %s in %s: check its name, --region and --profile", group, s.Region)
	}
	latest, err := s.aws.Refresh(ctx, group, "")
	switch {
	case err != nil:
		return err
	case o.cancel:
		return c.cancelRoll(ctx, s, fleet, latest)
	case latest.Active() && bool(o.dryRun):
		return badNews("instance refresh %s of group %s is %s, so no other can start", latest.ID, group, latest.Status)
	case latest.Active():
		return c.attachToRoll(ctx, s, fleet, latest)
	}
	report, err := s.readEverything(ctx)
	if err != nil {
		return err
	}
	check, err := c.checkRoll(ctx, s, report, fleet, o.Request, false)
	if err != nil {
		return err
	}
	c.record("check", check, func() { c.out.rollCheck(check) })
	switch {
	case len(check.Refusals) > 0:
		return badNews("not rolling %s: %s", group, check.Refusals[0].Finding)
	case bool(o.dryRun) && check.blocked():
		return badNews("the roll of %s would be blocked", group)
	case bool(o.dryRun) || len(check.Old) == 0:
		return nil
	}
	if !o.yes {
		show := func(p *printer) { p.rollCheck(check) }
		q := question{text: "Roll group " + group + "?", show: show, printed: true, concern: "a roll replaces every instance"}
		if err := c.ask(ctx, q); err != nil {
			return err
		}
	}
	first, err := c.lookBeforeRoll(ctx, fleet, check.cluster)
	if err != nil {
		return err
	}
	id, err := s.startRoll(ctx, check)
	if err != nil {
		return err
	}
	c.progress().line("started instance refresh %s", id)
	return c.followRoll(ctx, &rollWatch{stack: s, group: group, refreshID: id, old: check.Old, first: first})
}

// startRoll is not interrupted half way, since a refresh without its tag would not be guarded.
func (s *stack) startRoll(ctx context.Context, check rollCheck) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	id, err := s.aws.StartRefresh(ctx, check.Group, check.Plan)
	if mayPass(err) {
		return "", fmt.Errorf("%w; if a refresh has started all the same, the stack does not guard it: run `drainctl roll %s --cancel`",
			s.explain(err), check.Group)
	} else if err != nil {
		return "", err
	}
	patient := s.patient()
	err = patient.TagRoll(ctx, check.Group, refresh.Roll{RefreshID: id})
	if err == nil {
		return id, nil
	}
	if _, failed := patient.CancelRefresh(ctx, check.Group); failed != nil {
		return "", fmt.Errorf("%w; instance refresh %s runs unguarded, and could not be cancelled: %w", s.explain(err), id, s.explain(failed))
	}
	return "", fmt.Errorf("%w; the refresh was cancelled, since the stack would not have guarded it", s.explain(err))
}

func (c *cli) cancelRoll(ctx context.Context, s *stack, fleet asg.Group, latest refresh.Refresh) error {
	if latest.Status != refresh.Cancelling {
		if cancelled, err := s.aws.CancelRefresh(ctx, fleet.Name); !cancelled {
			return cmp.Or(err, badNews("group %s has no instance refresh to cancel", fleet.Name))
		}
	}
	leaving := fleet.IDs(asg.Member.Terminating)
	c.record("cancelled", map[string]any{"group": fleet.Name, "refreshId": latest.ID, "terminating": leaving}, func() {
		c.out.line("cancelled instance refresh %s of group %s. What it has replaced stays so.", latest.ID, fleet.Name)
		c.out.list("Auto Scaling cannot take these terminations back, and their drains go on:", leaving...)
	})
	return nil
}

// record gives one of several results: as a line of JSON with its kind for a key, or by calling text.
func (c *cli) record(kind string, result any, text func()) {
	if c.format == asJSON {
		c.out.json(map[string]any{kind: result}, "")
		return
	}
	text()
}
