// Package asg is the model of an Auto Scaling group: what it has, what it wants, and where each of its
// instances is in the lifecycle. It does no I/O and reads no clock.
package asg

import (
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/balancing"
	"github.com/nodedrainer/node-drainer/internal/config"
)

// The lifecycle states of an instance that its group is not moving.
const (
	InService = "InService"
	Standby   = "Standby"
)

// The results with which a lifecycle action is completed.
const (
	Continue = "CONTINUE"
	Abandon  = "ABANDON"
)

// Group is an Auto Scaling group. One that does not exist has no Name.
type Group struct {
	Name      string
	Tags      map[string]string
	Balancers []balancing.ID // attached to the group itself
	Desired   int
	Min       int
	// Members are in order of ID. They are absent unless the group was read with them.
	Members []Member

	Launches Configuration
	// CanLaunch says that the group makes up for what it lacks of Desired. It is false while launches
	// are suspended, and where capacity is in units that its instances do not report.
	CanLaunch bool
	// Suspended names the processes that it does not run.
	Suspended []string
	// Weighted says that Desired is in units, of which an instance may have several.
	Weighted bool
	// LaunchesFirst says that its maintenance policy keeps all of its capacity during a replacement.
	LaunchesFirst bool
	// Rebalances says that it replaces an instance that has a rebalance recommendation.
	Rebalances   bool
	OnDemandOnly bool
	// ELBHealthChecks says that it replaces instances which its balancers find unhealthy.
	ELBHealthChecks bool
	WarmPool        bool
	// Warmup is that of a refresh which names none.
	Warmup time.Duration
}

// Configuration is what a group launches.
type Configuration struct {
	Templates           []Template
	LaunchConfiguration string
	// Types is empty where any instance type of the templates will do.
	Types []string
	// ByRequirements says that the types are chosen by their attributes.
	ByRequirements bool
}

// Template is one version of a launch template.
type Template struct{ ID, Name, Version string }

// Member is one instance of a group.
type Member struct {
	ID, Group, State, Type string
	Weight                 int
	Protected              bool
	Template               Template
	LaunchConfiguration    string

	// MovedAt is when the group began its latest activity on the instance. It is zero until the activities
	// have been read, and if that is long ago.
	MovedAt time.Time

	// These come from EC2, and are zero until it has been asked.
	LaunchedAt time.Time
	Running    bool
	Addresses  []string
}

// Launching reports whether the instance is on its way into service.
func (m Member) Launching() bool { return strings.HasPrefix(m.State, "Pending") }

// Terminating reports whether the instance is on its way out, and its termination hook has yet to let it go.
func (m Member) Terminating() bool { return m.State == "Terminating" || m.State == "Terminating:Wait" }

// Leaving reports whether the instance is terminating, or has been let go.
func (m Member) Leaving() bool { return m.Terminating() || m.State == "Terminating:Proceed" }

// Retained reports whether the group has given the instance up, and only keeps it from being terminated.
func (m Member) Retained() bool { return m.State == "Terminating:Retained" }

// GetsNewRootVolume reports whether a refresh is replacing the instance's root volume, or waits on a hook to do so.
func (m Member) GetsNewRootVolume() bool { return strings.HasPrefix(m.State, "ReplacingRootVolume") }

// Waits reports whether the instance waits on a hook, without saying whose. While it does, an answer
// that an action does not exist may be false.
func (m Member) Waits() bool { return strings.HasSuffix(m.State, ":Wait") }

// Stalls reports whether a refresh would wait an hour for the instance, and then fail.
func (m Member) Stalls() bool { return m.Protected && m.State == InService || m.State == Standby }

// Subject returns what is known of any instance of the group.
func (g Group) Subject() config.Subject { return config.Subject{Group: g.Name, GroupTags: g.Tags} }

// Member returns the zero value for an instance that is not in the group.
func (g Group) Member(id string) Member {
	if i := slices.IndexFunc(g.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return g.Members[i]
	}
	return Member{}
}

// Has reports whether an instance is in the group.
func (g Group) Has(id string) bool { return g.Member(id).ID != "" }

// IDs returns those of the members that pass a test.
func (g Group) IDs(passes func(Member) bool) (ids []string) {
	for _, m := range g.Members {
		if passes(m) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Size counts the instances, but for the retained ones.
func (g Group) Size() int { return len(g.IDs(func(m Member) bool { return !m.Retained() })) }

// DesiredInstances is Desired as a count of instances. With weights it goes by those that the group has.
func (g Group) DesiredInstances() int {
	if !g.Weighted {
		return g.Desired
	}
	return len(g.IDs(func(m Member) bool { return !m.Retained() && !m.Leaving() }))
}

// Full reports whether the instances in service are all that the group wants, so that it can do
// without those that it is launching.
func (g Group) Full() bool {
	capacity := 0
	for _, m := range g.Members {
		if m.State == InService {
			capacity += m.Weight
		}
	}
	return capacity >= g.Desired
}
