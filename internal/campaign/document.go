// Package campaign holds the document and the rules of work on many nodes. It does no I/O and reads no clock.
package campaign

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// Version is the document's format. As in a drain's, no key is ever used for something else.
const Version = 1

// Document passes from step to step. The state machine reads next and waitSeconds, so those two are never left out.
type Document struct {
	Summary     string           `json:"summary"`
	Next        stage.Name       `json:"next"`
	WaitSeconds int              `json:"waitSeconds"`
	Failure     *failure.Failure `json:"failure,omitempty"`
	Tally       Tally            `json:"tally"`
	Notes       []string         `json:"notes,omitempty"`

	Version int `json:"version"`
	// Name is that of the campaign's first execution. Execution says which one wrote the document, and Continues
	// which one handed the campaign over to that.
	Name      string  `json:"name"`
	Execution string  `json:"execution,omitempty"`
	Continues string  `json:"continues,omitempty"`
	Request   Request `json:"request"`
	// Cluster is set once the nodes have been chosen.
	Cluster string `json:"cluster,omitempty"`

	Batch Batch     `json:"batch,omitzero"`
	Roll  GroupRoll `json:"roll,omitzero"`
	Watch Watch     `json:"watch,omitzero"`
	// Held names the groups that have our hold.
	Held []string `json:"held,omitempty"`
	// Groups and Left are the groups of a roll and the instances that are still to go, in their order.
	Groups []string `json:"groups,omitempty"`
	Left   []string `json:"left,omitempty"`

	Trouble *Trouble      `json:"trouble,omitempty"`
	Caught  *drain.Caught `json:"error,omitempty"`
	// MovedAt is when a step last did more than wait, and EnteredAt when this execution took its first.
	StartedAt time.Time `json:"startedAt,omitzero"`
	EnteredAt time.Time `json:"enteredAt,omitzero"`
	MovedAt   time.Time `json:"movedAt,omitzero"`
	Steps     int       `json:"steps,omitempty"`
	Redrives  int       `json:"redrives,omitempty"`
}

// Tally is what a campaign has done so far.
type Tally struct {
	Done int `json:"done"`
	// Passed counts the nodes that went by themselves before their turn, or were to be skipped.
	Passed        int `json:"passedBy,omitempty"`
	PodsMoved     int `json:"podsMoved"`
	PodsForced    int `json:"podsForced"`
	ReplacedFirst int `json:"podsReplacedFirst"`
	Outages       int `json:"outages"`
	// Harm has the first lines of harm in the drains' receipts, and MoreHarm counts the rest.
	Harm     []string `json:"harm,omitempty"`
	MoreHarm int      `json:"moreHarm,omitempty"`
}

const (
	mostHarms   = 20
	longestHarm = 300
)

// Add takes in a drain's receipt. What that left unchecked, the campaign checks itself.
func (t *Tally) Add(r drain.Receipt) {
	t.PodsMoved, t.PodsForced, t.ReplacedFirst = t.PodsMoved+r.Evicted, t.PodsForced+r.Forced, t.ReplacedFirst+r.ReplacedFirst
	t.Outages += r.CountOutages()
	r.Unchecked = nil
	for _, line := range r.Damage() {
		if len(t.Harm) == mostHarms {
			t.MoreHarm++
			continue
		}
		t.Harm = append(t.Harm, display.Plain(display.Node(r.Node)+": "+strings.Join(line, ": "), longestHarm))
	}
}

// Harms returns the lines, with one for those that are only counted.
func (t Tally) Harms() []string {
	if t.MoreHarm == 0 {
		return t.Harm
	}
	return append(slices.Clone(t.Harm), fmt.Sprintf("and %d more: see `drainctl report`", t.MoreHarm))
}

// Begin fixes the nodes of the campaign. One that joins later is none of its business, or replacing would never end.
func (d *Document) Begin(cluster string, instances, groups []string) {
	d.Cluster, d.Left, d.Groups = cluster, instances, groups
	// The names may be long, and the instances say the same.
	d.Request.Nodes = nil
}

// Total counts the campaign's nodes.
func (d *Document) Total() int { return d.Tally.Done + d.Tally.Passed + len(d.Left) }

// Finished reports whether nothing is left to do.
func (d *Document) Finished() bool {
	if d.Request.Then == Roll {
		return len(d.Groups) == 0
	}
	return len(d.Left) == 0
}

// Done counts an instance that the campaign is through with.
func (d *Document) Done(instanceID string) {
	if d.strike(instanceID) {
		d.Tally.Done++
	}
}

// PassBy counts one that it will do nothing to. why continues a sentence about it.
func (d *Document) PassBy(instanceID, why string) {
	if d.strike(instanceID) {
		d.Tally.Passed++
		d.Note("passed " + instanceID + " by: it " + why)
	}
}

func (d *Document) strike(instanceID string) bool {
	i := slices.Index(d.Left, instanceID)
	if i >= 0 {
		d.Left = slices.Delete(d.Left, i, i+1)
	}
	return i >= 0
}

// Note records something that an operator may want to know.
func (d *Document) Note(text string) { d.Notes = drain.AppendCapped(d.Notes, text) }

// Progress is as in "rebooted 3 of 12 nodes".
func (d *Document) Progress() string {
	text := fmt.Sprintf("%s %d of %s", d.Request.Verb(), d.Tally.Done, display.Count(d.Total(), "node"))
	if d.Tally.Passed > 0 {
		text += fmt.Sprintf(", and passed %d by", d.Tally.Passed)
	}
	return text
}

// Result sums the campaign up, as it stands at the given time.
func (d *Document) Result(now time.Time) string {
	t := d.Tally
	return fmt.Sprintf("%s in %s; %s moved, %d replaced first, %d forced; %s", d.Progress(), display.Span(now.Sub(d.StartedAt)),
		display.Count(t.PodsMoved, "pod"), t.ReplacedFirst, t.PodsForced, display.Count(t.Outages, "outage"))
}

// By is who a campaign's drains say has asked for them.
func By(name string) string { return "campaign " + name }

// EndBatch forgets all that was about the batch.
func (d *Document) EndBatch() {
	if d.Roll.Group != "" {
		d.Groups = slices.DeleteFunc(d.Groups, func(group string) bool { return group == d.Roll.Group })
	}
	d.Batch, d.Roll, d.Watch = Batch{}, GroupRoll{}, Watch{}
}
