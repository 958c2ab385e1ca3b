package stage

import "time"

// Result is a step's answer. The zero Result is no answer, and goes with an error.
type Result struct {
	// Summary is the sentence that opens the step's output.
	Summary string
	// To is one of the stage's exits or Waits. Empty, it means the next stage, or with At the first Wait.
	To Name
	// At is when to run the step again.
	At time.Time
	// Untried says that the step only read the document. That is no sign that its last error has passed.
	Untried bool

	// Event is the reason of an Event on the Node, which gets the summary as its message.
	Event   string
	Warning bool
}

// GoOn says that the step's work is done for now.
func GoOn(summary string) Result { return Result{Summary: summary} }

// GaveUp says that the step waits no longer. Verify will name whatever is still there.
func GaveUp(summary string) Result { return Result{Summary: summary, Warning: true} }

// Repeat asks for the step to be run again at the given time.
func Repeat(at time.Time, summary string) Result { return Result{Summary: summary, At: at} }

// GoTo takes one of the stage's exits.
func GoTo(state Name, summary string) Result { return Result{Summary: summary, To: state} }

// Via sends a Repeat through another state than the stage's first Wait.
func (r Result) Via(state Name) Result {
	r.To = state
	return r
}

// WithoutTrying marks the result of a step that only read the document.
func (r Result) WithoutTrying() Result {
	r.Untried = true
	return r
}

// WithEvent also records the result as an Event on the Node.
func (r Result) WithEvent(reason string) Result {
	r.Event = reason
	return r
}

// WithWarning is WithEvent for bad news.
func (r Result) WithWarning(reason string) Result {
	r.Event, r.Warning = reason, true
	return r
}

// IsZero reports whether the result is no answer.
func (r Result) IsZero() bool { return r == Result{} }
