package main

import (
	"cmp"
	"context"
	"os"
	"reflect"
	"slices"
	"time"

	"golang.org/x/term"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/roll"
	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// rollPoll leaves most of the two calls a second that Step Functions allows for its list to others.
const rollPoll = 2 * time.Second

func (c *cli) attachToRoll(ctx context.Context, s *stack, fleet asg.Group, r refresh.Refresh) error {
	if r.InPlace {
		return badNews("instance refresh %s replaces the root volumes of group %s, and no instance: follow it with `drainctl list --running`",
			r.ID, fleet.Name)
	}
	old, err := s.aws.ToReplace(ctx, fleet, r)
	if err != nil {
		return err
	}
	c.progress().line("instance refresh %s of group %s is under way: following it as it was started", r.ID, fleet.Name)
	clusterName, _ := ownership.SelectsGroup(s.Settings, fleet)
	first, err := c.lookBeforeRoll(ctx, fleet, clusterName)
	if err != nil {
		// Following a roll takes only AWS.
		c.messages.line("only the drains' receipts will tell whether the workloads came through: %s", err)
	}
	return c.followRoll(ctx, &rollWatch{stack: s, group: fleet.Name, refreshID: r.ID, old: old, attached: true, first: first})
}

func (c *cli) followRoll(ctx context.Context, w *rollWatch) error {
	w.counted = map[string]bool{}
	show := c.rollDisplay()
	err := poll(ctx, rollPoll, func() (bool, error) {
		if err := w.look(ctx); err != nil {
			return false, err
		}
		show(w.summary.Progress)
		return w.summary.Over(), nil
	})
	if err != nil {
		c.messages.line("the roll goes on without drainctl: `drainctl roll %s` picks it up, and --cancel stops it", w.group)
		return err
	}
	s := w.summary
	if s.CameThrough() {
		s.NotLanded = w.lookAfterRoll(ctx)
	}
	c.record("summary", s, func() { c.out.rollSummary(s) })
	switch left := display.Count(len(s.Left), "old instance"); {
	case s.CameThrough():
		return nil
	case s.StoppedFor != "":
		return badNews("the stack stopped the roll with %s left, because %s. Remove the cause; %s",
			left, s.StoppedFor, refresh.HowToGoOn(s.Group))
	case len(s.Left) == 0 && s.Status == refresh.Successful:
		return badNews("every old instance is gone, but not all that ran on them was seen to run again: %s", s.NotLanded[0])
	case s.StatusReason != "":
		return badNews("the refresh is %s, with %s left: %s", s.Status, left, s.StatusReason)
	default:
		return badNews("the refresh is %s, with %s left", s.Status, left)
	}
}

// rollDisplay draws in place on a terminal. Elsewhere it prints what has changed.
func (c *cli) rollDisplay() func(roll.Progress) {
	if c.format == asText && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb" {
		live := &roll.Live{Terminal: os.Stdout, Size: func() (columns, rows int) {
			columns, rows, _ = term.GetSize(int(os.Stdout.Fd())) // Without an answer it is 0 by 0, which Live knows.
			return max(columns, 0), max(rows, 0)
		}}
		return live.Show
	}
	var last roll.Progress
	return func(p roll.Progress) {
		last.SecondsLeft = p.SecondsLeft
		if reflect.DeepEqual(p, last) {
			return
		}
		c.record("progress", p, func() {
			if p.Counts() != last.Counts() {
				c.out.line("%s  %s", clock(time.Now()), p.Headline())
			}
			for _, drain := range p.Draining {
				if drain.Summary != "" && !slices.Contains(last.Draining, drain) {
					c.out.line("%s    %s", clock(time.Now()), drain)
				}
			}
		})
		last = p
	}
}

func (p *printer) rollSummary(s roll.Summary) {
	p.write("\n")
	p.line("group %s: replaced %d of %s in %s; %s moved, %d replaced first, %d forced; %s",
		s.Group, s.Replaced, display.Count(s.Total, "node"), span(time.Duration(s.Seconds)*time.Second),
		display.Count(s.PodsMoved, "pod"), s.ReplacedFirst, s.PodsForced, display.Count(len(s.Outages), "outage"))
	p.list("Outages:", s.Outages...)
	p.list("Not seen to run again:", s.NotLanded...)
	p.list("Not drained cleanly:", s.Unclean...)
	failed := slices.DeleteFunc(slices.Clone(s.Draining), func(d roll.Drain) bool { return !d.Failed })
	p.section("Held for `drainctl retry`:", rowsOf(failed, func(d roll.Drain) []string { return oneCell(d.String()) }))
}

// mostSummaries bounds the histories that are read at each look.
const mostSummaries = 10

