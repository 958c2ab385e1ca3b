package refresh

import (
	"slices"
	"strings"
	"time"
)

const (
	inService = "InService"
	standby   = "Standby"
)

// Fleet is a group and its instances.
type Fleet struct {
	Name    string
	Tags    map[string]string
	Desired int
	// Warmup is that of a refresh which names none.
	Warmup time.Duration
	// Launches is the group's own configuration.
	Launches Configuration
	// Machines are in order of ID.
	Machines []Machine
}

// Machine is one instance of a group.
type Machine struct {
	ID, State, Type     string
	Weight              int
	Protected           bool
	Template            Template
	LaunchConfiguration string

	// These come from EC2, and are zero until it has been asked.
	LaunchedAt time.Time
	Running    bool
	Addresses  []string
}

// Draining reports whether a lifecycle state is one in which an instance is on its way out, and its
// termination hook has yet to let it go.
func Draining(state string) bool { return state == "Terminating" || state == "Terminating:Wait" }

// Launching reports whether the instance is on its way into service.
func (m Machine) Launching() bool { return strings.HasPrefix(m.State, "Pending") }

// Stalls reports whether a refresh would wait an hour for the instance, and then fail.
func (m Machine) Stalls() bool { return m.Protected && m.State == inService || m.State == standby }

// IDs returns those of the machines that pass a test.
func (f Fleet) IDs(passes func(Machine) bool) (ids []string) {
	for _, m := range f.Machines {
		if passes(m) {
			ids = append(ids, m.ID)
		}
	}
	return ids
}

// Has reports whether an instance is in the group.
func (f Fleet) Has(id string) bool {
	return slices.ContainsFunc(f.Machines, func(m Machine) bool { return m.ID == id })
}

// Full reports whether the instances in service are all that the group wants, so that it can do
// without those that it is launching.
func (f Fleet) Full() bool {
	capacity := 0
	for _, m := range f.Machines {
		if m.State == inService {
			capacity += m.Weight
		}
	}
	return capacity >= f.Desired
}
