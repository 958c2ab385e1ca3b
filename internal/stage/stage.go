package stage

import (
	"slices"

	"github.com/nodedrainer/node-drainer/internal/config"
)

// Stage is a Task, the Choice after it, and the Waits that lead back to it.
type Stage struct {
	Name Name
	// Function is the Task's folder under functions/.
	Function string
	Comment  string
	// Question names the Choice. Its answer "yes" leads to the next stage.
	Question string
	// Waits has at least one. The first is also the pause before a failed step is tried again.
	Waits []Wait
	// Exits are the Choice's other ways out.
	Exits []Exit

	// Then is where the answer "yes" leads, in a list whose order does not say.
	Then Name
	// Optional says that only an exit leads here, and that going on passes this stage by.
	Optional bool
	// SignsIn says that the function talks to a cluster.
	SignsIn bool
	// Heartbeats says that the lifecycle hook is kept alive before the step runs.
	Heartbeats bool
	// SkippedWhenLate says that the step is pointless once the deadline has passed.
	SkippedWhenLate bool
	// Observes says that the step runs in observe mode too.
	Observes bool

	// UserStep and Point are set in the stage of one of the user's own steps.
	UserStep string
	Point    config.Point
}

// Wait is a state in which a drain sleeps before it repeats a step.
type Wait struct {
	Name Name
	// When labels the edge to it.
	When    string
	Comment string
}

// Exit is an edge to anything but the next stage or a Wait.
type Exit struct {
	To   Name
	When string
}

// Notification is a Task that calls the notify function.
type Notification struct {
	Name Name
	// Notice is the word for it in the drain document and in the message's subject.
	Notice  string
	Comment string
	Then    Name
	// Retried says that nothing waits for the drain any more, so that a message that was not sent is tried again.
	Retried bool
}

// Named returns the stage of a Task. For any other state it returns the zero Stage.
func Named(name Name) Stage { return named(Drain, name) }

func named(stages []Stage, name Name) Stage {
	for _, s := range stages {
		if s.Name == name {
			return s
		}
	}
	return Stage{}
}

// Next returns where a drain goes when the stage is done.
func (s Stage) Next() Name {
	if s.Then != "" {
		return s.Then
	}
	if s.UserStep != "" {
		return places[s.Point].before
	}
	for _, later := range Drain[slices.IndexFunc(Drain, func(other Stage) bool { return other.Name == s.Name })+1:] {
		if !later.Optional {
			return later.Name
		}
	}
	return Done
}

// Branches returns every edge of the stage's Choice but the one to Next.
func (s Stage) Branches() []Exit {
	var branches []Exit
	for _, wait := range s.Waits {
		branches = append(branches, Exit{wait.Name, wait.When})
	}
	return append(branches, s.Exits...)
}

// Answers returns every state that the stage's step may ask for, beginning with its first Wait.
func (s Stage) Answers() []Name {
	var names []Name
	for _, branch := range s.Branches() {
		names = append(names, branch.To)
	}
	return append(names, s.Next())
}

// LeadsTo reports whether the stage's Choice has an edge to a state.
func (s Stage) LeadsTo(state Name) bool { return slices.Contains(s.Answers(), state) }

// NotificationAt returns the notification that a state sends, or the zero Notification.
func NotificationAt(state Name) Notification {
	for _, notification := range Notifications {
		if notification.Name == state {
			return notification
		}
	}
	return Notification{}
}
