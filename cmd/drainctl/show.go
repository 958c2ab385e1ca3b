package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/timeline"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// account is all that is told of one drain.
type account struct {
	overview
	Link     string           `json:"link"`
	Timeline []timeline.Phase `json:"timeline"`
	Blockers []string         `json:"blockers,omitempty"`
	Notes    []string         `json:"notes,omitempty"`
	Receipt  *drain.Receipt   `json:"receipt,omitempty"`
	// Fate says when the instance of a hook's drain that did not finish will go.
	Fate string `json:"fate,omitempty"`
}

func (s *stack) accountOf(ctx context.Context, execution executions.Drain, story *timeline.Timeline) account {
	r := account{overview: overviewOf(execution, story), Link: s.ExecutionLink(execution.ARN), Timeline: []timeline.Phase{}}
	r.Timeline = append(r.Timeline, story.Phases...)
	if d := story.Document; d != nil {
		r.Blockers, r.Notes, r.Receipt = d.Pods.Blockers, d.Notes, d.Receipt
	}
	if r.Failed() && r.OnHook() {
		r.Fate = s.fateOf(ctx, r.overview)
	}
	return r
}

func (c *cli) showCommand() *cobra.Command {
	var follow bool
	command := &cobra.Command{
		Use:   "show NODE|INSTANCE|EXECUTION|CAMPAIGN",
		Short: "Show a drain's timeline, what blocks it, and its receipt or the cause of its failure",
		Long: `Show a drain's timeline, what blocks it, and its receipt or the cause of its failure. Name the drain
by its execution's name or ARN, or by its node or instance: that means the running drain, or else the newest.
Of a campaign, it shows how far that has come.`,
		Args: one("one node, instance, execution or campaign"),
		RunE: c.onCampaignOr(func(ctx context.Context, s *stack, found executions.Drain) error {
			return c.showCampaign(ctx, s, found, follow)
		}, func(ctx context.Context, s *stack, args []string) error {
			execution, err := c.findDrain(ctx, s, args[0], overview.Running)
			if err != nil {
				return err
			}
			if follow {
				return c.follow(ctx, s, execution.FirstARN)
			}
			story := timeline.Timeline{ARN: execution.FirstARN}
			if _, err := s.catchUp(ctx, &story); err != nil {
				return err
			}
			r := s.accountOf(ctx, execution, &story)
			c.print(r, func() {
				c.out.heading(r)
				c.out.section("Timeline (UTC):", rowsOf(r.Timeline, phaseRow))
				c.out.ending(r)
			})
			return nil
		}),
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "print each step until the drain ends, and exit as drain does")
	return command
}

func (p *printer) heading(r account) {
	status := r.Status + " after " + span(r.took())
	if r.Redrives > 0 {
		status += " and " + display.Count(r.Redrives, "redrive")
	}
	why := string(r.Trigger)
	if r.document.Request.Trigger != "" {
		why += ": " + r.document.Why()
	}
	p.table("", slices.DeleteFunc(slices.Concat([][]string{{"Execution", r.Name}, {"Status", status}}, r.clockRows(time.Now()), [][]string{
		{"Started", display.Stamp(r.StartedAt)}, {"Trigger", why},
		{"Instance", r.InstanceID}, {"Node", r.Node}, {"Cluster", r.Cluster}, {"Group", r.Group}, {"Policy", r.Policy}, {"Console", r.Link},
	}), func(row []string) bool { return row[1] == "" }))
}

func phaseRow(phase timeline.Phase) []string {
	step := phase.Step
	if phase.Visits > 1 {
		step += fmt.Sprintf(" x%d", phase.Visits)
	}
	return []string{clock(phase.StartedAt), span(phase.EndedAt.Sub(phase.StartedAt)), step, phase.Summary}
}

