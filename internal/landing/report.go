package landing

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	// MostNamed is how many workloads of each fate get a reason in the document. The rest are counted.
	MostNamed   = 12
	longestText = 500
)

// Fate is what the receipt says of a workload that the drain did not see land.
type Fate string

// The fates.
const (
	NotLanded Fate = "not-landed"
	// Unchecked is that of a workload which may well land, but after the drain has stopped looking.
	Unchecked Fate = "unchecked"
)

// Wait is how long a drain waits for its workloads.
type Wait struct {
	timing.Limit
	// Off says that it takes one look and does not wait, so that a pod which is still starting is no bad sign.
	Off bool
	// NodeGoes says that the instance is about to go, which frees what is Held.
	NodeGoes bool
	// RoomComes says that a campaign brings the node's room back once the drain has ended, and then looks at the workloads
	// itself. SameNode says that it brings back this very node.
	RoomComes, SameNode bool
	// NextLookAt is when to look again, if the limit comes no sooner.
	NextLookAt time.Time
}

// Over reports whether the look at the given time is the last.
func (w Wait) Over(now time.Time) bool { return w.Off || w.Reached(now) }

// Awaited reports whether waiting can help.
func (s Standing) Awaited() bool {
	return s.State == Settling || s.State == Starting || s.State == Failing
}

// leavesToCampaign reports whether the workload waits for what only the end of the drain brings.
func (w Wait) leavesToCampaign(s Standing) bool {
	if s.State == Stranded {
		return w.SameNode
	}
	return w.RoomComes && s.Pod.NoRoom != ""
}

// Report ends a round of CheckWorkloads, which has judged each open move.
func (p *Progress) Report(standings map[serving.ID]Standing, wait Wait, now time.Time) stage.Result {
	p.Moves = slices.DeleteFunc(p.Moves, func(m Move) bool {
		standing, judged := standings[m.ID()]
		return m.Up == 0 || judged && (standing.State == Landed || standing.State == Settling && wait.Over(now))
	})
	open := p.Open()
	awaited := where(open, func(m Move) bool { return standings[m.ID()].Awaited() && !wait.leavesToCampaign(standings[m.ID()]) })
	if len(awaited) > 0 && !wait.Over(now) {
		worst := slices.MaxFunc(awaited, func(a, b Move) int { return int(standings[a.ID()].State - standings[b.ID()].State) })
		summary := fmt.Sprintf("waiting for %s to be Ready elsewhere: %s: %s",
			display.Count(len(awaited), "workload"), worst.ID(), standings[worst.ID()].Why)
		return stage.Repeat(timing.Earliest(wait.NextLookAt, wait.At), summary)
	}
	for _, move := range open {
		switch standing := standings[move.ID()]; {
		case wait.leavesToCampaign(standing):
			p.settle(move, Unchecked, "the campaign looks again once the room is back: "+standing.Why)
		case standing.State == Held && wait.NodeGoes:
			p.settle(move, Unchecked, standing.Why)
		case standing.State == Starting && wait.Off:
			p.settle(move, Unchecked, wait.Reason+", and "+standing.Why)
		default:
			p.settle(move, NotLanded, standing.Why)
		}
	}
	result := p.end(now)
	if len(awaited) > 0 && !wait.Off {
		result.Summary = wait.Reason + ": " + result.Summary
	}
	return result
}

// GiveUp ends the wait without a look.
func (p *Progress) GiveUp(why string, now time.Time) stage.Result {
	for _, move := range p.Open() {
		p.settle(move, Unchecked, why)
	}
	return p.end(now)
}

func (p *Progress) settle(move Move, fate Fate, why string) {
	move.Fate = fate
	if named, _ := p.named(fate); len(named) < MostNamed {
		move.Why = display.Plain(why, longestText)
	}
	p.Moves[slices.IndexFunc(p.Moves, func(m Move) bool { return m.ID() == move.ID() })] = move
}

func (p *Progress) end(now time.Time) stage.Result {
	p.DoneAt = now
	switch phrase := p.Phrase(); {
	case slices.ContainsFunc(p.Moves, func(m Move) bool { return m.Fate == NotLanded }):
		return stage.GaveUp(phrase).WithEvent("WorkloadsNotLanded")
	case phrase != "":
		return stage.GoOn(phrase)
	default:
		return stage.GoOn("what was moved is Ready elsewhere").WithEvent("WorkloadsLanded")
	}
}

// named returns a line for each workload of a fate that has its reason, and counts the others.
func (p *Progress) named(fate Fate) (lines []string, more int) {
	for _, move := range p.Moves {
		if move.Fate == fate && move.Why != "" {
			lines = append(lines, display.Plain(move.ID().String()+": "+move.Why, longestText))
		} else if move.Fate == fate {
			more++
		}
	}
	return lines, more
}

// NotLanded names the workloads that are not Ready elsewhere, and counts those that did not fit.
func (p *Progress) NotLanded() (lines []string, more int) { return p.named(NotLanded) }

// Unchecked says of which workloads it is not known whether they have landed, and why.
func (p *Progress) Unchecked() []string {
	lines, more := p.named(Unchecked)
	if more > 0 {
		lines = append(lines, display.Count(more, "more workload"))
	}
	if open := p.Open(); len(open) > 0 {
		text := display.Some(len(open), "workload", open[0].ID().String()) + ": the drain ended too soon"
		lines = append(lines, display.Plain(text, longestText))
	}
	if p.Untracked {
		lines = append(lines, "the node had more workloads than the drain can keep track of")
	}
	return lines
}

// OutagesUncounted reports whether a workload has left the node, and was never read afterwards.
func (p *Progress) OutagesUncounted() bool {
	return p.Untracked || p.Missed || slices.ContainsFunc(p.Moves, func(m Move) bool { return m.Begun && m.Here == 0 && !m.Counted })
}

// Phrase returns what a summary says of the workloads, or "" if all have landed.
func (p *Progress) Phrase() string {
	named, more := p.NotLanded()
	switch count, unchecked := len(named)+more, p.Unchecked(); {
	case count > 0:
		return strings.Join(append([]string{display.Count(count, "workload") + " did not land"}, named[:min(len(named), 1)]...), ": ")
	case len(unchecked) > 0:
		return "not seen to land: " + unchecked[0]
	default:
		return ""
	}
}
