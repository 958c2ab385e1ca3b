// Package stepfunctions stands in for AWS Step Functions, for flat JSONPath machines whose Tasks
// name Lambda functions.
//
// The npm package aws-local-stepfunctions evaluates each state: its paths, choices, waits, retries,
// catches and timeout. This package hands it one state at a time, and adds what it lacks:
// executions, their history and limits, redrive, IAM and the HTTP API.
package stepfunctions

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
)

// Account is what Step Functions needs of the account that it runs in.
type Account interface {
	Authorize(r *http.Request, action, resource string) error
	Allowed(roleARN, action, resource string) bool
}

// Invoker runs a Task's function.
type Invoker interface {
	Invoke(ctx context.Context, function string, payload []byte) (lambda.Result, error)
}

// Options configure a Service.
type Options struct {
	Account Account
	Lambda  Invoker
	// Node is the absolute path of Node.js, and PackageDir the directory whose node_modules
	// holds the engine.
	Node, PackageDir string
	// Emit, if set, receives an EventBridge event for each change of an execution's status.
	Emit func(event []byte)

	// TransitionDelay is added before each state.
	TransitionDelay time.Duration
	// StaleRedriveCount makes the state that a redrive re-enters see the old RedriveCount, as it
	// may on AWS. Later states see the new one.
	StaleRedriveCount bool
}

// StateMachine is a state machine's configuration.
type StateMachine struct {
	Name, ARN, Role, Definition string
}

// machine is one revision of a state machine. An execution keeps the one that it started with.
type machine struct {
	StateMachine
	created time.Time
	engine  *engine
	graph   graph
}

type graph struct {
	StartAt        string
	TimeoutSeconds int
	States         map[string]*state
}

type state struct {
	Type, Resource, Next, Default string
	TimeoutSeconds                int
	Choices, Catch                []struct{ Next string }
	source                        json.RawMessage
}

// Service is one account's Step Functions.
type Service struct {
	opts    Options
	ctx     context.Context
	cancel  context.CancelFunc
	runners sync.WaitGroup

	mu          sync.Mutex
	machines    map[string]*machine
	executions  []*execution
	byARN       map[string]*execution
	subscribers []*subscriber
}

// New returns a service with no state machines. Node starts with the first one.
func New(opts Options) *Service {
	ctx, cancel := context.WithCancel(context.Background())
	return &Service{opts: opts, ctx: ctx, cancel: cancel, machines: map[string]*machine{}, byARN: map[string]*execution{}}
}

// Close abandons the running executions.
func (s *Service) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.runners.Wait()
}

// SetStaleRedriveCount changes the option of that name, for later redrives.
func (s *Service) SetStaleRedriveCount(stale bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opts.StaleRedriveCount = stale
}

// PutStateMachine creates or updates a state machine.
func (s *Service) PutStateMachine(config StateMachine) error {
	g, err := parseGraph(config.Definition)
	if err != nil {
		return &Error{"InvalidDefinition", "Invalid State Machine Definition: " + err.Error()}
	}
	e, err := sharedEngine(s.opts.Node, s.opts.PackageDir)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m := &machine{StateMachine: config, created: time.Now(), engine: e, graph: g}
	if old := s.machines[config.ARN]; old != nil {
		m.created = old.created
	}
	s.machines[config.ARN] = m
	return nil
}

// DeleteStateMachine removes a state machine and aborts its executions, which tests can still read.
func (s *Service) DeleteStateMachine(arn string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.machines, arn)
	for _, e := range s.executions {
		if e.StateMachineARN == arn && e.Status == Running {
			s.finish(e, Aborted, "", "", "")
		}
	}
}

func parseGraph(definition string) (graph, error) {
	var g graph
	var sources struct{ States map[string]json.RawMessage }
	for _, into := range []any{&g, &sources} {
		if err := json.Unmarshal([]byte(definition), into); err != nil {
			return g, err
		}
	}
	if g.States[g.StartAt] == nil {
		return g, fmt.Errorf("StartAt names the missing state %q", g.StartAt)
	}
	for name, st := range g.States {
		if st == nil {
			return g, fmt.Errorf("state %s is null", name)
		}
		st.source = sources.States[name]
		switch st.Type {
		case "Choice", "Wait", "Pass", "Succeed", "Fail":
		case "Task":
			if !strings.Contains(st.Resource, ":function:") {
				return g, fmt.Errorf("state %s: the sandbox runs only Lambda functions, not %q", name, st.Resource)
			}
		default:
			return g, fmt.Errorf("state %s: the sandbox does not run states of type %q", name, st.Type)
		}
		targets := []string{st.Next, st.Default}
		for _, branch := range append(st.Choices, st.Catch...) {
			targets = append(targets, branch.Next)
		}
		for _, target := range targets {
			if target != "" && g.States[target] == nil {
				return g, fmt.Errorf("state %s leads to the missing state %q", name, target)
			}
		}
	}
	return g, nil
}

// Error is a refusal by the API.
type Error struct{ Code, Message string }

func (e *Error) Error() string { return e.Code + ": " + e.Message }
