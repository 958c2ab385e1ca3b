// Package roll is the progress and the display of `drainctl roll`. It makes no calls.
package roll

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// Progress is one look at a roll.
type Progress struct {
	Group     string `json:"group"`
	RefreshID string `json:"refreshId"`
	// Status and StatusReason are Auto Scaling's.
	Status       string `json:"status"`
	StatusReason string `json:"statusReason,omitempty"`
	// StoppedFor is why the stack has cancelled the roll.
	StoppedFor string `json:"stoppedFor,omitempty"`
	// Replaced counts those of the Total of old instances that have left the group.
	Total     int      `json:"total"`
	Replaced  int      `json:"replaced"`
	Launching []string `json:"launching"`
	Draining  []Drain  `json:"draining"`
	// SecondsLeft is an estimate, and absent until there is a pace to go by.
	SecondsLeft int `json:"secondsLeft,omitempty"`
}

// Drain is an instance on its way out.
type Drain struct {
	InstanceID string `json:"instanceId"`
	Node       string `json:"node,omitempty"`
	Failed     bool   `json:"failed,omitempty"`
	// Summary is what it waits for, or why it has failed. Only the oldest drains have one.
	Summary string `json:"summary,omitempty"`
}

func (d Drain) String() string {
	name := d.InstanceID
	if d.Node != "" && d.Node != name {
		name += " (" + d.Node + ")"
	}
	if d.Failed {
		return name + ": FAILED: " + d.Summary
	}
	return name + ": " + d.Summary
}

// Counts is the progress without the drains' summaries, and without the time left, which changes at every look.
func (p Progress) Counts() string {
	return fmt.Sprintf("%s: %d of %d replaced, %d draining, %d launching", p.Status, p.Replaced, p.Total, len(p.Draining), len(p.Launching))
}

// Headline is Counts with the time left.
func (p Progress) Headline() string {
	if p.SecondsLeft == 0 {
		return p.Counts()
	}
	return p.Counts() + ", about " + config.Duration(time.Duration(p.SecondsLeft)*time.Second).String() + " left"
}

// Over reports whether nothing more will happen without a person.
func (p Progress) Over() bool {
	moving := slices.ContainsFunc(p.Draining, func(d Drain) bool { return !d.Failed })
	stuck := p.Status == refresh.Cancelling && len(p.Draining) > 0
	return p.StoppedFor != "" || !moving && (stuck || !(refresh.Refresh{Status: p.Status}).Active())
}

// Pace estimates the time left. It starts at the first replacement that it sees, so the canary's wait
// counts once and not for each instance.
type Pace struct {
	firstAt, lastAt time.Time
	first, last     int
}

// Left takes in a look, and returns the estimate in seconds, or 0 for none.
func (p *Pace) Left(replaced, total int, now time.Time) int {
	if p.first == 0 {
		p.first, p.firstAt = replaced, now
	}
	if replaced > p.last {
		p.last, p.lastAt = replaced, now
	}
	if p.last == p.first || replaced >= total {
		return 0
	}
	left := p.lastAt.Sub(p.firstAt) / time.Duration(p.last-p.first) * time.Duration(total-replaced)
	return max(int((left-now.Sub(p.lastAt))/time.Second), 1)
}

// Summary is how a roll has ended.
type Summary struct {
	Progress
	// Left names the old instances that are still in the group.
	Left          []string `json:"left"`
	Seconds       int      `json:"seconds"`
	PodsMoved     int      `json:"podsMoved"`
	PodsForced    int      `json:"podsForced"`
	ReplacedFirst int      `json:"podsReplacedFirst"`
	// Outages and Unclean are by node. Unclean has the drains that forced a pod, or left something behind.
	Outages []string `json:"outages"`
	Unclean []string `json:"unclean"`
	// NotLanded names, by node, the workloads that were not seen to run again.
	NotLanded []string `json:"notLanded"`
	// Unchecked names, by node, those that a drain did not wait for.
	Unchecked []string `json:"unchecked,omitempty"`
}

// CameThrough reports whether every old instance is gone, and what ran on them runs again.
func (s *Summary) CameThrough() bool {
	return s.Status == refresh.Successful && len(s.Left) == 0 && len(s.NotLanded) == 0
}

// AddNotLanded takes in what a drain that had the time has not seen land.
func (s *Summary) AddNotLanded(r drain.Receipt) {
	for _, workload := range r.NotLanded {
		s.NotLanded = append(s.NotLanded, r.Node+": "+workload)
	}
	for _, workload := range r.Unchecked {
		s.Unchecked = append(s.Unchecked, r.Node+": "+workload)
	}
	if r.Outcome == drain.Abandoned {
		s.AddUndrained(r.InstanceID)
	}
}

// AddUndrained takes in an instance that has gone with its pods on it.
func (s *Summary) AddUndrained(instanceID string) {
	s.NotLanded = append(s.NotLanded, instanceID+": went before its pods were moved: see `drainctl show "+instanceID+"`")
}

// Add takes in a drain's receipt.
func (s *Summary) Add(r drain.Receipt) {
	s.PodsMoved, s.PodsForced, s.ReplacedFirst = s.PodsMoved+r.Evicted, s.PodsForced+r.Forced, s.ReplacedFirst+r.ReplacedFirst
	for _, outage := range r.Outages {
		s.Outages = append(s.Outages, r.Node+": "+outage)
	}
	if r.MoreOutages > 0 {
		s.Outages = append(s.Outages, fmt.Sprintf("%s: and %d more", r.Node, r.MoreOutages))
	}
	if r.Forced > 0 {
		s.Unclean = append(s.Unclean, r.Node+": "+display.Count(r.Forced, "pod")+" forced")
	}
	if r.Outcome != drain.Drained && r.Outcome != drain.NoNode {
		s.Unclean = append(s.Unclean, fmt.Sprintf("%s: ended as %s: see `drainctl show %[1]s`", r.InstanceID, r.Outcome))
	}
}
