package stepfunctions

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The statuses of an execution.
const (
	Running   = "RUNNING"
	Succeeded = "SUCCEEDED"
	Failed    = "FAILED"
	TimedOut  = "TIMED_OUT"
	Aborted   = "ABORTED"
)

const (
	maxHistoryEvents = 25_000
	maxDataBytes     = 256 << 10
	maxNameLength    = 80
)

// Execution is a snapshot of an execution.
type Execution struct {
	ARN, Name, StateMachineARN string
	Status                     string
	Input, Output              string
	Error, Cause               string
	Started, Stopped, Redriven time.Time
	RedriveCount               int
	// Transitions are counted as AWS bills them: the start, each state entered, each retry, each
	// redrive and the end.
	Transitions int
	States      []Visit
	History     []Event
}

// Visit is one stay in a state.
type Visit struct {
	Name, Type    string
	Input, Output string
	// Exited is zero while the state runs, and stays so if the execution ended in it.
	Entered, Exited time.Time
	// Error and Cause are those of a Task's last attempt, if that failed.
	Error, Cause string
}

type execution struct {
	Execution
	machine *machine
	// state and stateInput are where the execution stands, and so where a redrive resumes.
	state, stateInput string
	// inState is true from a state's entry to its exit.
	inState       bool
	redriveTokens []string
	// cancel ends the current run, and ended is closed with it. A redrive makes new ones.
	cancel context.CancelFunc
	ended  chan struct{}
}

func (e *execution) snapshot() Execution {
	copied := e.Execution
	copied.States = slices.Clone(e.States)
	copied.History = slices.Clip(e.History) // Events never change once added.
	return copied
}

// Start starts an execution and returns its ARN. It checks no permission.
func (s *Service) Start(stateMachineARN, name, input string) (string, error) {
	input = cmp.Or(input, "{}")
	name = cmp.Or(name, newUUID())
	forbidden := func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune("<>{}[]?*\"#%\\^|~`$&,;:/", r)
	}
	switch {
	case utf8.RuneCountInString(name) > maxNameLength:
		return "", &Error{"ValidationException", fmt.Sprintf("Value '%s' at 'name' failed to satisfy constraint: Member must have length less than or equal to %d", name, maxNameLength)}
	case strings.ContainsFunc(name, forbidden):
		return "", &Error{"InvalidName", fmt.Sprintf("Invalid Name: '%s'", name)}
	case len(input) > maxDataBytes:
		return "", &Error{"ValidationException", fmt.Sprintf("Value at 'input' failed to satisfy constraint: Member must have length less than or equal to %d", maxDataBytes)}
	case !json.Valid([]byte(input)):
		return "", &Error{"InvalidExecutionInput", "Invalid State Machine Execution Input: it is not JSON"}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	m, err := s.machine(stateMachineARN)
	if err != nil {
		return "", err
	}
	arn := strings.Replace(m.ARN, ":stateMachine:", ":execution:", 1) + ":" + name
	if old := s.byARN[arn]; old != nil {
		if old.Status == Running && old.Input == input {
			return arn, nil
		}
		return "", &Error{"ExecutionAlreadyExists", fmt.Sprintf("Execution Already Exists: '%s'", arn)}
	}
	e := &execution{
		Execution: Execution{ARN: arn, Name: name, StateMachineARN: m.ARN, Input: input, Started: time.Now()},
		machine:   m, state: m.graph.StartAt, stateInput: input,
	}
	s.executions = append(s.executions, e)
	s.byARN[arn] = e
	e.add("ExecutionStarted", Details{Input: input, RoleARN: m.Role})
	s.launch(e, 0)
	return arn, nil
}

// Stop aborts a running execution. No Catch runs, and a function in flight runs on unheard.
func (s *Service) Stop(arn, errorName, cause string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.execution(arn)
	if err == nil && e.Status == Running {
		s.finish(e, Aborted, "", errorName, cause)
	}
	return err
}

