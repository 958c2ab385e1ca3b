package stepfunctions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
)

// runner takes an execution from its start, or from a redrive, to an end.
type runner struct {
	*Service
	e *execution
	// ctx ends with this run, under the service's lock, so that a run that was stopped can never
	// write to an execution that has been redriven since.
	ctx context.Context
	// redriveCount is what the next state sees.
	redriveCount int
}

// launch starts a run. The caller holds the lock.
func (s *Service) launch(e *execution, redriveCount int) {
	r := &runner{Service: s, e: e, redriveCount: redriveCount}
	r.ctx, e.cancel = context.WithCancel(s.ctx)
	e.Status, e.ended = Running, make(chan struct{})
	e.Transitions++
	s.announceStatus(e)
	s.runners.Go(func() {
		if seconds := e.machine.graph.TimeoutSeconds; seconds > 0 {
			timer := time.AfterFunc(time.Duration(seconds)*time.Second, func() {
				r.update(func() { s.finish(e, TimedOut, "", "States.Timeout", "") })
			})
			defer timer.Stop()
		}
		for r.ctx.Err() == nil {
			r.runState()
		}
	})
}

// update changes the execution unless the run is over, and reports whether the run goes on.
func (r *runner) update(change func()) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() == nil {
		change()
	}
	return r.ctx.Err() == nil
}

func (r *runner) fail(errorName, cause string) {
	r.update(func() { r.finish(r.e, Failed, "", errorName, cause) })
}

// record adds an event, or fails the execution if that would leave no room for its last one.
// The caller holds the lock.
func (r *runner) record(eventType string, details Details) bool {
	if r.ctx.Err() != nil {
		return false
	}
	if len(r.e.History) >= maxHistoryEvents-1 {
		r.finish(r.e, Failed, "", "States.Runtime", fmt.Sprintf("The execution reached the maximum number of history events (%d).", maxHistoryEvents))
		return false
	}
	r.e.add(eventType, details)
	return true
}

func (r *runner) runState() {
	if delay := r.opts.TransitionDelay; delay > 0 {
		select {
		case <-time.After(delay):
		case <-r.ctx.Done():
		}
	}
	var st *state
	var start request
	if !r.update(func() { st, start = r.enter() }) {
		return
	}
	engine := r.e.machine.engine
	run := engine.begin(start)
	defer engine.end(run)

	// answer is nil unless an attempt is in flight.
	var answer <-chan request
	attempt := 0
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-engine.gone:
			r.fail("States.Runtime", engine.err.Error())
		case result := <-answer:
			answer = nil
			if r.endAttempt(start.Name, result) {
				result.ID, result.Type, result.Attempt = run.id, "result", attempt
				engine.send(result)
			}
		case report := <-run.reports:
			if report.Type == "timeout" && report.Attempt != attempt {
				continue // The next attempt has overtaken this report, and said as much.
			}
			if answer != nil {
				// The engine moves on from an unanswered attempt only when it has timed out.
				answer = nil
				r.endAttempt(start.Name, request{Error: "States.Timeout"})
			}
			switch report.Type {
			case "invoke":
				attempt = report.Attempt
				answer = r.beginAttempt(start.Name, st, report)
			case "exited":
				r.exit(start.Name, st, report)
				return
			case "failed":
				r.fail(report.Error, report.Cause)
			}
		}
	}
}

// enter records the entry to the current state and returns what the engine needs to run it.
// The caller holds the lock.
func (r *runner) enter() (*state, request) {
	e := r.e
	st := e.machine.graph.States[e.state]
	// A redriven Task is scheduled again without being entered again.
	resumed := e.inState && st.Type == "Task"
	if !resumed && !r.record(st.Type+"StateEntered", Details{Name: e.state, Input: e.stateInput}) {
		return nil, request{}
	}
	e.inState = true
	e.Transitions++
	visit := Visit{Name: e.state, Type: st.Type, Input: e.stateInput, Entered: time.Now()}
	e.States = append(e.States, visit)
	r.announce(e, StateEntered, visit)

	execution := map[string]any{
		"Id": e.ARN, "Name": e.Name, "RoleArn": e.machine.Role, "Input": json.RawMessage(e.Input),
		"StartTime": timestamp(e.Started), "RedriveCount": r.redriveCount,
	}
	if r.redriveCount > 0 {
		execution["RedriveTime"] = timestamp(e.Redriven)
	}
	r.redriveCount = e.RedriveCount
	return st, request{Name: e.state, State: st.source, Input: json.RawMessage(e.stateInput), Context: map[string]any{
		"Execution":    execution,
		"State":        map[string]any{"Name": e.state, "EnteredTime": timestamp(visit.Entered), "RetryCount": 0},
		"StateMachine": map[string]any{"Id": e.machine.ARN, "Name": e.machine.Name},
	}}
}

