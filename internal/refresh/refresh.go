// Package refresh says what an instance refresh will do to each instance of its group, and when it
// should be stopped. It does no I/O and reads no clock.
package refresh

import (
	"slices"
	"time"
)

// The statuses that the product tells apart.
const (
	Pending     = "Pending"
	InProgress  = "InProgress"
	Baking      = "Baking"
	Cancelling  = "Cancelling"
	RollingBack = "RollbackInProgress"
	Successful  = "Successful"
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
	Target Configuration
}

// Active reports whether the refresh keeps another from starting.
func (r Refresh) Active() bool {
	return slices.Contains([]string{Pending, InProgress, Baking, Cancelling, RollingBack}, r.Status)
}

// Replacing reports whether it may yet take an instance out of service.
func (r Refresh) Replacing() bool {
	return (r.Status == InProgress || r.Status == RollingBack) && !r.StartedAt.IsZero()
}

// Template is one version of a launch template.
type Template struct{ ID, Name, Version string }

// Configuration is what a group launches.
type Configuration struct {
	Templates           []Template
	LaunchConfiguration string
	// Types is empty where any instance type of the templates will do.
	Types []string
}

// IsZero reports whether the configuration names nothing to launch from.
func (c Configuration) IsZero() bool { return len(c.Templates) == 0 && c.LaunchConfiguration == "" }

// matches is our own reading of SkipMatching, since no call lists the instances that it skips.
func (c Configuration) matches(m Machine) bool {
	if len(c.Types) > 0 && !slices.Contains(c.Types, m.Type) {
		return false
	}
	return c.LaunchConfiguration != "" && c.LaunchConfiguration == m.LaunchConfiguration || slices.ContainsFunc(c.Templates, func(t Template) bool {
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
func (r Refresh) RoleOf(m Machine, target Configuration) Role {
	// EC2 gives whole seconds.
	since := func(t time.Time) bool { return !m.LaunchedAt.Before(t.Truncate(time.Second)) }
	switch rollsBack := !r.RolledBackAt.IsZero(); {
	case r.InPlace:
		return ""
	case m.LaunchedAt.IsZero(), rollsBack && since(r.RolledBackAt), !rollsBack && since(r.StartedAt):
		return New // EC2 may not know an instance that has only just been launched.
	case rollsBack && !since(r.StartedAt), m.Protected && r.IgnoresProtected, m.State == standby && r.IgnoresStandby:
		return ""
	case !rollsBack && r.SkipMatching && target.matches(m):
		return ""
	default:
		return Old
	}
}