// Redrive resumes an execution in the state that did not succeed, with that state's old input and
// the old definition.
func (s *Service) Redrive(arn string) error { return s.redrive(arn, newUUID()) }

func (s *Service) redrive(arn, token string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.execution(arn)
	if err != nil || slices.Contains(e.redriveTokens, token) {
		return err
	}
	if _, err := s.machine(e.StateMachineARN); err != nil {
		return err
	}
	if reason := e.whyNotRedrivable(); reason != "" {
		return &Error{"ExecutionNotRedrivable", reason}
	}
	e.redriveTokens = append(e.redriveTokens, token)
	seen := e.RedriveCount + 1
	if s.opts.StaleRedriveCount && e.inState {
		seen--
	}
	e.RedriveCount++
	e.Redriven, e.Stopped, e.Error, e.Cause = time.Now(), time.Time{}, "", ""
	e.add("ExecutionRedriven", Details{RedriveCount: e.RedriveCount})
	s.launch(e, seen)
	return nil
}

func (e *Execution) whyNotRedrivable() string {
	switch {
	case e.Status == Running || e.Status == Succeeded:
		return fmt.Sprintf("Execution is %s and cannot be redriven.", e.Status)
	case len(e.History) >= maxHistoryEvents-1:
		return "Execution history event limit exceeded."
	}
	return ""
}

// finish ends the current run. The caller holds the lock.
func (s *Service) finish(e *execution, status, output, errorName, cause string) {
	e.Status, e.Output, e.Error, e.Cause, e.Stopped = status, output, errorName, cause, time.Now()
	e.Transitions++
	eventType := map[string]string{
		Succeeded: "ExecutionSucceeded", Failed: "ExecutionFailed", TimedOut: "ExecutionTimedOut", Aborted: "ExecutionAborted",
	}[status]
	e.add(eventType, Details{Output: output, Error: errorName, Cause: cause})
	e.cancel()
	close(e.ended)
	s.announceStatus(e)
}

// Executions returns every execution, oldest first.
func (s *Service) Executions() []Execution {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Execution, len(s.executions))
	for i, e := range s.executions {
		all[i] = e.snapshot()
	}
	return all
}

// Execution returns one execution.
func (s *Service) Execution(arn string) (Execution, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, err := s.execution(arn)
	if err != nil {
		return Execution{}, err
	}
	return e.snapshot(), nil
}

// Wait returns the execution once it has ended. If the context ends first, it returns the
// execution as it stands, and the context's error.
func (s *Service) Wait(ctx context.Context, arn string) (Execution, error) {
	for {
		s.mu.Lock()
		e, err := s.execution(arn)
		if err != nil {
			s.mu.Unlock()
			return Execution{}, err
		}
		snapshot, ended := e.snapshot(), e.ended
		s.mu.Unlock()
		if snapshot.Status != Running {
			return snapshot, nil
		}
		if ctx.Err() != nil {
			return snapshot, ctx.Err()
		}
		select {
		case <-ended:
		case <-ctx.Done():
		}
	}
}

func (s *Service) execution(arn string) (*execution, error) {
	if !strings.HasPrefix(arn, "arn:") || !strings.Contains(arn, ":execution:") {
		return nil, &Error{"InvalidArn", fmt.Sprintf("Invalid Arn: '%s'", arn)}
	}
	if e := s.byARN[arn]; e != nil {
		return e, nil
	}
	return nil, &Error{"ExecutionDoesNotExist", fmt.Sprintf("Execution Does Not Exist: '%s'", arn)}
}

func (s *Service) machine(arn string) (*machine, error) {
	if !strings.HasPrefix(arn, "arn:") || !strings.Contains(arn, ":stateMachine:") {
		return nil, &Error{"InvalidArn", fmt.Sprintf("Invalid Arn: '%s'", arn)}
	}
	if m := s.machines[arn]; m != nil && s.ctx.Err() == nil {
		return m, nil
	}
	return nil, &Error{"StateMachineDoesNotExist", fmt.Sprintf("State Machine Does Not Exist: '%s'", arn)}
}