// rollWatch puts a roll together from what AWS says. It keeps nothing that another drainctl could not read again.
type rollWatch struct {
	*stack
	group, refreshID string
	old              []string
	// attached says that some old instances may have left before the first look.
	attached bool
	first    firstLook

	startedAt time.Time
	summary   roll.Summary
	pace      roll.Pace
	counted   map[string]bool // by execution
}

func (w *rollWatch) look(ctx context.Context) error {
	r, err := w.aws.Refresh(ctx, w.group, w.refreshID)
	if err != nil {
		return err
	}
	fleet, err := w.aws.GroupWithMembers(ctx, w.group)
	if err != nil {
		return err
	} else if fleet.Name == "" {
		return badNews("group %s has been deleted", w.group)
	}
	now := time.Now()
	w.startedAt = cmp.Or(r.StartedAt, now)
	drains, err := w.drains(ctx, "", w.startedAt)
	if err != nil {
		return err
	}
	if err := w.countReceipts(ctx, drains); err != nil {
		return err
	}
	p := roll.Progress{
		Group: w.group, RefreshID: w.refreshID, Status: cmp.Or(r.Status, refresh.Pending), StatusReason: r.Reason,
		Total: len(w.old), Launching: fleet.IDs(asg.Member.Launching),
	}
	if tag := refresh.RollIn(fleet.Tags); tag.RefreshID == w.refreshID {
		p.StoppedFor = tag.StoppedFor
	}
	p.Draining, err = w.draining(ctx, fleet, drains)
	if err != nil {
		return err
	}
	w.summary.Left = slices.DeleteFunc(slices.Clone(w.old), func(id string) bool { return !fleet.Has(id) })
	w.countUndrained(fleet, drains)
	p.Replaced = p.Total - len(w.summary.Left)
	if r.Replacing() {
		p.SecondsLeft = w.pace.Left(p.Replaced, p.Total, now)
	}
	w.summary.Progress, w.summary.Seconds = p, int(now.Sub(w.startedAt).Seconds())
	return nil
}

// countReceipts adds each receipt of the group to the summary once.
func (w *rollWatch) countReceipts(ctx context.Context, drains executions.Drains) error {
	for _, listed := range slices.Backward(drains) {
		old := slices.Contains(w.old, listed.InstanceID)
		if !listed.OnHook() || listed.Status != cloud.Succeeded || w.counted[listed.ARN] || !old && !w.attached {
			continue
		}
		d, err := executions.Read(ctx, w.patient(), listed.ARN)
		if err != nil {
			return err
		}
		w.counted[d.ARN] = d.Output != ""
		if receipt := d.Receipt(); receipt.Group == w.group {
			w.summary.Add(receipt)
			if !drains.Interrupted(d.InstanceID) {
				w.summary.AddNotLanded(receipt)
			}
			if !old {
				w.old = append(w.old, d.InstanceID)
			}
		}
	}
	w.attached = false
	return nil
}

// countUndrained adds, once, each old instance that has left the group although its drain had failed.
func (w *rollWatch) countUndrained(fleet asg.Group, drains executions.Drains) {
	for _, id := range w.old {
		own := drains.OfHook(id)
		if len(own) > 0 && own[0].Failed() && !fleet.Has(id) && !drains.Interrupted(id) && !w.counted[own[0].ARN] {
			w.counted[own[0].ARN] = true
			w.summary.AddUndrained(id)
		}
	}
}

// draining lists the old instances that are on their way out, those whose drains have failed first.
func (w *rollWatch) draining(ctx context.Context, fleet asg.Group, all executions.Drains) ([]roll.Drain, error) {
	var unfinished executions.Drains
	var undrained []roll.Drain
	leaving := fleet.IDs(asg.Member.Leaving)
	for _, id := range w.old {
		own := all.OfHook(id).Where(func(d executions.Drain) bool { return d.Status != cloud.Succeeded })
		// An execution may still be listed as running when its instance has gone, and its receipt is yet to be counted.
		if len(own) > 0 && (slices.Contains(leaving, id) || own[0].Running()) {
			unfinished = append(unfinished, own[0])
		} else if slices.Contains(leaving, id) {
			undrained = append(undrained, roll.Drain{InstanceID: id})
		}
	}
	slices.SortFunc(unfinished, func(a, b executions.Drain) int { return a.StartedAt.Compare(b.StartedAt) })
	unfinished = slices.Concat(unfinished.Where(executions.Drain.Failed), unfinished.Where(executions.Drain.Running))
	overviews, err := w.overviews(ctx, unfinished[:min(len(unfinished), mostSummaries)])
	drains := make([]roll.Drain, len(unfinished))
	for i, d := range unfinished {
		drains[i] = roll.Drain{InstanceID: d.InstanceID, Failed: d.Failed()}
	}
	for i, o := range overviews {
		drains[i].Node, drains[i].Summary = o.Node, cmp.Or(o.Cause, o.Summary)
	}
	return append(drains, undrained...), err
}
