package main

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/timeline"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// asCampaign stands in a list where a drain has its trigger.
const asCampaign trigger.Trigger = "campaign"

// campaignAccount is all that is told of one campaign.
type campaignAccount struct {
	executions.Drain
	Link    string           `json:"link"`
	Request campaign.Request `json:"request"`
	Cluster string           `json:"cluster,omitempty"`
	// Result sums it up so far, and Summary is its last step's.
	Result  string            `json:"result"`
	Summary string            `json:"summary,omitempty"`
	Total   int               `json:"total"`
	Tally   campaign.Tally    `json:"tally"`
	Batch   []campaign.Member `json:"batch,omitempty"`
	Left    []string          `json:"left"`
	Notes   []string          `json:"notes,omitempty"`
	Error   string            `json:"error,omitempty"`
	Cause   string            `json:"cause,omitempty"`
}

// campaignAccount reads the end of a campaign's history.
func (s *stack) campaignAccount(ctx context.Context, found executions.Drain) (campaignAccount, error) {
	events, err := executions.SinceLastDocument(ctx, s.patient(), found.ARN)
	var story timeline.Timeline
	d := &campaign.Document{}
	for _, event := range events {
		story.Add(event)
		if text := executions.TextIn(event); text != "" {
			_ = json.Unmarshal([]byte(text), d) // The first step's input may be anything.
		}
	}
	found.InstanceID, found.Trigger, found.StartedAt = "", asCampaign, cmp.Or(d.StartedAt, found.StartedAt)
	a := campaignAccount{
		Drain: found, Link: s.ExecutionLink(found.ARN), Request: d.Request, Cluster: d.Cluster, Result: "no node was chosen", Summary: d.Summary,
		Total: d.Total(), Tally: d.Tally, Batch: d.Batch.Members, Left: append([]string{}, d.Left...), Notes: d.Notes,
		Error: story.Error, Cause: story.Cause,
	}
	// Only the first execution's name stays the same.
	a.Name = cmp.Or(d.Name, found.Name)
	if d.Cluster != "" {
		a.Result = d.Result(cmp.Or(found.StoppedAt, time.Now()))
	}
	return a, err
}

func (s *stack) campaignAccounts(ctx context.Context, found executions.Drains) (accounts []campaignAccount, err error) {
	for _, one := range found[:min(len(found), mostHistories)] {
		account, err := s.campaignAccount(ctx, one)
		if err != nil {
			return nil, err
		}
		accounts = append(accounts, account)
	}
	return accounts, nil
}

// campaigns only mentions an error, so that a policy from before there were campaigns still lets an operator see drains.
func (c *cli) campaigns(ctx context.Context, s *stack, status string, since time.Time) executions.Drains {
	found, err := executions.Campaigns(ctx, s.patient(), s.Deployment, status, since, time.Now())
	if err != nil {
		c.messages.line("cannot list the campaigns: %v", s.explain(err))
	}
	return found
}

// listedCampaigns returns the rows that list has for them.
func (c *cli) listedCampaigns(ctx context.Context, s *stack, status string, since time.Time, l listing) ([]overview, error) {
	rows := []overview{}
	if l.node != "" {
		return rows, nil
	}
	accounts, err := s.campaignAccounts(ctx, c.campaigns(ctx, s, status, since).Where(l.takes))
	for _, a := range accounts {
		if l.cluster == "" || l.cluster == a.Cluster {
			rows = append(rows, overview{
				Drain: a.Drain, Cluster: a.Cluster, Summary: a.Summary, Error: a.Error, Cause: a.Cause, document: &drain.Document{},
			})
		}
	}
	return rows, err
}

// onCampaignOr makes a command whose one argument may be a campaign's name or ARN.
func (c *cli) onCampaignOr(
	work func(context.Context, *stack, executions.Drain) error, otherwise stackWork,
) func(*cobra.Command, []string) error {
	return c.onStack(func(ctx context.Context, s *stack, args []string) error {
		name := strings.TrimPrefix(cmp.Or(args...), s.campaignARN(""))
		if !executionName.MatchString(name) || trigger.IsInstanceID(name) {
			return otherwise(ctx, s, args)
		}
		switch found, err := executions.Campaign(ctx, s.patient(), s.Deployment, name); {
		case err == nil && found.Status != "":
			return work(ctx, s, found)
		case err == nil || cloud.Denied(err):
			return otherwise(ctx, s, args)
		default:
			return err
		}
	})
}

func (c *cli) showCampaign(ctx context.Context, s *stack, found executions.Drain, follow bool) error {
	if follow {
		return c.followCampaign(ctx, s, found.ARN, false)
	}
	a, err := s.campaignAccount(ctx, found)
	if err != nil {
		return err
	}
	drains, err := s.batchDrains(ctx, a)
	c.print(a, func() {
		c.out.table("", slices.DeleteFunc([][]string{
			{"Campaign", a.Name}, {"Status", a.Status}, {"Started", display.Stamp(a.StartedAt)}, {"Cluster", a.Cluster},
			{"Comment", a.Request.Comment}, {"So far", a.Result}, {"Last step", a.Summary}, {"Console", a.Link},
		}, func(row []string) bool { return row[1] == "" }))
		c.out.section("Batch:", rowsOf(a.Batch, func(m campaign.Member) []string {
			return []string{display.Node(m.Node), m.InstanceID, cmp.Or(string(m.Phase), "picked"), drains[m.InstanceID]}
		}))
		c.out.campaignEnding(a)
	})
	return err
}

func (p *printer) campaignEnding(a campaignAccount) {
	p.list("Harm:", a.Tally.Harms()...)
	p.list("Notes:", a.Notes...)
	if a.Failed() {
		p.list("Cause:", cmp.Or(a.Error, a.Status)+": "+cmp.Or(a.Cause, "none was given"))
	}
}

// batchDrains returns, by instance, what some of the campaign's running drains last said.
func (s *stack) batchDrains(ctx context.Context, a campaignAccount) (map[string]string, error) {
	var drains executions.Drains
	var err error
	for _, m := range a.Batch {
		if m.Phase == campaign.Draining {
			drains = append(drains, executions.Of(cloud.Execution{ARN: cloud.ExecutionARN(s.StateMachineARN, m.Drain), Name: m.Drain}))
		}
	}
	if a.Request.Then == campaign.Roll && a.Running() {
		drains, err = s.drains(ctx, cloud.Running, time.Time{})
		drains = drains.Where(func(d executions.Drain) bool { return d.OnHook() && slices.Contains(a.Left, d.InstanceID) })
	}
	overviews, unread := s.overviews(ctx, drains[:min(len(drains), mostSummaries)])
	said := map[string]string{}
	for _, o := range overviews {
		if o.Node != "" && o.Outcome == "" {
			said[o.InstanceID] = o.gist()
		}
	}
	return said, cmp.Or(err, unread)
}
