// Package drain holds the drain document, which says where a drain is and what comes next. It does
// no I/O and reads no clock.
package drain

import (
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// Version is the document's format. Executions outlive deploys, so fields are only ever added, and
// a missing field must mean what it meant before the field existed.
const Version = 1

// Document passes from step to step, and is what an operator reads in the console. The state
// machine reads next and waitSeconds, so those two are never left out.
type Document struct {
	Summary     string           `json:"summary"`
	Receipt     *Receipt         `json:"receipt,omitempty"`
	Next        Step             `json:"next"`
	WaitSeconds int              `json:"waitSeconds"`
	Notice      Notice           `json:"notice,omitempty"`
	Failure     *failure.Failure `json:"failure,omitempty"`
	Outcome     Outcome          `json:"outcome,omitempty"`
	Reason      string           `json:"reason,omitempty"` // for the outcome

	Version  int             `json:"version"`
	Request  trigger.Request `json:"request"`
	Action   config.Action   `json:"action,omitempty"`
	Cluster  string          `json:"cluster,omitempty"`
	Instance Instance        `json:"instance,omitzero"`
	Node     Node            `json:"node,omitzero"`
	Hook     Hook            `json:"hook,omitzero"`
	// ClusterCount is how many clusters share this stack's allowance of balancer calls.
	ClusterCount int `json:"clusterCount,omitempty"`

	// Deadline is when this drain's own event takes the instance. See also Marks.Deadline.
	Deadline  time.Time `json:"deadline,omitzero"`
	TimeoutAt time.Time `json:"timeoutAt,omitzero"`
	// Overdue says that an earlier step saw the timeout pass. Only then may a step act on it,
	// because the first step after a redrive may not yet be told of that redrive.
	Overdue bool `json:"overdue,omitempty"`

	Resolved  bool      `json:"resolved,omitempty"`
	ResolveAt time.Time `json:"resolveAt,omitzero"`
	Turn      Turn      `json:"turn,omitzero"`
	Pods      Pods      `json:"pods,omitzero"`
	Volumes   Phase     `json:"volumes,omitzero"`
	Balancers Balancers `json:"balancers,omitzero"`

	Skipped []string `json:"skipped,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Trouble *Trouble `json:"trouble,omitempty"`
	Caught  *Caught  `json:"error,omitempty"`

	StartedAt time.Time `json:"startedAt,omitzero"`
	UpdatedAt time.Time `json:"updatedAt,omitzero"`
	Steps     int       `json:"steps,omitempty"`
	Redrives  int       `json:"redrives,omitempty"`
}

// Notice asks the state machine to send a notification before it goes on.
type Notice string

// The notices.
const (
	NoticeBlocked Notice = "blocked"
	NoticeForced  Notice = "forced"
)

// Instance is what EC2 last said of the machine.
type Instance struct {
	ID     string    `json:"id"`
	State  string    `json:"state,omitempty"`
	Group  string    `json:"group,omitempty"`
	VPC    string    `json:"vpc,omitempty"`
	ReadAt time.Time `json:"readAt,omitzero"`
}

// Terminated reports whether the machine is off for good.
func (i Instance) Terminated() bool { return i.State == "terminated" }

// Node identifies the Node. A name alone does not: names are used again.
type Node struct {
	Name       string    `json:"name"`
	UID        string    `json:"uid"`
	CordonedAt time.Time `json:"cordonedAt,omitzero"`
	// Gone says that someone deleted the Node in mid-drain. Only balancers are left to wait for.
	Gone bool `json:"gone,omitempty"`
	// Delete asks for the Node object to be removed once its pods and volumes are free.
	Delete bool `json:"delete,omitempty"`
}

// Hook is the lifecycle action that holds the instance.
type Hook struct {
	Held           bool      `json:"held"`
	TimeoutSeconds int       `json:"timeoutSeconds"`
	Limit          time.Time `json:"limit"`
	BeatAt         time.Time `json:"beatAt,omitzero"`
}

// Phase is the progress of one kind of work.
type Phase struct {
	StartedAt time.Time `json:"startedAt,omitzero"`
	DueAt     time.Time `json:"dueAt,omitzero"`
	DoneAt    time.Time `json:"doneAt,omitzero"`
}

// Begin notes the first time that the phase is worked on.
func (p *Phase) Begin(now time.Time) {
	if p.StartedAt.IsZero() {
		p.StartedAt = now
	}
}

// Done reports whether the phase has ended.
func (p Phase) Done() bool { return !p.DoneAt.IsZero() }

// Turn is the drain's place among those that may evict at a time. It is done once the turn has come.
type Turn struct {
	Phase
	Slot      string    `json:"slot,omitempty"`
	SlotUntil time.Time `json:"slotUntil,omitzero"`
}

// Pods is the progress of eviction. It is done when only the last tier, if any, is left.
type Pods struct {
	Phase
	Total     int      `json:"total"`
	Remaining int      `json:"remaining"`
	Unasked   int      `json:"unasked"`
	Evicted   int      `json:"evicted"`
	Forced    int      `json:"forced"`
	Blockers  []string `json:"blockers,omitempty"`

	MovedAt         time.Time `json:"movedAt,omitzero"`
	CheckedAt       time.Time `json:"checkedAt,omitzero"`
	BlockedNotified bool      `json:"blockedNotified,omitempty"`
	Tainted         bool      `json:"tainted,omitempty"`
	// Comebacks counts, by controller, the steps that evicted a pod made after the cordon.
	Comebacks map[string]int `json:"comebacks,omitempty"`

	// Daemons counts the opted-in DaemonSet pods, which the deadline wants gone by DaemonsBy.
	Daemons   int       `json:"daemons,omitempty"`
	DaemonsBy time.Time `json:"daemonsBy,omitzero"`
	// LastTier is the final round, after the volume and balancer waits.
	LastTier Phase `json:"lastTier,omitzero"`
}

// Balancers is the progress of leaving load balancers. It is done when no target is left.
type Balancers struct {
	Phase
	Labelled bool `json:"labelled,omitempty"`
	// KeptFor names the Service whose last endpoints keep the node in its balancers for now.
	KeptFor string `json:"keptFor,omitempty"`
	// Cursor is the last balancer that discovery asked, in the order of their IDs.
	Cursor         string     `json:"cursor,omitempty"`
	Unasked        int        `json:"unasked,omitempty"`
	DeregisteredAt time.Time  `json:"deregisteredAt,omitzero"`
	Draining       []Balancer `json:"draining,omitempty"`
	// Untracked is the cursor at which Draining ran out of room. Discovery returns to it later.
	Untracked string `json:"untracked,omitempty"`
}

// New starts the document of a request.
func New(request trigger.Request) *Document {
	return &Document{
		Summary: "asked to drain " + request.InstanceID + request.Node + " for " + string(request.Trigger),
		Next:    ResolveNode, Version: Version, Request: request,
	}
}

const (
	maxListed     = 8
	maxTextLength = 400
)

// Skip records work that was left undone. A drain with any is not called drained.
func (d *Document) Skip(text string) { d.Skipped = appendCapped(d.Skipped, text) }

// Note records something that an operator may want to know.
func (d *Document) Note(text string) { d.Notes = appendCapped(d.Notes, text) }

func appendCapped(list []string, text string) []string {
	text = display.Plain(text, maxTextLength)
	if len(list) >= maxListed || slices.Contains(list, text) {
		return list
	}
	return append(list, text)
}
