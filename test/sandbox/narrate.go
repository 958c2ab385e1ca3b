package sandbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

// Summary returns the sentence that opens a step's output, or nothing.
func Summary(output string) string {
	var document struct{ Summary string }
	_ = json.Unmarshal([]byte(output), &document)
	return document.Summary
}

// Message returns the text of a function's error from an execution's cause, or else the cause.
func Message(cause string) string {
	var failure struct{ ErrorMessage string }
	_ = json.Unmarshal([]byte(cause), &failure)
	return cmp.Or(failure.ErrorMessage, cause)
}

// RepeatsNotice reports whether an execution only delivers a notice again, and so tells nothing of a drain.
func RepeatsNotice(e stepfunctions.Execution) bool {
	return strings.HasSuffix(e.StateMachineARN, config.NoticeName(""))
}

// Narrate prints each execution's states as they happen, until stop is called. That waits for the
// ends of the executions that have ended to be printed.
func (s *Sandbox) Narrate(w io.Writer) (stop func()) {
	n := &narrator{w: w, told: map[string]time.Time{}}
	cancel := s.StepFunctions.Subscribe(n.tell)
	began := time.Now()
	return func() {
		for _, e := range s.StepFunctions.Executions() {
			for e.Stopped.After(began) && !RepeatsNotice(e) && !n.toldOfEnd(e) {
				time.Sleep(time.Millisecond)
			}
		}
		cancel()
	}
}

type narrator struct {
	w  io.Writer
	mu sync.Mutex
	// current is the execution that the last line was about.
	current string
	// told holds the time of each execution's last printed end.
	told map[string]time.Time
}

func (n *narrator) toldOfEnd(e stepfunctions.Execution) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.told[e.ARN].Before(e.Stopped)
}

func (n *narrator) tell(change stepfunctions.Change) {
	n.mu.Lock()
	defer n.mu.Unlock()
	e, state := change.Execution, change.State
	switch {
	case RepeatsNotice(e):
	case change.Kind == stepfunctions.StateExited && state.Type == "Task" && state.Error == "":
		n.line(e, state.Name, Summary(state.Output))
	case change.Kind == stepfunctions.StateEntered && (state.Type == "Wait" || state.Type == "Succeed"):
		n.line(e, state.Name, "")
	case change.Kind == stepfunctions.AttemptFailed:
		n.line(e, state.Name, state.Error+": "+Message(state.Cause))
	case change.Kind != stepfunctions.StatusChanged:
	case e.Status != stepfunctions.Running:
		n.line(e, e.Status, e.Error)
		n.told[e.ARN] = e.Stopped
	case e.RedriveCount > 0:
		n.line(e, "REDRIVEN", "")
	default:
		n.line(e, "STARTED", "")
	}
}

func (n *narrator) line(e stepfunctions.Execution, state, text string) {
	if n.current != e.ARN {
		n.current = e.ARN
		_, _ = fmt.Fprintln(n.w, e.Name)
	}
	line := fmt.Sprintf("%7.1fs  %-16s %s", time.Since(e.Started).Seconds(), state, text)
	_, _ = fmt.Fprintln(n.w, strings.TrimRight(line, " "))
}