// ending prints where the drain stands, or how it ended.
func (p *printer) ending(r account) {
	p.list("Blockers:", r.Blockers...)
	p.list("Notes:", r.Notes...)
	if r.Failed() {
		p.list("Cause:", cmp.Or(r.Error, r.Status)+": "+cmp.Or(r.Cause, "none was given"))
	}
	if r.Fate != "" {
		p.list("The instance:", r.Fate)
	}
	receipt := r.Receipt
	if receipt == nil {
		return
	}
	if would := receipt.Would; would != nil {
		p.list("Observed. Nothing was changed:", append([]string{r.Summary}, laterFindings(would)...)...)
		return
	}
	took := receipt.Seconds
	rows := [][]string{
		{"outcome", string(receipt.Outcome)},
		{"pods", fmt.Sprintf("%d evicted, %d forced", receipt.Evicted, receipt.Forced)},
		{"time", fmt.Sprintf("%s in all: queue %s, pods %s, volumes %s, workloads %s, balancers %s",
			spanOf(took.Total), spanOf(took.Queue), spanOf(took.Pods), spanOf(took.Volumes), spanOf(took.Workloads), spanOf(took.Balancers))},
	}
	if receipt.HookResult != "" {
		rows = append(rows, []string{"hook", receipt.HookResult})
	}
	for _, blocker := range receipt.Blockers {
		rows = append(rows, []string{"blocked", fmt.Sprintf("for %s by %s %s", spanOf(blocker.Seconds), blocker.Kind, blocker.Name)})
	}
	rows = append(rows, receipt.Damage()...)
	for _, text := range []string{receipt.StoppedWaiting, receipt.NoRoom} {
		if text != "" {
			rows = append(rows, []string{"capacity", text})
		}
	}
	p.section("Receipt:", append(rows, rowsOf(receipt.Skipped, func(text string) []string { return []string{"skipped", text} })...))
}

// laterFindings returns those that the summary has no room for.
func laterFindings(would *drain.Observation) []string {
	return slices.Concat(would.Blockers[min(len(would.Blockers), 1):], would.Outages[min(len(would.Outages), 1):],
		would.Losses[min(len(would.Losses), 1):])
}

// fateOf says what becomes of the instance of a hook's drain that has failed or was stopped. It does without
// any read that the operator is not allowed.
func (s *stack) fateOf(ctx context.Context, o overview) string {
	const final = "Auto Scaling cannot take a termination back. "
	members, err := s.aws.Memberships(ctx, o.InstanceID)
	if member := members[o.InstanceID]; err == nil && !member.Waits() {
		return "The hook no longer holds it: it is " + cmp.Or(member.State, "in no group") + "."
	}
	others, _ := s.drainsOf(ctx, o.InstanceID, "")
	if len(others) > 0 && others[0].OnHook() && others[0].StartedAt.After(o.StartedAt) {
		return final + "The drain " + others[0].Name + " has taken over."
	}
	stoppedAt := cmp.Or(o.StoppedAt, time.Now())
	switch {
	case s.readSettings(ctx) != nil:
		return final + "It goes within drain.holdFor of " + display.Stamp(stoppedAt) + ", or later in a pause; that setting could not be read."
	case o.Trigger == trigger.Final && o.Status != cloud.Aborted:
		return final + o.document.AfterFinal(s.Under(o.Policy).Drain.HoldFor.Std(), stoppedAt)
	default:
		return o.document.AfterStop(s.Under(o.Policy).Drain.HoldFor.Std(), stoppedAt)
	}
}

// follow prints each step's summary until the drain ends, and then how it ended.
func (c *cli) follow(ctx context.Context, s *stack, arn string) error {
	story := timeline.Timeline{ARN: arn}
	var execution executions.Drain
	var said string
	err := poll(ctx, pollEvery, func() (bool, error) {
		visits, err := s.catchUp(ctx, &story)
		for _, visit := range visits {
			if visit.Summary != said {
				c.progress().line("%s  %-14s  %s", clock(visit.EndedAt), visit.Step, visit.Summary)
			}
			said = visit.Summary
		}
		if err != nil || !story.Ended {
			return false, err
		}
		// Just after a redrive, the history may still end with the failure.
		execution, err = executions.Read(ctx, s.aws, arn)
		return !execution.Running() && execution.ARN == story.ARN, err
	})
	if err != nil {
		// Whoever has set a time limit says what becomes of the drain.
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			c.messages.line("the drain goes on without drainctl: `drainctl show --follow %s` picks it up", arn)
		}
		return err
	}
	r := s.accountOf(ctx, execution, &story)
	c.print(r, func() { c.out.ending(r) })
	return verdictOn(r)
}

// verdictOn is nil only if nothing is left on the instance and nothing has failed to land, so that a script can rely on it.
func verdictOn(r account) error {
	switch {
	case r.Error == string(failure.BadInput):
		return badNews("the stack refused the request, and touched nothing")
	case r.Failed():
		return badNews("the drain did not finish: once its cause is fixed, run `drainctl retry %s`", r.Name)
	case r.Receipt == nil:
		return badNews("the execution ended without a receipt")
	case !slices.Contains([]drain.Outcome{drain.Drained, drain.NoNode, drain.Gone}, r.Receipt.Outcome):
		return badNews("the node is not drained: the outcome is %s", r.Receipt.Outcome)
	case r.Receipt.CountNotLanded() > 0:
		return badNews("the node is drained, but %s did not land: the receipt says why", display.Count(r.Receipt.CountNotLanded(), "workload"))
	default:
		return nil
	}
}
