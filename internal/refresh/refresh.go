// Package refresh says what an instance refresh will do to each instance of its group, and when it
// should be stopped. It does no I/O and reads no clock.
package refresh

import (
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
)

// The statuses that the product tells apart.
const (
	Pending     = "Pending"
	InProgress  = "InProgress"
	Baking      = "Baking"
	Cancelling  = "Cancelling"
	RollingBack = "RollbackInProgress"
	Successful  = "Successful"
	Failed      = "Failed"
)

// Refresh is one instance refresh.
type Refresh struct {
	ID, Status, Reason string
	// StartedAt may be zero while it is Pending.
	StartedAt, RolledBackAt, EndedAt time.Time

	SkipMatching, IgnoresProtected, IgnoresStandby bool
	// InPlace says that it replaces root volumes, so that every instance comes back.
	InPlace                 bool
	Warmup, CheckpointDelay time.Duration
	// Target is empty unless the refresh brings a configuration of its own.
	Target asg.Configuration
}

// Active reports whether the refresh keeps another from starting.
func (r Refresh) Active() bool {
	return slices.Contains([]string{Pending, InProgress, Baking, Cancelling, RollingBack}, r.Status)
}

// Cancellable reports whether it is going on as it was started.
func (r Refresh) Cancellable() bool {
	return slices.Contains([]string{Pending, InProgress, Baking}, r.Status)
}

// Replacing reports whether it may yet take an instance out of service.
func (r Refresh) Replacing() bool {
	return (r.Status == InProgress || r.Status == RollingBack) && !r.StartedAt.IsZero()
}

// matches is our own reading of SkipMatching, since no call lists the instances that it skips.
func matches(c asg.Configuration, m asg.Member) bool {
	if len(c.Types) > 0 && !slices.Contains(c.Types, m.Type) {
		return false
	}
	sameConfiguration := c.LaunchConfiguration != "" && c.LaunchConfiguration == m.LaunchConfiguration
	return sameConfiguration || slices.ContainsFunc(c.Templates, func(t asg.Template) bool {
		return t.Version == m.Template.Version && (t.ID != "" && t.ID == m.Template.ID || t.ID == "" && t.Name == m.Template.Name)
	})
}

// Role is the part that an instance has in a refresh.
type Role string

// The roles. An instance that the refresh does not touch has none.
const (
	Old Role = "old"
	New Role = "new"
)

// RoleOf returns an instance's role. The target is what the refresh launches, with numbers for versions.
func (r Refresh) RoleOf(m asg.Member, target asg.Configuration) Role {
	// EC2 gives whole seconds.
	since := func(t time.Time) bool { return !m.LaunchedAt.Before(t.Truncate(time.Second)) }
	switch rollsBack := !r.RolledBackAt.IsZero(); {
	case r.InPlace, m.Retained():
		return ""
	case m.LaunchedAt.IsZero(), rollsBack && since(r.RolledBackAt), !rollsBack && since(r.StartedAt):
		return New // EC2 may not know an instance that has only just been launched.
	case rollsBack && !since(r.StartedAt), m.Protected && r.IgnoresProtected, m.State == asg.Standby && r.IgnoresStandby:
		return ""
	case !rollsBack && r.SkipMatching && matches(target, m):
		return ""
	default:
		return Old
	}
}
