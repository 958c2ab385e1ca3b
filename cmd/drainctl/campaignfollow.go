package main

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/timeline"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/executions"
)

// followCampaign prints each step that says something new, from the first or else from the latest, and then sums up.
func (c *cli) followCampaign(ctx context.Context, s *stack, arn string, fromStart bool) error {
	w := campaignWatch{cli: c, stack: s, story: timeline.Timeline{ARN: arn}, fromStart: fromStart}
	if err := poll(ctx, rollPoll, func() (bool, error) { return w.look(ctx) }); err != nil {
		name := executions.DrainName(arn)
		c.messages.line("the campaign goes on: `drainctl show --follow %s` picks it up, and `drainctl cancel %[1]s` stops it", name)
		return err
	}
	a := w.account
	c.record("summary", a, func() {
		c.out.write("\n")
		c.out.line("campaign %s: %s", a.Name, a.Result)
		c.out.campaignEnding(a)
	})
	if a.Failed() {
		return badNews("campaign %s is %s, with %s left", a.Name, a.Status, display.Count(len(a.Left), "node"))
	}
	return nil
}

type campaignWatch struct {
	*cli
	stack     *stack
	story     timeline.Timeline
	fromStart bool
	account   campaignAccount
	// said is the last line of the campaign, and drains has that of each of its drains.
	said   string
	drains map[string]string
}

func (w *campaignWatch) look(ctx context.Context) (over bool, err error) {
	s := w.stack
	if !w.fromStart {
		// A history of days would take long to read, and to scroll through.
		last, err := s.patient().History(ctx, w.story.ARN, 20, func(e types.HistoryEvent) bool { return e.StateExitedEventDetails != nil })
		if err != nil {
			return false, err
		}
		w.story.LastID, w.fromStart = last[0].Id-1, true
	}
	visits, err := s.catchUp(ctx, &w.story)
	for _, visit := range visits {
		if visit.Summary != w.said {
			w.record("progress", visit, func() { w.out.line("%s  %-14s  %s", clock(visit.EndedAt), visit.Step, visit.Summary) })
		}
		w.said = visit.Summary
	}
	if err != nil {
		return false, err
	}
	found, err := executions.Read(ctx, s.patient(), w.story.ARN)
	if err == nil && (len(visits) > 0 || w.story.Ended) {
		w.account, err = s.campaignAccount(ctx, found)
	}
	if err != nil || w.story.Ended && !found.Running() {
		return err == nil, err
	}
	drains, err := s.batchDrains(ctx, w.account)
	for _, id := range w.account.Left {
		if said := drains[id]; said != "" && said != w.drains[id] && w.format == asText {
			w.out.line("%s    %s: %s", clock(time.Now()), id, said)
		}
	}
	w.drains = drains
	return false, err
}
