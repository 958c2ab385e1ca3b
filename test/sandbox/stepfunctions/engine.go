package stepfunctions

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"os/exec"
	"sync"

	"github.com/nodedrainer/node-drainer/test/sandbox/child"
)

//go:embed driver.mjs
var driverSource string

// request is a message to the driver.
type request struct {
	ID   int    `json:"id"`
	Type string `json:"type"`

	Name    string          `json:"name,omitempty"`
	State   json.RawMessage `json:"state,omitempty"`
	Input   json.RawMessage `json:"input,omitempty"`
	Context any             `json:"context,omitempty"`

	Attempt int             `json:"attempt,omitempty"`
	Output  json.RawMessage `json:"output,omitempty"`
	Error   string          `json:"error,omitempty"`
	Cause   string          `json:"cause,omitempty"`
}

// report is a message from the driver.
type report struct {
	ID, Attempt                       int
	Type, Payload, Next, Error, Cause string
}

// engine is a Node process that evaluates states. It keeps nothing from one state to the next,
// so every service in this process shares it, and it lives as long as this process does.
type engine struct {
	// gone is closed when Node has exited; err then says why.
	gone chan struct{}
	err  error

	writing sync.Mutex
	stdin   *json.Encoder

	mu     sync.Mutex
	lastID int
	runs   map[int]*stateRun
}

// stateRun is the evaluation of one state.
type stateRun struct {
	id      int
	reports chan report
	closed  chan struct{}
}

var engines = struct {
	sync.Mutex
	byPaths map[[2]string]*engine
}{byPaths: map[[2]string]*engine{}}

func sharedEngine(node, packageDir string) (*engine, error) {
	engines.Lock()
	defer engines.Unlock()
	key := [2]string{node, packageDir}
	if e := engines.byPaths[key]; e != nil {
		return e, nil
	}
	e, err := startEngine(node, packageDir)
	if err != nil {
		return nil, fmt.Errorf("start the Step Functions engine: %w", err)
	}
	engines.byPaths[key] = e
	return e, nil
}

func startEngine(node, packageDir string) (*engine, error) {
	cmd := exec.Command(node, "--input-type=module", "--eval", driverSource)
	cmd.Dir = packageDir
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true"}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := child.Start(cmd); err != nil {
		return nil, err
	}
	e := &engine{gone: make(chan struct{}), stdin: json.NewEncoder(stdin), runs: map[int]*stateRun{}}
	go func() {
		e.route(json.NewDecoder(stdout))
		_ = stdin.Close() // The driver exits at the end of its input.
		status := cmd.Wait()
		e.err = fmt.Errorf("the Step Functions engine exited (%v): %s", status, &stderr)
		close(e.gone)
	}()
	return e, nil
}

func (e *engine) route(stdout *json.Decoder) {
	for {
		var r report
		if stdout.Decode(&r) != nil {
			return
		}
		e.mu.Lock()
		run := e.runs[r.ID]
		e.mu.Unlock()
		if run != nil {
			select {
			case run.reports <- r:
			case <-run.closed:
			}
		}
	}
}

func (e *engine) send(r request) {
	e.writing.Lock()
	defer e.writing.Unlock()
	_ = e.stdin.Encode(r) // If Node has exited, gone says so.
}

// begin starts to evaluate a state. The caller must call end.
func (e *engine) begin(r request) *stateRun {
	e.mu.Lock()
	e.lastID++
	run := &stateRun{id: e.lastID, reports: make(chan report, 4), closed: make(chan struct{})}
	e.runs[run.id] = run
	e.mu.Unlock()
	r.ID, r.Type = run.id, "run"
	e.send(r)
	return run
}

// end aborts the state if the driver is still at it.
func (e *engine) end(run *stateRun) {
	close(run.closed)
	e.mu.Lock()
	delete(e.runs, run.id)
	e.mu.Unlock()
	e.send(request{ID: run.id, Type: "abort"})
}
