package campaign

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// longestRefresh is just under Auto Scaling's limit.
const longestRefresh = 14*24*time.Hour - time.Hour

// GroupRoll is the roll of one group. After a redrive or a rollback it has had several refreshes.
type GroupRoll struct {
	Group string       `json:"group"`
	Plan  refresh.Plan `json:"plan,omitzero"`
	// Old names the instances that have yet to leave the group, and Replaced counts those that have.
	Old      []string `json:"old,omitempty"`
	Replaced int      `json:"replaced,omitempty"`
	// Since is when the first refresh was ordered, and OrderedAt when the last was.
	Since     time.Time `json:"since,omitzero"`
	OrderedAt time.Time `json:"orderedAt,omitzero"`
	RefreshID string    `json:"refreshId,omitempty"`
	// StoppedAt is when that was first seen to have been stopped.
	StoppedAt time.Time `json:"stoppedAt,omitzero"`
	// Redriven says that a refresh which is found stopped is to be followed by another.
	Redriven bool `json:"redriven,omitempty"`
	Done     bool `json:"done,omitempty"`
	// From is the version of the launch template to roll back to, and BackFor why that is being done, if it is.
	From    string `json:"from,omitempty"`
	BackFor string `json:"backFor,omitempty"`
}

// OrderStands reports whether the refresh may still be started on the look that has ordered it.
func (g GroupRoll) OrderStands(now time.Time) bool { return now.Sub(g.OrderedAt) <= orderLife }

// Owns reports whether a refresh is the one that was ordered, which a step may have started before it died.
func (g GroupRoll) Owns(r refresh.Refresh, now time.Time) bool {
	return r.Active() && marks.Hold{OrderedAt: g.OrderedAt}.Owns(r.ID, r.StartedAt, now)
}

// RanOut reports whether Auto Scaling has failed the refresh for its age, which says nothing of the new version.
func (g GroupRoll) RanOut(r refresh.Refresh, now time.Time) bool {
	return r.Status == refresh.Failed && now.Sub(g.OrderedAt) >= longestRefresh
}

// Order notes that a refresh of the group is to replace the old instances. Those that an earlier refresh has
// taken since the last count are kept, to be counted.
func (d *Document) Order(group asg.Group, old []string, plan refresh.Plan, now time.Time) {
	g := &d.Roll
	g.Old = append(slices.DeleteFunc(g.Old, group.Has), old...)
	g.Plan, g.Since, g.OrderedAt = plan, cmp.Or(g.Since, now), now
	if g.BackFor == "" {
		d.Left = append(slices.Clone(old), slices.DeleteFunc(d.Left, group.Has)...)
	}
}

// Departed counts an old instance that has left its group.
func (d *Document) Departed(instanceID string) {
	g := &d.Roll
	g.Old = slices.DeleteFunc(g.Old, func(id string) bool { return id == instanceID })
	if g.BackFor != "" {
		d.strike(instanceID)
		return
	}
	d.Done(instanceID)
	g.Replaced++
}

// NoRefresh notes that the last one is over, and that the group needs another.
func (g *GroupRoll) NoRefresh() {
	g.RefreshID, g.OrderedAt, g.StoppedAt, g.Redriven, g.Done = "", time.Time{}, time.Time{}, false, false
}

// MayRollBack reports whether a roll that has gone wrong is to be undone.
func (d *Document) MayRollBack() bool {
	return d.Request.Rollback && d.Roll.From != "" && d.Roll.BackFor == ""
}

// RollBack has the next refresh return the group to its old version.
func (d *Document) RollBack(why string) {
	g := &d.Roll
	g.NoRefresh()
	d.Tally.Done, g.Replaced, g.BackFor = d.Tally.Done-g.Replaced, 0, why
}

// FormerVersion returns the version of its launch template that a group has run until now, or "" if that is the target.
// A group that follows $Latest, or was pointed at the target beforehand, shows that only in its instances.
func FormerVersion(group asg.Group, target string) string {
	own := group.Launches.Templates[0]
	if _, err := strconv.Atoi(own.Version); err == nil && own.Version != target {
		return own.Version
	}
	counts := map[string]int{}
	for _, m := range group.Members {
		if m.Template.ID == own.ID && m.Template.Version != target {
			counts[m.Template.Version]++
		}
	}
	if len(counts) == 0 {
		return ""
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b string) int { return counts[a] - counts[b] })
}
