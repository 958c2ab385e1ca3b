package drain

import (
	"slices"
	"time"
)

// UserSteps is the progress of the user's own steps, which run one at a time. A redrive runs them all again.
type UserSteps struct {
	// Ended names those that need no further call, and Failed those of them that did not succeed.
	Ended   []string `json:"ended,omitempty"`
	Failed  []string `json:"failed,omitempty"`
	Current UserStep `json:"current,omitzero"`
}

// UserStep is the progress of one.
type UserStep struct {
	Name      string    `json:"name"`
	StartedAt time.Time `json:"startedAt"`
	CallAt    time.Time `json:"callAt,omitzero"`
	Calls     int       `json:"calls,omitempty"`
	Errors    int       `json:"errors,omitempty"`
	// Said is its last message, or what went wrong with the last call.
	Said string `json:"said,omitempty"`
}

// BeginUserStep returns a step's progress, or nil if it has ended.
func (d *Document) BeginUserStep(name string, now time.Time) *UserStep {
	steps := &d.UserSteps
	if slices.Contains(steps.Ended, name) {
		return nil
	}
	if steps.Current.Name != name {
		steps.Current = UserStep{Name: name, StartedAt: now}
	}
	return &steps.Current
}

// EndUserStep ends the current step. Its time does not use up the drain's timeout.
func (d *Document) EndUserStep(succeeded bool, now time.Time) {
	steps := &d.UserSteps
	if !d.TimeoutAt.IsZero() {
		d.TimeoutAt = d.TimeoutAt.Add(now.Sub(steps.Current.StartedAt))
	}
	if steps.Ended = append(steps.Ended, steps.Current.Name); !succeeded {
		steps.Failed = append(steps.Failed, steps.Current.Name)
	}
	steps.Current = UserStep{}
}

// LastLookBy returns when Verify must begin for the drain to end before its deadline, or the zero time.
func (d *Document) LastLookBy() time.Time {
	if d.Deadline.IsZero() {
		return time.Time{}
	}
	return d.Deadline.Add(-verifyRoom)
}