func (r *runner) exit(name string, st *state, report report) {
	if !r.fits(name, len(report.Payload)) {
		return
	}
	r.update(func() {
		e := r.e
		if !r.record(st.Type+"StateExited", Details{Name: name, Output: report.Payload}) {
			return
		}
		visit := &e.States[len(e.States)-1]
		visit.Output, visit.Exited = report.Payload, time.Now()
		r.announce(e, StateExited, *visit)
		e.state, e.stateInput, e.inState = report.Next, report.Payload, false
		if report.Next == "" {
			r.finish(e, Succeeded, report.Payload, "", "")
		}
	})
}

// fits fails the execution, past every Retry and Catch, if a state's data is too large.
func (r *runner) fits(name string, size int) bool {
	if size > maxDataBytes {
		r.fail("States.DataLimitExceeded", fmt.Sprintf("The state/task '%s' returned a result with a size exceeding the maximum number of bytes service limit.", name))
	}
	return size <= maxDataBytes
}

func (r *runner) beginAttempt(name string, st *state, report report) <-chan request {
	began := r.fits(name, len(report.Payload)) && r.update(func() {
		if report.Attempt > 1 {
			r.e.Transitions++
		}
		r.record("LambdaFunctionScheduled", Details{Resource: st.Resource, Input: report.Payload, TimeoutInSeconds: st.TimeoutSeconds})
		r.record("LambdaFunctionStarted", Details{})
	})
	if !began {
		return nil
	}
	answer := make(chan request, 1)
	go func() { answer <- r.invoke(st.Resource, report.Payload) }()
	return answer
}

// invoke calls a function and names its failure as Step Functions does.
func (r *runner) invoke(function, payload string) request {
	refused := func(code string, status int, message string) request {
		return request{Error: "Lambda." + code, Cause: fmt.Sprintf("%s (Service: AWSLambda; Status Code: %d)", message, status)}
	}
	if role := r.e.machine.Role; !r.opts.Account.Allowed(role, "lambda:InvokeFunction", function) {
		return refused("AWSLambdaException", 403, fmt.Sprintf("User: %s is not authorized to perform: lambda:InvokeFunction on resource: %s", role, function))
	}
	result, err := r.opts.Lambda.Invoke(r.ctx, function, []byte(payload))
	var refusal *lambda.Error
	switch {
	case errors.As(err, &refusal):
		return refused(refusal.Code, refusal.Status, refusal.Message)
	case err != nil:
		return request{Error: "Lambda.SdkClientException", Cause: err.Error()}
	case result.Failed:
		return request{Error: cmp.Or(result.ErrorType, "Lambda.Unknown"), Cause: string(result.Payload)}
	case !json.Valid(result.Payload):
		return request{Error: "Lambda.Unknown", Cause: "The function's answer is not JSON."}
	}
	return request{Output: result.Payload}
}

func (r *runner) endAttempt(name string, result request) bool {
	return r.fits(name, len(result.Output)) && r.update(func() {
		eventType := "LambdaFunctionFailed"
		switch result.Error {
		case "":
			eventType = "LambdaFunctionSucceeded"
		case "States.Timeout":
			eventType = "LambdaFunctionTimedOut"
		}
		visit := &r.e.States[len(r.e.States)-1]
		visit.Error, visit.Cause = result.Error, result.Cause
		if r.record(eventType, Details{Output: string(result.Output), Error: result.Error, Cause: result.Cause}) && result.Error != "" {
			r.announce(r.e, AttemptFailed, *visit)
		}
	})
}

func timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }
